"""For a diff: how much a difference matters, and how to make the second model like the first."""

from collections.abc import Callable
from functools import cache

import msgspec

from ropecheck.core.spec import RopeSpec
from ropecheck.diagnose.describe.effect import effect_between
from ropecheck.diagnose.findings import Setting
from ropecheck.diagnose.fixes import SettingsFormat, setting_fix
from ropecheck.models import Model
from ropecheck.models.diff.results import LayerDiff, ModelDiff
from ropecheck.results.case import Effect

_SETTINGS: tuple[Setting, ...] = ("theta", "scaling", "rotary_dim")


class DiffAdvice(msgspec.Struct, frozen=True):
    """`effect` is that of running the first model's weights with the second one's rotation."""

    effect: Effect | None = None
    fixes: tuple[str, ...] = ()


def advise(diff: ModelDiff, load: Callable[[str], tuple[Model, Model]]) -> list[DiffAdvice]:
    """One for each of `diff.layers`. `load` gives both models' part of that name."""
    load = cache(load)
    return [
        DiffAdvice() if _is_about_rotating(layer) else _advise(layer, *load(layer.part))
        for layer in diff.layers
    ]


def _is_about_rotating(layer: LayerDiff) -> bool:
    """Whether only one of the models rotates here, so that the other has no spec."""
    return any(each.field == "rotates" for each in layer.differences)


def _spec_of(model: Model, layer: LayerDiff) -> RopeSpec | None:
    """At the end of the context, where a scaling that depends on the length has set in."""
    if layer.indices:
        spec = model.layers[layer.indices[0]]
    else:
        own = (each for each in model.specs if each.layer_type in (layer.layer_type, None))
        spec = next(own, None)
    if spec is not None and spec.depends_on_length and spec.max_position:
        return spec.replace(seq_len=spec.max_position)
    return spec


def _advise(layer: LayerDiff, first: Model, second: Model) -> DiffAdvice:
    right, used = _spec_of(first, layer), _spec_of(second, layer)
    if right is None or used is None:
        return DiffAdvice()
    if not any("pairing" in each.field for each in layer.differences):
        # A conversion has reordered the weights to suit its format.
        used = used.replace(pairing=right.pairing, output_pairing=right.output_pairing)
    where: SettingsFormat = "gguf" if second.file_format == "gguf" else "config"
    fixes = tuple(
        setting_fix(setting, right, where, second.model_type)
        for setting in _SETTINGS
        if _differs(setting, right, used, layer)
    )
    if second.file_format == "params":
        # Its scaling has keys of its own, which differ between its dialects.
        fix = f"In params.json, set rope_theta to {right.theta:.10g}."
        fixes = (fix,) if _differs("theta", right, used, layer) else ()
    effect = effect_between(right, used)
    # The difference may lie outside the specs, or show only in images.
    return DiffAdvice(effect if effect and effect.largest_percent else None, fixes)


def _differs(setting: Setting, right: RopeSpec, used: RopeSpec, layer: LayerDiff) -> bool:
    """Two formats may spell one scaling differently, so the diff must have reported it too."""
    fields = {each.field for each in layer.differences}
    if setting != "scaling":
        return setting in fields and (setting == "theta" or "head_dim" not in fields)
    names = {"scaling", "m", *(right.scaling.__struct_fields__ if right.scaling else ())}
    return right.scaling != used.scaling and not names.isdisjoint(fields)
