"""The four outcomes, and the one rule by which every command, assertion and test ends."""

from collections.abc import Iterable
from typing import Literal

Outcome = Literal["PASS", "FAIL", "INCOMPLETE", "ERROR"]

EXIT_STATUS: dict[Outcome, int] = {"PASS": 0, "FAIL": 1, "INCOMPLETE": 2, "ERROR": 2}
_GRAVEST_FIRST: tuple[Outcome, ...] = ("FAIL", "ERROR", "INCOMPLETE", "PASS")


def overall(outcomes: Iterable[Outcome]) -> Outcome:
    """The outcome of a whole, from those of its parts. A whole with no parts checked nothing.

    A failure comes first, because it stays true whatever else could not be checked.
    """
    return min(outcomes, key=_GRAVEST_FIRST.index, default="INCOMPLETE")
