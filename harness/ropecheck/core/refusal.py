"""Finding where a port or an engine starts to refuse its input."""

from bisect import bisect_left
from collections.abc import Callable


def first_refused(candidates: range, is_refused: Callable[[int], bool]) -> int:
    """The first of `candidates` that is refused, by bisection.

    The last one is known to be refused, and is not tried again.
    """
    return candidates[bisect_left(candidates[:-1], True, key=is_refused)]
