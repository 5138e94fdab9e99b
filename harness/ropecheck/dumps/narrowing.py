"""The type that values were computed in, which need not be the one that they were saved in."""

from collections.abc import Sequence

import numpy as np

from ropecheck.core.arrays import Array, numpy_dtype


def fits(values: Array, dtype: str) -> bool:
    """Whether `dtype` holds every value exactly."""
    if values.dtype.name == dtype:
        return True
    with np.errstate(all="ignore"):
        held = values.astype(numpy_dtype(dtype)).astype(values.dtype)
        return bool(((held == values) | (values != values)).all())


def narrowed(tensors: Sequence[Array]) -> tuple[list[Array], str | None]:
    """Wide tensors in the 16-bit type that holds all their values, and its name, if there is one.

    Values that fit both have only bfloat16's 8 bits, so they count as that.
    """
    stored = {tensor.dtype.name for tensor in tensors}
    if len(stored) > 1 or not stored <= {"bfloat16", "float16"}:
        for dtype in sorted(("bfloat16", "float16"), key=lambda name: name not in stored):
            if all(fits(tensor, dtype) for tensor in tensors):
                return [tensor.astype(numpy_dtype(dtype)) for tensor in tensors], dtype
    return list(tensors), None
