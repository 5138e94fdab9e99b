"""How much an honest float32 evaluation can lose. docs/budget.md derives every constant.

Errors here are counted in ε = 2⁻²⁴, the most that one rounding loses. A function that is good to
n ULP loses up to 2n ε. The counts are first-order worst cases, and none is fitted to a port.
"""

import math
from functools import lru_cache
from itertools import product
from typing import Literal, NamedTuple

import numpy as np

from ropecheck.arrays import FORMATS, Floats, Positions
from ropecheck.oracle.frequencies import (
    effective_theta,
    frequencies,
    is_extended,
    magnitude,
    ramp_ends,
)
from ropecheck.oracle.rotation import pair_positions
from ropecheck.profile import Profile
from ropecheck.scaling import DynamicNTK, Linear, Llama3, LongRope, Proportional, Yarn
from ropecheck.spec import RopeSpec

EPS = FORMATS["float32"].roundoff

# How the unscaled frequencies arise. `shared` compares two evaluations that have the same ones.
Method = Literal["direct", "iterated", "shared"]


class Rounding(NamedTuple):
    """An element may be off by `length`·m·|pair| + `value`·|exact| + `floor`, angles aside."""

    length: float
    value: float
    floor: float


def rounding_budget(spec: RopeSpec, dtype: str, profile: Profile) -> Rounding:
    """The loss in cos, sin, the magnitude, the two products and their sum."""
    m, single, data = magnitude(spec), FORMATS["float32"], FORMATS[dtype]
    # cos and sin to 4 ULP, a product and a sum. They act on |x0·c| + |x1·s| <= m·|pair|.
    length = (8 + 1 + 1 + _magnitude_error(spec)) * EPS
    floor = 2 * max(m, 1) * single.smallest
    if profile.flush == "on":
        # Two inputs (√2·m together), two products and the result can each vanish.
        floor = (1.5 * m + 3) * 2.0**single.min_exponent
    if dtype == "float32":
        return Rounding(length, 0.0, floor)
    roundings = ("result", "tables", "products").index(profile.narrow)
    if roundings:
        # A table entry can be subnormal in the narrow type, where its error is absolute.
        length += roundings * data.roundoff + data.smallest / m
    # Later roundings act on values that earlier ones have already moved.
    compound = 1 + 3 * data.roundoff
    return Rounding(length * compound, data.roundoff, floor + 1.5 * data.smallest)


def angle_budget(spec: RopeSpec, positions: Positions, method: Method) -> Floats:
    """The most that each angle can be off, in radians; `[tokens, pairs]`."""
    exact = pair_positions(spec, positions).astype(np.float64)
    frequency, error = _frequency_errors(spec, method)
    return np.abs(exact) * error + np.abs(exact.astype(np.float32) - exact) * frequency


def _magnitude_error(spec: RopeSpec) -> float:
    """The product with m, a second one for engines that apply m in two parts, and m itself."""
    match scaling := spec.scaling:
        case LongRope():
            return 2 + 4
        case Yarn():
            stated = (scaling.mscale, scaling.mscale_all_dim)
            slopes = [slope for slope in stated if slope] if all(stated) else [1.0]
            growths = [0.1 * slope * math.log(max(scaling.factor, 1)) for slope in slopes]
            # 0.1·mscale·ln(factor) has three rounded operands, a logarithm and a product.
            return 2 + sum(1 + 6 * growth / (1 + growth) for growth in growths)
    return 0


@lru_cache(maxsize=256)
def _frequency_errors(spec: RopeSpec, method: Method) -> tuple[Floats, Floats]:
    """Each frequency, and the most by which its angle can drift for each position."""
    theta, frequency = float(effective_theta(spec)), frequencies(spec)
    plain, count = _unscaled(spec, theta, _theta_error(spec), method)
    match scaling := spec.scaling:
        case Linear() | Proportional():
            count = count + _divisor_error(scaling.factor)
        case LongRope():
            table = scaling.long_factor if is_extended(spec) else scaling.short_factor
            count = count + np.array([_divisor_error(divisor) for divisor in table])
        case Yarn() | Llama3():
            slow, slow_count = plain / scaling.factor, count + _divisor_error(scaling.factor)
            if isinstance(scaling, Llama3):
                weights = _llama3_weights(scaling, plain, count)
            else:
                weights = _yarn_weights(spec, scaling)
                if scaling.formula == "scaled-base":
                    slow, slow_count = _unscaled(spec, theta * scaling.factor, 3, method)
            return frequency, _blend_error(plain, count, slow, slow_count, weights)
    return frequency, frequency * count * EPS


def _unscaled(
    spec: RopeSpec, theta: float, theta_error: float, method: Method
) -> tuple[Floats, Floats]:
    """theta^(−2i/d), and the relative error of its product with a position."""
    pair = np.arange(spec.pairs, dtype=np.float64)
    exponent = pair / spec.pairs
    spread = exponent * abs(math.log(theta))
    # The worst direct form is exp(−e·ln theta). The logarithm (2), its product (1) and e itself
    # (1, unless d is a power of two) are errors in an exponent, so `spread` multiplies them.
    # Then come exp or pow (4), a reciprocal (1) and the product with the position (1).
    count = (3 if _is_power_of_two(spec.rotary_dim) else 4) * spread + 6
    if method == "iterated":
        # Pair i has taken on the ratio's error (2) and a product's (1) i times.
        count = np.maximum(count, 3 * pair + spread)
    elif method == "shared":
        count = np.full(spec.pairs, 3.0)
    count[0] = 0  # theta⁰ is 1 in any arithmetic, and the angle is the position itself
    return theta**-exponent, count + exponent * theta_error * (method != "shared")


def _theta_error(spec: RopeSpec) -> float:
    error = float(float(np.float32(spec.theta)) != spec.theta)
    scaling, dim = spec.scaling, spec.rotary_dim
    if not isinstance(scaling, DynamicNTK) or not is_extended(spec) or dim == 2:
        return error
    ratio = scaling.factor * (spec.seq_len or 0) / scaling.original_max_position
    stretch = ratio - (scaling.factor - 1)
    of_stretch = (4 * ratio + 2 * scaling.factor) / stretch + 1  # the subtraction cancels
    return error + dim / (dim - 2) * (of_stretch + math.log(stretch)) + 4 + 1


def _is_power_of_two(value: float) -> bool:
    return math.frexp(value)[0] == 0.5


def _divisor_error(divisor: float) -> float:
    """Its own rounding, its reciprocal's, and the product."""
    return 0 if _is_power_of_two(divisor) else 3


def _yarn_weights(spec: RopeSpec, yarn: Yarn) -> Floats:
    """The ramp with its ends moved as far as rounding can; `[variants, pairs]`."""
    per_unit = spec.pairs / math.log(spec.theta)
    ends = []
    for end, truncated in zip(ramp_ends(spec, yarn), (math.floor, math.ceil), strict=True):
        # Two logarithms (2 each), a product, a quotient and the ramp's own two subtractions;
        # and four roundings in the argument of the first logarithm.
        slack = (8 * abs(float(end)) + 4 * per_unit) * EPS
        moved = [float(end) - slack, float(end) + slack]
        rounded = [truncated(edge) if yarn.truncate else edge for edge in moved]
        ends.append([min(max(edge, 0), spec.rotary_dim - 1) for edge in rounded])
    # Equal ends are one computation, so they move together.
    corners = zip(*ends, strict=True) if ends[0] == ends[1] else product(*ends)
    pair = np.arange(spec.pairs)
    ramps: Floats = np.array([(pair - low) / (high - low or 0.001) for low, high in corners])
    return ramps.clip(0, 1)


def _llama3_weights(scaling: Llama3, plain: Floats, count: Floats) -> Floats:
    # 2π, the wavelength, the turns, the threshold and the two subtractions add 6.
    moved = 1 + np.outer([-1, 1], (count + 6) * EPS)
    turns = scaling.original_max_position * plain / math.tau * moved
    low, high = scaling.low_freq_factor, scaling.high_freq_factor
    if high == low:
        return np.asarray(turns <= low, np.float64)
    return np.asarray(np.clip((high - turns) / (high - low), 0, 1), np.float64)


def _blend_error(
    plain: Floats, plain_count: Floats, slow: Floats, slow_count: Floats, weights: Floats
) -> Floats:
    """The error of slow·w + plain·(1 − w), or of plain + w·(slow − plain)."""
    least, most = weights.min(axis=0), weights.max(axis=0)
    of_terms = plain * plain_count * (1 - least) + slow * slow_count * most
    # The second form cancels, so its roundings are of the size of the larger term. On the ramp
    # the weight adds a division and the blend a subtraction and a product; at 1 those are exact.
    of_weight = np.maximum(plain, slow) * np.where(least < 1, 1 + 4 * most, 1)
    of_sum = 3 * (plain * (1 - least) + slow * most)
    rounding = of_terms + np.where(most > 0, of_weight + of_sum, 0)
    error: Floats = rounding * EPS + np.abs(plain - slow) * (most - least)
    return error
