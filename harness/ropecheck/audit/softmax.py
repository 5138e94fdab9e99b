"""The factor on q·k before the softmax, in which some models keep YaRN's magnitude."""

import math
from typing import Any

from ropecheck.models import Model
from ropecheck.models.architectures import find_architecture
from ropecheck.results import Finding
from ropecheck.scaling import Yarn
from ropecheck.spec import RopeSpec

_TEXT_KEYS = ("text_config", "llm_config", "language_config")
_UNSCALED = ("gemma3n", "gemma4", "diffusion_gemma")
_GEMMA_SCALAR = ("gemma2", "gemma3", "vaultgemma")
_DEFAULT_GEMMA_SCALAR = 256
_TOLERANCE = 1e-4


def expected_scale(model: Model, spec: RopeSpec) -> float | None:
    """None where the model is not one whose scale is known."""
    config: dict[str, Any] = spec.to_config()
    name = model.model_type or ""
    if "model_type" not in config or find_architecture(name) is None:
        return None
    config = next((config[key] for key in _TEXT_KEYS if config.get(key)), config)
    if name.startswith(_UNSCALED):
        return 1.0
    if config.get("query_pre_attn_scalar") or name.startswith(_GEMMA_SCALAR):
        return float((config.get("query_pre_attn_scalar") or _DEFAULT_GEMMA_SCALAR) ** -0.5)
    if config.get("attention_multiplier"):
        return float(config["attention_multiplier"])
    if name.startswith("granite"):
        return None
    width = spec.head_dim / 2 if name == "zamba2" else spec.head_dim
    return float(width**-0.5 * _yarn_share(spec))


def _yarn_share(spec: RopeSpec) -> float:
    """In MLA, the part of YaRN's magnitude that is for all channels, once for q and once for k."""
    yarn = spec.scaling
    if not (spec.rotary_offset and isinstance(yarn, Yarn) and yarn.mscale_all_dim):
        return 1.0
    return (1 + 0.1 * yarn.mscale_all_dim * math.log(max(yarn.factor, 1))) ** 2


def scale_finding(got: float, due: float, spec: RopeSpec) -> Finding | None:
    if math.isclose(got, due, rel_tol=_TOLERANCE):
        return None
    message = f"The softmax scale is {got:.6g}; expected {due:.6g}."
    if math.isclose(got * _yarn_share(spec), due, rel_tol=_TOLERANCE):
        message += " It lacks the square of YaRN's mscale_all_dim."
    return Finding(id="softmax-scale", message=message, fix=f"Multiply q·k by {due:.6g}.")
