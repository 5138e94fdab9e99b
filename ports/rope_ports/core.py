"""The arithmetic that every interface of the port shares.

Each step is float32. pow, log, cos and sin are taken in float64 and rounded once, because numpy's
float32 versions change with the CPU.
"""

import numpy as np
from numpy.typing import ArrayLike

from ropecheck.core.arrays import Array

F32 = np.float32
TAU = F32(2 * np.pi)


def power(base: ArrayLike, exponent: ArrayLike) -> Array:
    return np.asarray(np.power(base, exponent, dtype=np.float64)).astype(F32)


def log(x: np.float32) -> np.float32:
    return F32(np.log(np.float64(x)))


def exponents(dim: int) -> Array:
    """2i / dim, `[dim / 2]`."""
    return np.arange(0, dim - 1, 2, dtype=F32) / F32(dim)


def periods(base: float | np.float32, dim: int) -> Array:
    """base^(2i / dim): the positions that pair i takes to turn by one radian."""
    return power(F32(base), exponents(dim))


def cos_sin(angles: Array, mscale: float | np.float32 = 1.0) -> tuple[Array, Array]:
    wide = angles.astype(np.float64)
    return np.cos(wide).astype(F32) * F32(mscale), np.sin(wide).astype(F32) * F32(mscale)


def turn(x0: Array, x1: Array, cos: Array, sin: Array) -> tuple[Array, Array]:
    with np.errstate(all="ignore"):
        return x0 * cos - x1 * sin, x0 * sin + x1 * cos
