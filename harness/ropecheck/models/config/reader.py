"""Reads a text model's rotations from a document."""

import json

from msgspec.structs import replace

from ropecheck.core.errors import InputError
from ropecheck.core.scalings import (
    MAX_LENGTH,
    DynamicNTK,
    Linear,
    LongRope,
    Scaling,
    Yarn,
    require_range,
)
from ropecheck.core.spec import Pairing, RopeSpec
from ropecheck.models.config.conventions import Conventions, declared_scaling, with_pairing
from ropecheck.models.config.geometry import read_axes, read_block, read_heads
from ropecheck.models.config.indexer import read_indexer
from ropecheck.models.config.layer_keys import LayerKeys
from ropecheck.models.config.layer_order import order_layers
from ropecheck.models.config.layer_types import listed_types, split_layers
from ropecheck.models.config.native_formats import NATIVE_FORMATS
from ropecheck.models.config.overrides import Override, apply_overrides
from ropecheck.models.config.query_scale import read_query_scale
from ropecheck.models.config.rotation_check import require_rotation
from ropecheck.models.config.scalings import read_kind, read_scaling, read_theta, stretch_theta
from ropecheck.models.config.text_config import TextConfig
from ropecheck.models.config.unknowns import require_known_rotation
from ropecheck.models.document import Document
from ropecheck.models.keys import TRANSFORMERS, VLLM, KeyValue
from ropecheck.models.model import DoesNotRotate, FileFormat, Layer, Model
from ropecheck.models.read_options import ReadOptions

# For a config written by hand. Any other must state its context.
_ASSUMED_CONTEXT = 4096


def read_model(document: Document, options: ReadOptions, *, indexer: bool = False) -> Model:
    """The text model at the document's start, or else its indexer."""
    conventions, edits = apply_overrides(document, options.overrides, options.layer_type)
    conventions = with_pairing(conventions, options.pairing)
    written = (path for edit in edits if not edit.removed_rope for path in edit.paths)
    config = TextConfig(document, frozenset(written))
    require_rotation(config, conventions)
    _require_decisions(config, conventions)

    views = split_layers(config)
    rotating = [keys for keys in views if keys.rotates]
    if not rotating:
        raise DoesNotRotate("no layer of this model rotates")
    require_known_rotation(rotating, conventions)
    specs = {keys: _read_spec(keys, conventions, options.seq_len) for keys in rotating}
    order = order_layers(config, views)
    q_heads, kv_heads = read_heads(rotating[0])
    query_scale = read_query_scale(views)
    eps = rotating[0].size("norm_eps")
    model = Model(
        name=document.name,
        layer_types=(),
        q_heads=q_heads,
        kv_heads=kv_heads,
        length=conventions.length or "call",
        model_type=config.architecture.name or None,
        writes_halves=config.architecture.writes_halves,
        file_format=_file_format(config),
        beyond_context=config.beyond_context,
        norm_eps=eps.to(float) if eps else None,
        query_scale=query_scale.scale,
        query_scale_in=query_scale.layers,
    )
    model = _with_layers(model, views, specs, order)
    if indexer:
        model = read_indexer(model, config, conventions)
    if model.writes_halves and model.specs[0].pairing == "interleaved":
        _warn_of_output_pairing(config, conventions)
    _check_effects(config, edits, conventions, list(specs.values()))
    config.refuse_unread()
    config.warn_of_outer_keys()
    layer_types = model.layer_types
    if options.layer_type is not None:
        also_known = [*listed_types(config), views[0].layer_type]
        layer_types = _select(layer_types, options.layer_type, also_known)
    unchecked = tuple(dict.fromkeys(config.unchecked))
    return replace(
        model, layer_types=layer_types, unchecked=unchecked, warnings=tuple(config.warnings)
    )


def _require_decisions(config: TextConfig, conventions: Conventions) -> None:
    """Refuse a file that its own readers disagree on, until the user has chosen."""
    given = {path[-1] for path in config.overridden}
    if conventions.pairing:
        given.add("pairing")
    for name, refusal in config.undecided.items():
        if name not in given:
            raise InputError(refusal)


def _file_format(config: TextConfig) -> FileFormat:
    if config.document.layer_plan:
        return "gguf"
    return "params" if config.architecture.name in NATIVE_FORMATS else "config"


def _with_layers(
    model: Model,
    views: list[LayerKeys],
    specs: dict[LayerKeys, RopeSpec],
    order: list[LayerKeys | None],
) -> Model:
    """Give each spec the config, the longest context of all types, its type and first layer."""
    config = json.dumps(views[0].config.document.root)
    longest = max(spec.max_position or 0 for spec in specs.values())
    layer_types: dict[LayerKeys | None, Layer] = {}
    for keys in views:
        name = keys.layer_type if len(views) > 1 else None
        spec = specs.get(keys)
        if spec is not None:
            first = order.index(keys) if keys in order else None
            spec = spec.replace(
                config=config, max_position=longest, layer_type=name, layer_index=first
            )
        layer_types[keys] = Layer(name, spec, tuple(keys.sources))
    layers = tuple(None if keys is None else layer_types[keys].spec for keys in order)
    return replace(model, layer_types=tuple(layer_types.values()), layers=layers)


def _read_spec(keys: LayerKeys, conventions: Conventions, seq_len: int | None) -> RopeSpec:
    kind = read_kind(keys)
    block = read_block(
        keys, proportional=kind.value == "proportional", scaled=kind.value != "default"
    )
    pairing, output_pairing = _pairings(keys, conventions)
    direction = conventions.direction or keys.config.architecture.direction
    if direction == -1 or conventions.direction:
        origin = "--set direction" if conventions.direction else keys.config.default_origin
        keys.record("direction", direction, origin)
    theta = read_theta(keys)
    if kind.value == "alpha":
        theta = stretch_theta(keys, theta, block.rotary_dim)
    context = keys.size("max_position_embeddings")
    if context is None:
        context = KeyValue(_ASSUMED_CONTEXT, "assumed")
        keys.config.unchecked.append(f"an assumed context of {_ASSUMED_CONTEXT}")
        keys.config.warn(
            f"no context length is stated: {_ASSUMED_CONTEXT} is taken. "
            "--set max_position_embeddings=N gives another"
        )
    require_range(context.origin, context.to(int), 1, MAX_LENGTH)
    scaling = read_scaling(keys, kind, context)
    longest = _longest_context(keys, scaling, context)
    spec = RopeSpec(
        **block._asdict(),
        pairing=pairing,
        output_pairing=output_pairing,
        direction=direction,
        theta=theta,
        scaling=scaling,
        seq_len=_seq_len(keys, scaling, longest, conventions, seq_len),
        max_position=longest,
        axes=read_axes(keys, block.rotary_dim // 2),
        exponents=_exponents(keys),
    )
    return spec.replace(scaling=declared_scaling(keys, spec, conventions))


def _exponents(keys: LayerKeys) -> tuple[float, ...] | None:
    """A key of ropecheck's own, in the config that `RopeSpec.to_config` writes."""
    found = None if keys.config.architecture.name else keys.config.find("rope_exponents")
    return found.to(tuple[float, ...]) if found else None


def _pairings(keys: LayerKeys, conventions: Conventions) -> tuple[Pairing, Pairing]:
    config, architecture = keys.config, keys.config.architecture
    stated = keys.candidates("rope_interleave", is_read="rope_interleave" in architecture.reads)
    if conventions.pairing:
        pairing, origin = conventions.pairing, "--pairing"
    else:
        default = KeyValue(architecture.pairing == "interleaved", config.default_origin)
        taken = keys.choose(*stated, default, lambda found: found.to(bool))
        pairing, origin = "interleaved" if taken.to(bool) else "half", taken.origin
    keys.record("pairing", pairing, origin)
    if conventions.output_pairing:
        keys.record("output_pairing", conventions.output_pairing, "--set output_pairing")
    return pairing, conventions.output_pairing or pairing


def _warn_of_output_pairing(config: TextConfig, conventions: Conventions) -> None:
    if conventions.output_pairing is None:
        config.warn(
            f"results are taken to stay interleaved, as in {VLLM}. {TRANSFORMERS} writes them "
            "in halves for this architecture: --set output_pairing=half declares that"
        )


def _longest_context(keys: LayerKeys, scaling: Scaling | None, context: KeyValue) -> int:
    reach = 0.0
    match scaling:
        case Yarn() | DynamicNTK():
            reach = scaling.original_max_position * scaling.factor
        case Linear() if not keys.config.architecture.context_includes_factor:
            reach = context.to(int) * scaling.factor
    longest = min(max(context.to(int), round(reach)), MAX_LENGTH)
    origin = context.origin if longest == context.to(int) else "original length × factor"
    keys.record("max_position", longest, origin)
    return longest


def _seq_len(
    keys: LayerKeys,
    scaling: Scaling | None,
    longest: int,
    conventions: Conventions,
    seq_len: int | None,
) -> int | None:
    if not isinstance(scaling, DynamicNTK | LongRope):
        return None
    if seq_len is not None:
        length, origin = seq_len, "--seq-len"
    elif conventions.length == "configured":
        length, origin = longest, "max_position (--set length)"
    else:
        length, origin = scaling.original_max_position, "the original length"
    keys.record("seq_len", length, origin)
    return length


def _check_effects(
    config: TextConfig, edits: list[Override], conventions: Conventions, specs: list[RopeSpec]
) -> None:
    """Refuse an override that nothing read. An unused convention gets only a warning."""
    has_yarn = any(isinstance(spec.scaling, Yarn) for spec in specs)
    has_m = any(isinstance(spec.scaling, Yarn | LongRope) for spec in specs)
    unused_conventions = {
        "formula": conventions.formula and not has_yarn,
        "mscale_in": conventions.mscale_in and not has_m,
        "length": conventions.length and not any(spec.depends_on_length for spec in specs),
    }
    for edit in edits:
        if edit.removed_rope or edit.paths & config.read_paths:
            continue
        if edit.key == "truncate" and isinstance(edit.value, bool) and not edit.paths:
            unused_conventions["truncate"] = True
            continue
        why = "the rotation does not read it" if edit.paths else "the config has no such key"
        raise InputError(f"--set {edit.key} has no effect: {why}{_suggestion(config, edit.key)}")
    for name in (name for name, unused in unused_conventions.items() if unused):
        config.warn(f"--set {name} changes nothing for this model's scaling")


def _suggestion(config: TextConfig, key: str) -> str:
    import difflib

    names = {path[-1] for path in config.read_paths} | set(Conventions.__struct_fields__)
    close = difflib.get_close_matches(key, sorted(names - {key}), n=1, cutoff=0.65)
    return f"; did you mean {close[0]}?" if close else ""


def _select(
    layers: tuple[Layer, ...], wanted: str, also_known: list[str | None]
) -> tuple[Layer, ...]:
    if len(layers) == 1 and wanted in also_known:
        return layers
    for layer in layers:
        if layer.layer_type == wanted:
            if layer.spec is None:
                raise InputError(f"{wanted} layers do not rotate")
            return (layer,)
    names = ", ".join(layer.layer_type for layer in layers if layer.layer_type)
    has = f"its types are {names}" if names else "all its layers rotate alike"
    raise InputError(f"no layer type is called {wanted}; {has}")
