"""ULP distances, counted in the arrays' own type by the C kernel.

The distance is the number of steps from one value to the other, across zero too. Zeros of either
sign are equal, and so are any two NaNs. A NaN or an infinity on one side only is `UNBOUNDED_ULP`.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ropecheck._native import lib
from ropecheck.core.abi import DTYPE_CODES
from ropecheck.core.arrays import Array
from ropecheck.core.errors import InputError
from ropecheck.reference.batched import BEST_ISA, pointer, usable_isa

UNBOUNDED_ULP = 2**32 - 1


class UlpSummary(NamedTuple):
    """`where` is the flat index of the first element at `max`. `over` is the count above limit."""

    max: int
    where: int
    over: int
    histogram: tuple[int, ...]


def _operands(a: Array, b: Array) -> tuple[int, Any, Any, int]:
    code = DTYPE_CODES.get(a.dtype.type.__name__) if a.dtype.isnative else None
    if code is None or a.dtype != b.dtype or a.shape != b.shape:
        raise InputError(
            f"cannot compare {a.dtype} {list(a.shape)} with {b.dtype} {list(b.shape)}: "
            f"they need one shape, and one dtype of {', '.join(DTYPE_CODES)}"
        )
    return code, pointer(a), pointer(b), a.size


def ulp_distance(a: Array, b: Array) -> NDArray[np.uint32]:
    distances = np.empty(a.shape, np.uint32)
    lib.rc_distances(*_operands(a, b), pointer(distances, "uint32_t"))
    return distances


def compare(a: Array, b: Array, limit: int = 4, *, isa: int | None = BEST_ISA) -> UlpSummary:
    """Summarise the distances in one pass. With `isa` None the plain loop does it."""
    if isa is None:
        found = lib.rc_compare(*_operands(a, b), limit)
    else:
        found = lib.rc_compare_fast(usable_isa(isa), *_operands(a, b), limit)
    return UlpSummary(found.max, found.where, found.over, tuple(found.histogram))
