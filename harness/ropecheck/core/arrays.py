"""The array types that ropecheck handles."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ropecheck.core.choices import DType as DType
from ropecheck.core.errors import InputError

Array = NDArray[Any]
Floats = NDArray[np.float64]
# int64, or float32 where a model's positions are fractional.
Positions = NDArray[Any]
# Every byte of an output buffer holds this before a port is called.
UNWRITTEN_BYTE = 0xFE


class FloatFormat(NamedTuple):
    """A binary format: its significant bits, and the exponents of its normal numbers."""

    precision: int
    min_exponent: int
    max_exponent: int

    @property
    def roundoff(self) -> float:
        """The largest relative error of one rounding."""
        return 2.0**-self.precision

    @property
    def smallest(self) -> float:
        return 2.0 ** (self.min_exponent - self.precision + 1)

    @property
    def smallest_normal(self) -> float:
        return 2.0**self.min_exponent

    @property
    def largest(self) -> float:
        return 2.0 ** (self.max_exponent + 1) * (1 - self.roundoff)


FORMATS: dict[str, FloatFormat] = {
    "float32": FloatFormat(24, -126, 127),
    "float16": FloatFormat(11, -14, 15),
    "bfloat16": FloatFormat(8, -126, 127),
}


def numpy_dtype(name: str) -> np.dtype[Any]:
    if name not in FORMATS:
        raise InputError(f"dtype must be one of {', '.join(FORMATS)}, got {name!r}")
    if name == "bfloat16":
        import ml_dtypes

        bfloat16: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
        return bfloat16
    return np.dtype(name)


def bits(array: Array) -> Array:
    """A view of `array` as unsigned integers, under which equal means bit for bit."""
    return array.view(f"u{array.itemsize}")


def same_bits(a: Array, b: Array) -> bool:
    if a.shape == b.shape and a.nbytes % 8 == 0 and a.flags.c_contiguous and b.flags.c_contiguous:
        return np.array_equal(a.reshape(-1).view(np.uint64), b.reshape(-1).view(np.uint64))
    return np.array_equal(bits(a), bits(b))


def unwritten_bits(array: Array) -> int:
    """What `bits(array)` holds in an element that a port never wrote."""
    return int.from_bytes(bytes([UNWRITTEN_BYTE]) * array.itemsize)
