"""What a correct evaluation can lose, angles aside.

docs/explanation/budget.md derives every constant.

Errors are counted in ε = 2⁻²⁴, the most that one float32 rounding loses, as in drift.py.
"""

import math
from typing import NamedTuple

from ropecheck.core.arrays import FORMATS
from ropecheck.core.profile import Profile
from ropecheck.core.scalings import LongRope, Yarn
from ropecheck.core.spec import RopeSpec
from ropecheck.oracle.drift import EPS
from ropecheck.oracle.frequencies import magnitude

# cos and sin to 4 ULP, a product and a sum. They act on |x0·c| + |x1·s| <= m·|pair|.
_OF_ROTATION = 8 + 1 + 1
# A fast cos and sin are each off by up to 2⁻²¹, which acts on |x0| + |x1| <= √2·|pair|. Taking
# what is left of a turn back to radians loses 2 more of up to 2π.
_OF_FAST_SINE = 8 * math.sqrt(2) + 2 * math.tau
# WGSL lets cos and sin each be off by 2⁻¹¹, and Metal's fast math by 2⁻¹³.
_COARSE_SINE = 2.0**-11


class Rounding(NamedTuple):
    """An element may be off by `length`·m·|pair| + `value`·|exact| + `floor`, angles aside."""

    length: float
    value: float
    floor: float


class Narrowing(NamedTuple):
    """A loss as a `share` of the value, and `outright` among the subnormals."""

    share: float
    outright: float


def rounding_budget(spec: RopeSpec, dtype: str, profile: Profile) -> Rounding:
    """The loss in cos, sin, the magnitude, the two products and their sum."""
    m, single, data = magnitude(spec), FORMATS["float32"], FORMATS[dtype]
    # A shift may use the forward tables, and divide their magnitude out again.
    count = _OF_ROTATION + _magnitude_error(spec) * (2 if spec.op == "shift" else 1)
    if profile.math == "fast-sine":
        count += _OF_FAST_SINE
    length = count * EPS + sine_error(profile)
    floor = 2 * max(m, 1) * single.smallest
    if profile.flush != "off":
        # Two inputs (√2·m together), two products and the result can each vanish.
        floor = (1.5 * m + 3) * data.smallest_normal
    if dtype == "float32":
        return Rounding(length, 0.0, floor)

    roundoff, lost = narrowing(dtype, profile)
    of_subnormals = 3 * lost
    if profile.narrow != "result":
        # A table entry can be subnormal in the narrow type, where its error is absolute.
        of_table = 2 * lost if profile.flush == "off" else 1.5 * data.smallest_normal
        length += _narrow_roundings(spec, profile) * roundoff + of_table / m
    if _scales_input(spec, profile):
        # The scaled input is stored too, so both of its members can be subnormal, or vanish.
        of_subnormals += 1.5 * (lost if profile.flush == "off" else data.smallest_normal)
    # Later roundings act on values that earlier ones have already moved.
    compound = 1 + 3 * roundoff
    return Rounding(length * compound, roundoff, floor + of_subnormals)


def sine_error(profile: Profile) -> float:
    """What a coarse sine adds, as a share of the pair's length. It acts on |x0| + |x1|."""
    return math.sqrt(2) * _COARSE_SINE if profile.sine == "coarse" else 0


def narrowing(dtype: str, profile: Profile) -> Narrowing:
    """The most that storing a float32 result in `dtype` loses."""
    data = FORMATS[dtype]
    if dtype == "float32":
        return Narrowing(0.0, data.smallest / 2)  # its own rounding is counted where it is made
    if profile.store == "truncate":
        return Narrowing(2 * data.roundoff, data.smallest)
    return Narrowing(data.roundoff, data.smallest / 2)


def _scales_input(spec: RopeSpec, profile: Profile) -> bool:
    return profile.narrow == "mscale" and magnitude(spec) != 1


def _narrow_roundings(spec: RopeSpec, profile: Profile) -> int:
    """How often a term is rounded to the data's type on its way to the sum."""
    count = 1 if profile.narrow == "tables" else 2
    if _scales_input(spec, profile):
        count += 2  # the magnitude, and its product with the input
    if spec.op == "shift" and magnitude(spec.replace(op="forward")) != 1:
        count += 1  # the tables again, once the magnitude is divided out
    return count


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
