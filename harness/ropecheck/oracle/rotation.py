"""The exact rotation, good to about 1e-13 of a pair's length at any position below 2^31."""

from decimal import Decimal
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from ropecheck.core.arrays import Array, Floats, Positions
from ropecheck.core.spec import RopeSpec
from ropecheck.oracle.frequencies import PRECISION, magnitude, precise_frequencies

Tables = tuple[Array, Array]


def pair_positions(spec: RopeSpec, positions: Positions) -> Positions:
    """The position that drives each pair: `[tokens, pairs]`, or `[tokens, 1]` without axes."""
    return positions[:, None] if spec.axes is None else positions[list(spec.axes)].T


def exact_tables(spec: RopeSpec, positions: Positions) -> tuple[Floats, Floats]:
    """m·cos and m·sin of every angle, each `[tokens, pairs]`, as a port is handed them.

    A backward kernel gets the forward rotation's, and a shift has no magnitude.

    A float64 angle near 2^31 is itself off by 2e-7, so the angle is carried as a sum: a head that
    is an exact product, and a small tail.
    """
    head, tail, scale = _split_frequencies(spec)
    steps = pair_positions(spec, positions).astype(np.float64) * spec.direction
    coarse, fine = steps * head, steps * tail
    angle = coarse + fine
    lost = (coarse - angle) + fine
    cos, sin = np.cos(angle), np.sin(angle)
    return (cos - lost * sin) * scale, (sin + lost * cos) * scale


def exact_rotation(
    spec: RopeSpec, x: Array, positions: Positions, tables: Tables | None = None
) -> Floats:
    """Turn `x`, `[tokens, heads, head_dim]` of any float type, into a new float64 array.

    This is the spec's operation with nothing fused. `tables` that a port was given count as exact.
    """
    cos, sin = (table[:, None, :] for table in tables or exact_tables(spec, positions))
    if spec.op == "backward":
        sin = -sin
    layout = spec.as_rotation()
    with np.errstate(invalid="ignore"):
        result = x.astype(np.float64)
        x0, x1 = (result[..., channels].copy() for channels in layout.channels())
        first, second = layout.channels(output=True)
        result[..., first], result[..., second] = turn(x0, x1, cos, sin)
    return result


def turn(x0: Floats, x1: Floats, cos: Array, sin: Array) -> tuple[Floats, Floats]:
    return x0 * cos - x1 * sin, x0 * sin + x1 * cos


@lru_cache(maxsize=256)
def _split_frequencies(spec: RopeSpec) -> tuple[NDArray[np.float64], NDArray[np.float64], float]:
    precise = precise_frequencies(spec)
    fraction, exponent = np.frexp([float(value) for value in precise])
    # 21 bits of frequency times 32 bits of position fit float64's 53.
    head = np.ldexp(np.round(np.ldexp(fraction, 21)), exponent - 21)
    tail = [
        float(PRECISION.subtract(value, Decimal(part)))
        for value, part in zip(precise, head.tolist(), strict=True)
    ]
    return head, np.array(tail), magnitude(spec)
