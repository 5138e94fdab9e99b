"""How many positions a cos/sin cache holds."""

import numpy as np

from ropecheck.cases.case import MAX_ELEMENTS
from ropecheck.cases.positions import context
from ropecheck.core.arrays import Positions
from ropecheck.core.errors import Unsupported
from ropecheck.core.spec import RopeSpec

# A whole context's cache that is larger than this is built only as far as a case needs it.
_WHOLE_CONTEXT_ELEMENTS = 1 << 25


def cache_rows(spec: RopeSpec, positions: Positions) -> int:
    """Raises `Unsupported` if no cache can be indexed by these positions."""
    if positions.dtype != np.int64:
        raise Unsupported("a cos/sin cache has no row for a fractional position")
    if positions.min() < 0:
        raise Unsupported(f"a cos/sin cache has no row for position {positions.min()}")
    highest, most = int(positions.max()), MAX_ELEMENTS // spec.rotary_dim
    if highest >= most:
        raise Unsupported(
            f"a cos/sin cache up to position {highest:,} would have "
            f"{(highest + 1) * spec.rotary_dim:,} elements; the limit is {MAX_ELEMENTS:,}"
        )
    if highest < context(spec) <= _WHOLE_CONTEXT_ELEMENTS // spec.rotary_dim:
        return context(spec)
    # A power of two, so that neighbouring cases share a cache.
    return min(1 << highest.bit_length(), most)
