"""The formats of 8 bits or fewer that engines store keys in, and how coarse each of them is."""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from ropecheck.core.arrays import Array, Floats

# ggml gives each run of this many values a float16 scale.
BLOCK = 32


class Codes(NamedTuple):
    """The sizes that a format can store, before any scale.

    Attributes:
        sizes: in rising order, from 0.
        is_float: whether their spacing grows with their size.
    """

    sizes: Floats
    is_float: bool

    @property
    def largest(self) -> float:
        return float(self.sizes[-1])

    @property
    def edges(self) -> Floats:
        """Values from `edges[i]` to `edges[i + 1]` round to `sizes[i]`."""
        sizes = self.sizes
        padded = np.concatenate(([-sizes[1]], sizes, [2 * sizes[-1] - sizes[-2]]))
        return np.asarray((padded[:-1] + padded[1:]) / 2)


class Storage(NamedTuple):
    """How a key cache is quantised.

    Attributes:
        format: one of `FLOAT8`, `BLOCK_STEPS`, or `int8`.
        hadamard: the size of the Hadamard matrix that keys are multiplied by first, or 0.
    """

    format: str
    hadamard: int = 0


# Each one's name in ml_dtypes.
FLOAT8 = {"e4m3": "float8_e4m3fn", "e4m3fnuz": "float8_e4m3fnuz", "e5m2": "float8_e5m2"}
_LARGEST_INTEGER = {"int8": 127, "q8_0": 127, "q4_0": 8}
# The widest step between two codes in ggml's formats, as a share of a block's largest value.
BLOCK_STEPS = {
    "q8_0": 1 / 127,
    "q5_0": 1 / 16,
    "q5_1": 2 / 31,
    "q4_0": 1 / 8,
    "q4_1": 2 / 15,
    "iq4_nl": 24 / 127,
}


@cache
def codes_of(stored_format: str) -> Codes:
    """`stored_format` is one that `--stored-as` takes."""
    if stored_format not in FLOAT8:
        return Codes(np.arange(_LARGEST_INTEGER[stored_format] + 1.0), is_float=False)
    import ml_dtypes

    dtype = getattr(ml_dtypes, FLOAT8[stored_format])
    values = np.arange(128, dtype=np.uint8).view(dtype).astype(np.float32).astype(np.float64)
    return Codes(values[np.isfinite(values)], is_float=True)


def block_peaks(sizes: Array, block: int = BLOCK) -> Array:
    """For each of `[tokens, heads, head_dim]`, the largest in its block. Blocks may span heads."""
    rows = sizes.reshape(len(sizes), -1)
    peaks = np.maximum.reduceat(rows, np.arange(0, rows.shape[1], block), axis=1)
    return np.repeat(peaks, block, axis=1)[:, : rows.shape[1]].reshape(sizes.shape)


def undo_hadamard(keys: Array, size: int) -> Array:
    """Each run of `size` channels times the orthonormal Hadamard matrix, its own inverse."""
    if not size:
        return keys
    matrix: Array = np.ones((1, 1))
    while len(matrix) < size:
        matrix = np.kron([[1, 1], [1, -1]], matrix)
    with np.errstate(invalid="ignore"):
        mixed = keys.reshape(-1, size).astype(np.float64) @ (matrix / math.sqrt(size))
    return mixed.reshape(keys.shape).astype(np.float32)
