"""How far each angle of a correct evaluation can be off.

docs/explanation/budget.md derives every constant.

Errors here are counted in ε = 2⁻²⁴, the most that one rounding loses. A function that is good to
n ULP loses up to 2n ε. The counts are first-order worst cases, and none is fitted to a port.
"""

import math
from functools import lru_cache
from itertools import product

import numpy as np

from ropecheck.core.arrays import FORMATS, Floats, Positions
from ropecheck.core.profile import ROUNDED, Profile
from ropecheck.core.scalings import DynamicNTK, Linear, Llama3, LongRope, Proportional, Yarn
from ropecheck.core.spec import RopeSpec
from ropecheck.oracle.frequencies import effective_theta, frequencies, is_extended, ramp_ends
from ropecheck.oracle.rotation import pair_positions

EPS = FORMATS["float32"].roundoff
# A fast sine rounds 1/2π (1), and its product with the angle, which hardware may truncate (2).
_OF_TURNS = 3
# A build with a fast sine has a fast log2 too, which is off by up to 2⁻²² near 1.
_OF_FAST_LOGARITHM = 4 * math.log(2)
# Two evaluations with the same frequencies can still differ in the order of their last products.
_OF_SHARED_FREQUENCIES = 3.0
# The roundings of theta, of YaRN's factor, and of their product.
_OF_SCALED_BASE = 3


def angle_budget(
    spec: RopeSpec, positions: Positions, profile: Profile = ROUNDED, shared: bool = False
) -> Floats:
    """The most that each angle can be off, in radians; `[tokens, pairs]`."""
    exact = pair_positions(spec, positions).astype(np.float64)
    frequency, drift = angle_drift(spec, profile, shared)
    return np.abs(exact) * drift + np.abs(exact.astype(np.float32) - exact) * frequency


@lru_cache(maxsize=256)
def angle_drift(spec: RopeSpec, profile: Profile, shared: bool = False) -> tuple[Floats, Floats]:
    """Each frequency, and the most by which its angle can drift for each position; `[pairs]`.

    `shared` compares two evaluations that have the same unscaled frequencies. The arrays are
    cached, so leave them as they are.
    """
    frequency = frequencies(spec)
    drift = _frequency_error(spec, frequency, None if shared else profile)
    if profile.math == "fast-sine":
        drift = drift + frequency * _OF_TURNS * EPS
    return frequency, drift


def _frequency_error(spec: RopeSpec, frequency: Floats, profile: Profile | None) -> Floats:
    """Without a profile, the unscaled frequencies count as shared."""
    theta = float(effective_theta(spec))
    plain, count = _unscaled(spec, theta, _theta_error(spec), profile)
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
                    base = theta * scaling.factor
                    slow, slow_count = _unscaled(spec, base, _OF_SCALED_BASE, profile)
            return _blend_error(plain, count, slow, slow_count, weights)
    return frequency * count * EPS


def _unscaled(
    spec: RopeSpec, theta: float, theta_error: float, profile: Profile | None
) -> tuple[Floats, Floats]:
    """theta^−e, and the relative error of its product with a position."""
    exponent = np.array(spec.exponents or np.arange(spec.pairs) / spec.pairs)
    if profile is None:
        count = np.full(spec.pairs, _OF_SHARED_FREQUENCIES)
    else:
        # The worst direct form is exp(−e·ln theta). The logarithm (2), its product (1) and e itself
        # (1, unless d is a power of two) are errors in an exponent, which multiplies them.
        # Then come exp or pow (4), a reciprocal (1) and the product with the position (1).
        is_exact = spec.exponents is None and _is_power_of_two(spec.rotary_dim)
        count = (3 if is_exact else 4) * np.abs(exponent * math.log(theta)) + 6
    count[exponent == 0] = 0  # theta⁰ is 1 in any arithmetic: the angle is the position itself
    if profile is not None:
        if profile.uses_ratio:
            count = np.maximum(count, _ratio_error(spec, exponent, theta, profile))
        count += np.abs(exponent) * theta_error
    return theta**-exponent, count


def _ratio_error(spec: RopeSpec, exponent: Floats, theta: float, profile: Profile) -> Floats:
    """The error of a frequency that is reached from the ratio of neighbouring pairs."""
    # All pairs stand on one ladder, unless the spec has exponents: then each axis has its own.
    ladders = np.array(spec.axes) if spec.exponents and spec.axes else np.zeros(spec.pairs)
    count = np.empty(spec.pairs)
    for ladder in set(ladders.tolist()):
        on_it = ladders == ladder
        first, last = exponent[on_it][[0, -1]]
        rung = np.arange(np.count_nonzero(on_it), dtype=np.float64)
        # Each rung takes on the rounding of the ratio's exponent once more.
        of_exponent = np.linspace(0, abs(last - first), len(rung)) * math.log(theta)
        # Each also takes on the ratio's error (2). Iterating adds a product (1) for each rung;
        # pow(ratio, i) adds one pow (4) and the product with the position (1).
        of_steps = 3 * rung if profile.is_iterated else 2 * rung + np.where(rung > 0, 5, 0)
        if profile.frequency == "pow-ratio" and profile.math == "fast-sine":
            # Fast-math's pow is exp2(i·log2(ratio)), and that product is one more rounding.
            of_steps = of_steps + _OF_FAST_LOGARITHM * rung + of_exponent
        # A ladder that does not start at 1, or is uneven, needs a divisor for each pair.
        of_divisor = 3 if spec.exponents else 0
        count[on_it] = of_exponent + of_steps + of_divisor
    return count


def _theta_error(spec: RopeSpec) -> float:
    """Theta's own rounding, and what dynamic NTK's stretch adds to it."""
    error = 0 if float(np.float32(spec.theta)) == spec.theta else 1
    scaling, dim = spec.scaling, spec.rotary_dim
    if not isinstance(scaling, DynamicNTK) or not is_extended(spec) or dim == 2:
        return error
    ratio = scaling.factor * (spec.seq_len or 0) / scaling.original_max_position
    stretch = ratio - (scaling.factor - 1)
    # The ratio has four roundings and factor − 1 has two, and their subtraction (1) cancels.
    of_stretch = (4 * ratio + 2 * scaling.factor) / stretch + 1
    # The power multiplies that and its own exponent's rounding. Then come pow (4) and a product.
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
