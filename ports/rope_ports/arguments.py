"""The argument checks that the named interfaces share."""

import numpy as np

from ropecheck.core.arrays import Array
from ropecheck.core.spec import MAX_HEAD_DIM
from ropecheck.interface_errors import BadBase, BadRotaryDim


def require_float32(*arrays: Array, in_place: bool = False) -> None:
    for array in arrays:
        if in_place and not array.flags.carray:
            raise TypeError("an array that is changed in place must be contiguous and writable")
        if array.dtype != np.float32:
            raise TypeError(f"expected a float32 array, got {array.dtype}")


def require_width(rotary_dim: int, head_dim: int = MAX_HEAD_DIM) -> None:
    if rotary_dim % 2 or not 0 < rotary_dim <= min(head_dim, MAX_HEAD_DIM):
        raise BadRotaryDim(rotary_dim)


def require_base(base: float) -> None:
    with np.errstate(over="ignore"):
        if not 1 < np.float32(base) < np.inf:
            raise BadBase(base)
