"""The type that values were computed in, which need not be the one that they were saved in."""

from collections.abc import Sequence

import numpy as np

from ropecheck.core.arrays import Array, numpy_dtype

# Wide values nearly always show it in their first few.
_TRIED_FIRST = 64


def fits(values: Array, dtype: str) -> bool:
    """Whether `dtype` holds every value exactly."""
    if values.dtype.name == dtype:
        return True
    with np.errstate(all="ignore"):
        return all(
            np.array_equal(part.astype(numpy_dtype(dtype)).astype(part.dtype), part, equal_nan=True)
            for part in (values.flat[:_TRIED_FIRST], values)
        )


def sixteen_bit_type(tensors: Sequence[Array]) -> str | None:
    """The 16-bit type that holds all their values, if there is one.

    A type that one of them was saved in comes first. Otherwise, values that fit both have only
    bfloat16's 8 bits, so they count as that.
    """
    saved = {tensor.dtype.name for tensor in tensors}
    for dtype in sorted(("bfloat16", "float16"), key=lambda name: name not in saved):
        if all(fits(tensor, dtype) for tensor in tensors):
            return dtype
    return None
