"""A GGUF's scaling, from its keys and its rope tensors."""

import math
from collections.abc import Sequence
from typing import Any

from ropecheck.core.errors import InputError
from ropecheck.core.scalings import Llama3, Yarn, require_range
from ropecheck.core.spec import RopeSpec
from ropecheck.models.config.scalings import ORIGINAL
from ropecheck.models.gguf.keys import GgufKeys
from ropecheck.models.keys import format_value

_TYPE, _FACTOR = "rope.scaling.type", "rope.scaling.factor"
_LENGTH, _GAIN = "rope.scaling.original_context_length", "rope.scaling.attn_factor"
_KINDS = ("none", "linear", "yarn", "longrope")
_UNROTATED_DIVISOR = 1e20  # A divisor this large marks a pair that does not turn.
_FLOAT32 = 2e-6  # How far a few roundings to float32 move a number, relative to it.
_LLAMA3_LENGTH = 8192


def read_scaling(gguf: GgufKeys) -> None:
    kind = gguf.peek(_TYPE, str) or "linear"
    if kind not in _KINDS:
        raise InputError(
            f"{gguf.label(_TYPE)} is {format_value(kind)}, which is none of {', '.join(_KINDS)}"
        )
    factor_key = _FACTOR if _FACTOR in gguf.values else "rope.scale_linear"
    factor = gguf.peek(factor_key, float) or 1.0
    require_range(gguf.label(factor_key), factor, 1e-3, 1e9)
    if kind == "none":
        factor = 1.0
    gain = gguf.take(_GAIN, float)
    require_range(gguf.label(_GAIN), gain, 1e-3, 1e3)
    if kind == "yarn":
        _yarn(gguf, factor_key, factor, gain or 1.0)
    elif gguf.tensors or gain not in (None, 1):
        _tables(gguf, factor_key, factor, gain)
    elif kind == "longrope":
        raise InputError(f"{gguf.label(_TYPE)} is longrope, but the file has no rope_factors_long")
    elif factor != 1:
        gguf.scale(gguf.label(_TYPE if _TYPE in gguf.values else factor_key), rope_type="linear")
        gguf.scale(gguf.label(factor_key), factor=factor)
    # YaRN's keys say nothing under another scaling.
    unused = [key for key in gguf.values if key.startswith("rope.scaling.yarn_") and kind != "yarn"]
    for key in (_TYPE, _FACTOR, _LENGTH, "rope.scale_linear", "rope.scaling.finetuned", *unused):
        gguf.values.pop(key, None)


def _original_length(gguf: GgufKeys) -> None:
    if gguf.peek(_LENGTH, int):
        gguf.move(_LENGTH, "rope_scaling", ORIGINAL)
    elif "max_position_embeddings" in gguf.root:
        context = gguf.root["max_position_embeddings"]
        gguf.scale(gguf.origin("max_position_embeddings"), **{ORIGINAL: context})


def _yarn(gguf: GgufKeys, factor_key: str, factor: float, gain: float) -> None:
    if gguf.tensors:
        raise InputError(f"YaRN on top of the tensor {next(iter(gguf.tensors))} is not supported")
    gguf.scale(gguf.label(_TYPE), rope_type="yarn")
    gguf.scale(gguf.label(factor_key), factor=factor)
    _original_length(gguf)
    gguf.move("rope.scaling.yarn_ext_factor", "rope_scaling", "extrapolation_factor")
    _betas(gguf)
    _truncate(gguf)
    _magnitude(gguf, factor, gain)


def _betas(gguf: GgufKeys) -> None:
    if gguf.name == "grok":
        gguf.scale("llama.cpp's default for grok", beta_fast=8.0)
    usual = Yarn(1, 2)
    for name, default in (("beta_fast", usual.beta_fast), ("beta_slow", usual.beta_slow)):
        key = f"rope.scaling.yarn_{name}"
        if gguf.peek(key, float) not in (None, 0, default) and not gguf.family.reads_betas:
            gguf.warn_of_llama_cpp(
                f"{gguf.label(key)} is taken",
                f"uses {format_value(default)} whatever the file says",
                f"{name}={format_value(default)}",
            )
        gguf.move(key, "rope_scaling", name)


def _truncate(gguf: GgufKeys) -> None:
    gguf.move("rope.scaling.yarn_truncate", "rope_scaling", "truncate")
    if gguf.name == "gpt-oss" and "truncate" not in gguf.scaling:
        gguf.scale("default of gpt-oss", truncate=False)
    if gguf.scaling.get("truncate") is False:
        gguf.warn_of_llama_cpp(
            f"YaRN's ramp is taken untruncated ({gguf.origins['rope_scaling', 'truncate']})",
            "truncates it",
            "truncate=true",
        )


def _magnitude(gguf: GgufKeys, factor: float, gain: float) -> None:
    def mscale(weight: float) -> float:
        return 1 + 0.1 * weight * math.log(max(factor, 1))

    m = mscale(1)
    key = "rope.scaling.yarn_log_multiplier"
    if multiplier := gguf.take(key, float):
        unit = gguf.family.log_multiplier_unit or (0.1 if gguf.family.block == "mla" else 1)
        all_dim = round(multiplier / unit, 6)
        require_range(gguf.label(key), all_dim, 0, 100)
        # No file holds mscale. DeepSeek-V2's equals its mscale_all_dim, and later ones are 1.
        weight = all_dim if gguf.name == "deepseek2" else 1.0
        gguf.scale(gguf.label(key), mscale=weight, mscale_all_dim=all_dim)
        if gguf.family.log_multiplier_unit is None:
            theirs = f"attention_factor={m * gain:.9g}"
            gguf.warn_of_llama_cpp(f"{gguf.label(key)} is taken", "does not read it", theirs)
        m = mscale(weight) / mscale(all_dim)
    if gguf.family.block == "last":
        gguf.scale(f"llama.cpp's default for {gguf.name}", attention_factor=1.0)
        m = 1.0
    elif gain != 1:
        m *= gain
        gguf.scale(f"YaRN's m × {gguf.label(_GAIN)}", attention_factor=m)
    _stated_magnitude(gguf, m)


def _stated_magnitude(gguf: GgufKeys, m: float) -> None:
    """The converter writes attention_factor here, or else attn_factor, which is at most 1."""
    key = "rope.scaling.yarn_attn_factor"
    stated = gguf.take(key, float)
    if stated is None or math.isclose(stated, m, rel_tol=_FLOAT32):
        return
    if stated > 1:
        gguf.scale(gguf.label(key), attention_factor=stated)
        gguf.warn_of_llama_cpp(
            f"{gguf.label(key)} is taken as m", f"uses {m:.6g}", f"attention_factor={m:.9g}"
        )
    else:
        gguf.warnings.append(
            f"{gguf.label(key)} does not change m in llama.cpp, whose reading is followed: m is "
            f"{m:.6g}. --set attention_factor={stated:.7g} takes the key as m instead"
        )


def _tables(gguf: GgufKeys, factor_key: str, factor: float, gain: float | None) -> None:
    """Divisors in tensors. llama.cpp applies a linear factor and a gain on top of them."""
    tensors = gguf.tensors
    is_longrope = "rope_factors_long" in tensors or "rope_factors_short" in tensors
    if is_longrope and (len(tensors) != 2 or "rope_freqs" in tensors):
        raise InputError("LongRoPE needs rope_factors_long and rope_factors_short, and no more")
    if tensors and not gguf.family.reads_tensors:
        gguf.warn_of_llama_cpp(
            f"the tensor {next(iter(tensors))} is taken", "does not apply it", "rope_scaling=null"
        )
    names = {"short_factor": "rope_factors_short", "long_factor": "rope_factors_long"}
    if not is_longrope:
        names = dict.fromkeys(names, "rope_freqs")
    stands_alone = not is_longrope and factor == 1 and gain in (None, 1)
    if stands_alone and (named := _named_scaling(gguf, _divisors(gguf, "rope_freqs"))):
        gguf.scale("tensor rope_freqs", **named)
        return
    for field, name in names.items():
        origins = [f"tensor {name}"] if tensors else []
        if factor != 1:
            origins.append(gguf.label(factor_key))
        origin = " × ".join(origins) or gguf.label(_GAIN)
        gguf.scale(origin, rope_type="longrope")
        gguf.scale(origin, **{field: [factor * divisor for divisor in _divisors(gguf, name)]})
    if not is_longrope:
        gguf.values.pop(_LENGTH, None)
    _original_length(gguf)
    gguf.scale(gguf.label(_GAIN) if gain else "llama.cpp's default", attention_factor=gain or 1.0)


def _divisors(gguf: GgufKeys, name: str) -> tuple[float, ...]:
    pairs = gguf.rotary_dim // 2
    require_range(gguf.origin("rotary_dim"), pairs, 1, 1 << 16)
    divisors = gguf.tensors.get(name, (1.0,) * pairs)
    if gguf.family.block == "halved":  # The tensor is as long as the sliding layers' block.
        divisors = divisors[:pairs]
    if len(divisors) != pairs:
        raise InputError(f"the tensor {name} has {len(divisors)} entries for {pairs} pairs")
    if not all(divisor > 0 for divisor in divisors):
        raise InputError(f"the tensor {name} divides frequencies, so its entries must be positive")
    return divisors


def _named_scaling(gguf: GgufKeys, divisors: Sequence[float]) -> dict[str, Any] | None:
    """The keys of the scaling that gives these divisors, if one does."""
    pairs, turning = len(divisors), divisors.count(1)
    if turning < pairs and all(value >= _UNROTATED_DIVISOR for value in divisors[turning:]):
        if gguf.rotary_dim == gguf.head_dim:
            gguf.root.pop("rotary_dim", None)
        return {"rope_type": "proportional", "partial_rotary_factor": _share(turning, pairs)}
    theta = gguf.number("rope_theta", 10000)
    for high in (4.0, 1.0):
        if 1 < max(divisors) < 1e9 and _is_llama3(divisors, theta, high):
            bands = {"low_freq_factor": 1.0, "high_freq_factor": high, ORIGINAL: _LLAMA3_LENGTH}
            return {"rope_type": "llama3", "factor": max(divisors), **bands}
    return None


def _share(part: int, whole: int) -> float:
    """part / whole, never rounded down, since readers truncate the product."""
    return part / whole if int(part / whole * whole) == part else math.nextafter(part / whole, 1)


def _is_llama3(divisors: Sequence[float], theta: float, high: float) -> bool:
    from ropecheck.oracle import frequencies

    plain = RopeSpec(head_dim=2 * len(divisors), rotary_dim=2 * len(divisors), theta=theta)
    scaled = plain.replace(scaling=Llama3(max(divisors), _LLAMA3_LENGTH, 1.0, high))
    expected = frequencies(plain) / frequencies(scaled)
    pairs = zip(divisors, expected, strict=True)
    return all(math.isclose(found, due, rel_tol=_FLOAT32) for found, due in pairs)
