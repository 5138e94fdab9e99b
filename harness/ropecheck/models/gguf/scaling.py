"""A GGUF's scaling, from its keys and its rope tensors."""

import math
from collections.abc import Sequence
from typing import Any

from ropecheck.core.errors import InputError
from ropecheck.core.scalings import Llama3, Yarn, require_range
from ropecheck.core.spec import RopeSpec
from ropecheck.models.config.found import shown
from ropecheck.models.config.scalings import ORIGINAL
from ropecheck.models.gguf.keys import Translation

_TYPE, _FACTOR = "rope.scaling.type", "rope.scaling.factor"
_LENGTH, _GAIN = "rope.scaling.original_context_length", "rope.scaling.attn_factor"
_KINDS = ("none", "linear", "yarn", "longrope")
_STILL = 1e20  # A divisor this large marks a pair that does not turn.
_FLOAT32 = 2e-6  # How far a few roundings to float32 move a number, relative to it.
_LLAMA3_LENGTH = 8192


def read_scaling(work: Translation) -> None:
    kind = work.peek(_TYPE, str) or "linear"
    if kind not in _KINDS:
        raise InputError(
            f"{work.label(_TYPE)} is {shown(kind)}, which is none of {', '.join(_KINDS)}"
        )
    factor_key = _FACTOR if _FACTOR in work.left else "rope.scale_linear"
    factor = work.peek(factor_key, float) or 1.0
    require_range(work.label(factor_key), factor, 1e-3, 1e9)
    if kind == "none":
        factor = 1.0
    gain = work.take(_GAIN, float)
    require_range(work.label(_GAIN), gain, 1e-3, 1e3)
    if kind == "yarn":
        _yarn(work, factor_key, factor, gain or 1.0)
    elif work.tensors or gain not in (None, 1):
        _tables(work, factor_key, factor, gain)
    elif kind == "longrope":
        raise InputError(f"{work.label(_TYPE)} is longrope, but the file has no rope_factors_long")
    elif factor != 1:
        work.scale(work.label(_TYPE if _TYPE in work.left else factor_key), rope_type="linear")
        work.scale(work.label(factor_key), factor=factor)
    # YaRN's keys say nothing under another scaling.
    idle = [key for key in work.left if key.startswith("rope.scaling.yarn_") and kind != "yarn"]
    for key in (_TYPE, _FACTOR, _LENGTH, "rope.scale_linear", "rope.scaling.finetuned", *idle):
        work.left.pop(key, None)


def _original_length(work: Translation) -> None:
    if work.peek(_LENGTH, int):
        work.move(_LENGTH, "rope_scaling", ORIGINAL)
    elif "max_position_embeddings" in work.root:
        context = work.root["max_position_embeddings"]
        work.scale(work.origin("max_position_embeddings"), **{ORIGINAL: context})


def _yarn(work: Translation, factor_key: str, factor: float, gain: float) -> None:
    if work.tensors:
        raise InputError(f"YaRN on top of the tensor {next(iter(work.tensors))} is not supported")
    work.scale(work.label(_TYPE), rope_type="yarn")
    work.scale(work.label(factor_key), factor=factor)
    _original_length(work)
    work.move("rope.scaling.yarn_ext_factor", "rope_scaling", "extrapolation_factor")
    _betas(work)
    _truncate(work)
    _magnitude(work, factor, gain)


def _betas(work: Translation) -> None:
    if work.name == "grok":
        work.scale("llama.cpp's default for grok", beta_fast=8.0)
    usual = Yarn(1, 2)
    for name, default in (("beta_fast", usual.beta_fast), ("beta_slow", usual.beta_slow)):
        key = f"rope.scaling.yarn_{name}"
        if work.peek(key, float) not in (None, 0, default) and not work.family.reads_betas:
            work.warn_of_llama_cpp(
                f"{work.label(key)} is taken",
                f"uses {shown(default)} whatever the file says",
                f"{name}={shown(default)}",
            )
        work.move(key, "rope_scaling", name)


def _truncate(work: Translation) -> None:
    work.move("rope.scaling.yarn_truncate", "rope_scaling", "truncate")
    if work.name == "gpt-oss" and "truncate" not in work.scaling:
        work.scale("default of gpt-oss", truncate=False)
    if work.scaling.get("truncate") is False:
        work.warn_of_llama_cpp(
            f"YaRN's ramp is taken untruncated ({work.origins['rope_scaling', 'truncate']})",
            "truncates it",
            "truncate=true",
        )


def _magnitude(work: Translation, factor: float, gain: float) -> None:
    def mscale(weight: float) -> float:
        return 1 + 0.1 * weight * math.log(max(factor, 1))

    m = mscale(1)
    key = "rope.scaling.yarn_log_multiplier"
    if multiplier := work.take(key, float):
        unit = work.family.log_multiplier_unit or (0.1 if work.family.block == "mla" else 1)
        all_dim = round(multiplier / unit, 6)
        require_range(work.label(key), all_dim, 0, 100)
        # No file holds mscale. DeepSeek-V2's equals its mscale_all_dim, and later ones are 1.
        weight = all_dim if work.name == "deepseek2" else 1.0
        work.scale(work.label(key), mscale=weight, mscale_all_dim=all_dim)
        if work.family.log_multiplier_unit is None:
            theirs = f"attention_factor={m * gain:.9g}"
            work.warn_of_llama_cpp(f"{work.label(key)} is taken", "does not read it", theirs)
        m = mscale(weight) / mscale(all_dim)
    if work.family.block == "last":
        work.scale(f"llama.cpp's default for {work.name}", attention_factor=1.0)
        m = 1.0
    elif gain != 1:
        m *= gain
        work.scale(f"YaRN's m × {work.label(_GAIN)}", attention_factor=m)
    _stated_magnitude(work, m)


def _stated_magnitude(work: Translation, m: float) -> None:
    """The converter writes attention_factor here, or else attn_factor, which is at most 1."""
    key = "rope.scaling.yarn_attn_factor"
    stated = work.take(key, float)
    if stated is None or math.isclose(stated, m, rel_tol=_FLOAT32):
        return
    if stated > 1:
        work.scale(work.label(key), attention_factor=stated)
        work.warn_of_llama_cpp(
            f"{work.label(key)} is taken as m", f"uses {m:.6g}", f"attention_factor={m:.9g}"
        )
    else:
        work.warnings.append(
            f"{work.label(key)} is ignored, as in llama.cpp, and m is {m:.6g}. If the checkpoint "
            f"calls it attention_factor, --set attention_factor={stated:.7g} takes it"
        )


def _tables(work: Translation, factor_key: str, factor: float, gain: float | None) -> None:
    """Divisors in tensors. llama.cpp applies a linear factor and a gain on top of them."""
    tensors = work.tensors
    is_longrope = "rope_factors_long" in tensors or "rope_factors_short" in tensors
    if is_longrope and (len(tensors) != 2 or "rope_freqs" in tensors):
        raise InputError("LongRoPE needs rope_factors_long and rope_factors_short, and no more")
    if tensors and not work.family.reads_tensors:
        work.warn_of_llama_cpp(
            f"the tensor {next(iter(tensors))} is taken", "does not apply it", "rope_scaling=null"
        )
    names = {"short_factor": "rope_factors_short", "long_factor": "rope_factors_long"}
    if not is_longrope:
        names = dict.fromkeys(names, "rope_freqs")
    stands_alone = not is_longrope and factor == 1 and gain in (None, 1)
    if stands_alone and (named := _named_scaling(work, _divisors(work, "rope_freqs"))):
        work.scale("tensor rope_freqs", **named)
        return
    for field, name in names.items():
        origins = [f"tensor {name}"] if tensors else []
        if factor != 1:
            origins.append(work.label(factor_key))
        origin = " × ".join(origins) or work.label(_GAIN)
        work.scale(origin, rope_type="longrope")
        work.scale(origin, **{field: [factor * divisor for divisor in _divisors(work, name)]})
    if not is_longrope:
        work.left.pop(_LENGTH, None)
    _original_length(work)
    work.scale(work.label(_GAIN) if gain else "llama.cpp's default", attention_factor=gain or 1.0)


def _divisors(work: Translation, name: str) -> tuple[float, ...]:
    pairs = work.rotary_dim // 2
    require_range(work.origin("rotary_dim"), pairs, 1, 1 << 16)
    divisors = work.tensors.get(name, (1.0,) * pairs)
    if work.family.block == "halved":  # The tensor is as long as the sliding layers' block.
        divisors = divisors[:pairs]
    if len(divisors) != pairs:
        raise InputError(f"the tensor {name} has {len(divisors)} entries for {pairs} pairs")
    if not all(divisor > 0 for divisor in divisors):
        raise InputError(f"the tensor {name} divides frequencies, so its entries must be positive")
    return divisors


def _named_scaling(work: Translation, divisors: Sequence[float]) -> dict[str, Any] | None:
    """The keys of the scaling that gives these divisors, if one does."""
    pairs, turning = len(divisors), divisors.count(1)
    if turning < pairs and all(value >= _STILL for value in divisors[turning:]):
        if work.rotary_dim == work.head_dim:
            work.root.pop("rotary_dim", None)
        return {"rope_type": "proportional", "partial_rotary_factor": _share(turning, pairs)}
    theta = work.number("rope_theta", 10000)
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
