"""`Probe`: a way to get further observations from the code under test."""

from collections.abc import Callable
from typing import NamedTuple

from ropecheck.cases.case import Case
from ropecheck.cases.observation import Observation


class Probe(NamedTuple):
    """Calls that a diagnosis may make.

    Attributes:
        call: takes a case, and whether to make the call in every way. A call that fails gives an
            observation with a `failure`; one that is declined raises `Unsupported`.
        restart: makes the code forget all earlier calls. It returns False if it cannot.
        fixed_heads: the code takes only the head counts of its cases.
        max_tokens: the most tokens that one call may have.
        takes_frequencies: the code is given `inv_freq`, and computes none of its own.
        max_position: a call with a position outside 0 to this − 1 raises `Unsupported`.
        text_only: so does a call whose position axes differ.
    """

    call: Callable[[Case, bool], Observation]
    restart: Callable[[], bool]
    fixed_heads: bool = False
    max_tokens: int | None = None
    takes_frequencies: bool = False
    max_position: int | None = None
    text_only: bool = False
