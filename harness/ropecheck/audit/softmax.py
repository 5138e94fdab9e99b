"""The factor on q·k before the softmax, in which some models keep YaRN's magnitude."""

import math
from collections.abc import Iterator

from ropecheck.audit.expectation import Expectation, text_config
from ropecheck.audit.reading import Reading
from ropecheck.audit.results import LayerKey, checked
from ropecheck.core.scalings import Yarn
from ropecheck.core.spec import RopeSpec
from ropecheck.diagnose.findings.audit import SOFTMAX_SCALE
from ropecheck.models import Model
from ropecheck.models.config.architectures import find_architecture
from ropecheck.results import CaseResult, Finding

# These hand their attention function a scale of 1. ESM scales q before the rotation instead.
_UNSCALED = ("gemma3n", "gemma4", "diffusion_gemma", "embedding_gemma2", "esm", "saprot", "dia")
_GEMMA_SCALAR = ("gemma2", "gemma3", "vaultgemma")
_DEFAULT_GEMMA_SCALAR = 256
_TOLERANCE = 1e-4


def check_scales(expectation: Expectation, reading: Reading) -> Iterator[CaseResult]:
    """A result for each rotating layer whose scale the engine shows, if the right one is known."""
    sources = (source for layer in expectation.model.layer_types for source in layer.sources)
    if any(source.field == "mscale_in" for source in sources):
        return  # the specs no longer hold the magnitude that the scale should have
    for layer, attended in sorted(reading.items()):
        specs, got = expectation.specs_of(layer), attended.softmax_scale
        if got is None or len(specs) != 1 or specs[0] is None:
            continue
        if (due := _expected_scale(expectation.model, specs[0])) is not None:
            key, finding = LayerKey(layer, "softmax scale"), _scale_finding(got, due, specs[0])
            yield key.stamp(checked(key.name, f"The factor on q·k is {got:.6g}.", finding))


def _expected_scale(model: Model, spec: RopeSpec) -> float | None:
    """None where the model is not one whose scale is known."""
    name = model.model_type or ""
    if "model_type" not in spec.to_config() or find_architecture(name) is None:
        return None
    config = text_config(spec)
    if name.removesuffix("_text").removesuffix("_unified") in _UNSCALED:
        return 1.0
    if config.get("query_pre_attn_scalar") or name.startswith(_GEMMA_SCALAR):
        return float((config.get("query_pre_attn_scalar") or _DEFAULT_GEMMA_SCALAR) ** -0.5)
    if config.get("attention_multiplier"):
        return float(config["attention_multiplier"])
    if name.startswith("granite"):
        return None
    width = spec.head_dim / 2 if name == "zamba2" else spec.head_dim
    return float(width**-0.5 * yarn_share(spec))


def yarn_share(spec: RopeSpec) -> float:
    """In MLA, the part of YaRN's magnitude that is for all channels, once for q and once for k."""
    yarn = spec.scaling
    if not (spec.rotary_offset and isinstance(yarn, Yarn) and yarn.mscale_all_dim):
        return 1.0
    return (1 + 0.1 * yarn.mscale_all_dim * math.log(max(yarn.factor, 1))) ** 2


def _scale_finding(got: float, due: float, spec: RopeSpec) -> Finding | None:
    if math.isclose(got, due, rel_tol=_TOLERANCE):
        return None
    message = f"has the softmax scale {got:.6g}, not {due:.6g}"
    if math.isclose(got * yarn_share(spec), due, rel_tol=_TOLERANCE):
        message += ": it lacks the square of the magnitude that mscale_all_dim gives"
    return SOFTMAX_SCALE.finding(message, f"Multiply q·k by {due:.6g}.")
