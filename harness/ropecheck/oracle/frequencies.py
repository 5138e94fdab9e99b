"""Each pair's frequency and the magnitude, to 40 digits, straight from the formulas."""

from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal, localcontext
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from ropecheck.core.scalings import DynamicNTK, Linear, Llama3, LongRope, Proportional, Yarn
from ropecheck.core.spec import RopeSpec

PRECISION = Context(prec=40)
_TAU = Decimal("6.283185307179586476925286766559005768394")
_ZERO, _ONE = Decimal(0), Decimal(1)


def frequencies(spec: RopeSpec) -> NDArray[np.float64]:
    """Radians per position, `[pairs]`."""
    return np.array([float(value) for value in precise_frequencies(spec)])


@lru_cache(maxsize=256)
def magnitude(spec: RopeSpec) -> float:
    """m: the factor on the length of every pair. A shift has none."""
    if spec.op == "shift":
        return 1.0
    with localcontext(PRECISION):
        match spec.scaling:
            case Yarn() as yarn:
                return float(_yarn_magnitude(yarn))
            case LongRope() as longrope:
                return float(_longrope_magnitude(longrope, is_extended(spec)))
    return 1.0


def is_extended(spec: RopeSpec) -> bool:
    """Whether the spec's length is past the switch of dynamic NTK or LongRoPE."""
    return (spec.seq_len or 0) > (spec.original_length or 0)


def effective_theta(spec: RopeSpec) -> Decimal:
    """Theta after dynamic NTK has stretched it."""
    scaling, theta = spec.scaling, Decimal(spec.theta)
    if not isinstance(scaling, DynamicNTK) or not is_extended(spec) or spec.rotary_dim == 2:
        return theta
    with localcontext(PRECISION):
        excess = Decimal(spec.seq_len or 0) / scaling.original_max_position - 1
        stretch = 1 + Decimal(scaling.factor) * excess
        return theta * stretch ** (Decimal(spec.rotary_dim) / (spec.rotary_dim - 2))


def ramp_ends(spec: RopeSpec, yarn: Yarn) -> tuple[Decimal, Decimal]:
    """The pairs that turn `beta_fast` and `beta_slow` times in the original context, unrounded."""
    with localcontext(PRECISION):
        per_pair = _ln(Decimal(spec.theta)) / spec.pairs
        turns = yarn.original_max_position / _TAU
        return (
            _ln(turns / Decimal(yarn.beta_fast)) / per_pair,
            _ln(turns / Decimal(yarn.beta_slow)) / per_pair,
        )


@lru_cache(maxsize=256)
def precise_frequencies(spec: RopeSpec) -> tuple[Decimal, ...]:
    with localcontext(PRECISION):
        plain = _plain(spec)
        match spec.scaling:
            case Linear(factor=factor):
                return tuple(value / Decimal(factor) for value in plain)
            case Proportional(factor=factor) as proportional:
                turning = proportional.turning_pairs(spec.rotary_dim)
                kept = [value / Decimal(factor) for value in plain[:turning]]
                return (*kept, *[_ZERO] * (spec.pairs - turning))
            case LongRope() as longrope:
                divisors = longrope.long_factor if is_extended(spec) else longrope.short_factor
                return tuple(value / Decimal(by) for value, by in zip(plain, divisors, strict=True))
            case Llama3() as llama3:
                return tuple(_llama3(llama3, value) for value in plain)
            case Yarn() as yarn:
                return _yarn(spec, yarn, plain)
        return plain


@lru_cache(maxsize=256)
def _ln(value: Decimal) -> Decimal:
    return value.ln(PRECISION)


@lru_cache(maxsize=256)
def _geometric(theta: Decimal, pairs: int) -> tuple[Decimal, ...]:
    ratio = (-_ln(theta) / pairs).exp()
    return tuple(ratio**pair for pair in range(pairs))


def _plain(spec: RopeSpec) -> tuple[Decimal, ...]:
    theta = effective_theta(spec)
    if spec.exponents is None:
        return _geometric(theta, spec.pairs)
    return tuple((-Decimal(exponent) * _ln(theta)).exp() for exponent in spec.exponents)


def _between(value: Decimal, low: Decimal, high: Decimal) -> Decimal:
    return max(low, min(high, value))


def _llama3(scaling: Llama3, plain: Decimal) -> Decimal:
    turns = scaling.original_max_position * plain / _TAU
    low, high = Decimal(scaling.low_freq_factor), Decimal(scaling.high_freq_factor)
    if high == low:
        kept = _ONE if turns > low else _ZERO
    else:
        kept = _between((turns - low) / (high - low), _ZERO, _ONE)
    return plain * (kept + (1 - kept) / Decimal(scaling.factor))


def _yarn(spec: RopeSpec, yarn: Yarn, plain: tuple[Decimal, ...]) -> tuple[Decimal, ...]:
    factor = Decimal(yarn.factor)
    if yarn.formula == "published":
        slow = tuple(value / factor for value in plain)
    else:
        slow = _geometric(factor * Decimal(spec.theta), spec.pairs)
    start, end = ramp_ends(spec, yarn)
    if yarn.truncate:
        start, end = start.to_integral_value(ROUND_FLOOR), end.to_integral_value(ROUND_CEILING)
    start, end = (_between(edge, _ZERO, Decimal(spec.rotary_dim - 1)) for edge in (start, end))
    width = (end - start) or Decimal("0.001")
    return tuple(
        plain[pair] + _between((pair - start) / width, _ZERO, _ONE) * (slow[pair] - plain[pair])
        for pair in range(spec.pairs)
    )


def _yarn_magnitude(yarn: Yarn) -> Decimal:
    if yarn.attention_factor is not None:
        return Decimal(yarn.attention_factor)
    growth = _ln(max(Decimal(yarn.factor), _ONE)) / 10
    if yarn.mscale and yarn.mscale_all_dim:
        return (1 + growth * Decimal(yarn.mscale)) / (1 + growth * Decimal(yarn.mscale_all_dim))
    return 1 + growth


def _longrope_magnitude(longrope: LongRope, extended: bool) -> Decimal:
    stated = (
        longrope.long_mscale if extended else longrope.short_mscale
    ) or longrope.attention_factor
    if stated is not None:
        return Decimal(stated)
    growth = _ln(max(Decimal(longrope.factor), _ONE))
    return (1 + growth / _ln(Decimal(longrope.original_max_position))).sqrt()
