"""The four outcomes, and the one rule by which every command, assertion and test ends."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from ropecheck.results.run import Run

Outcome = Literal["PASS", "FAIL", "INCOMPLETE", "ERROR"]
# Why a run does not pass.
Shortfall = Literal[
    "error", "reference-in-doubt", "failed", "regressed", "nothing-checked", "incomplete"
]

EXIT_STATUS: dict[Outcome, int] = {"PASS": 0, "FAIL": 1, "INCOMPLETE": 2, "ERROR": 2}
_GRAVEST_FIRST: tuple[Outcome, ...] = ("FAIL", "ERROR", "INCOMPLETE", "PASS")
_OUTCOMES: dict[Shortfall | None, Outcome] = {
    "error": "ERROR",
    "reference-in-doubt": "ERROR",
    "failed": "FAIL",
    "regressed": "FAIL",
    "nothing-checked": "INCOMPLETE",
    "incomplete": "INCOMPLETE",
    None: "PASS",
}


def shortfall_of(run: "Run") -> Shortfall | None:
    """The first reason why `run` does not pass."""
    if run.error is not None:
        return "error"
    # Failures against a reference that is in doubt say nothing about the port.
    if any(case.status == "error" and case.verdict is None for case in run.cases):
        return "reference-in-doubt"
    if any(case.failed for case in run.cases):
        return "failed"
    if run.comparison is not None and not run.comparison.passed:
        return "regressed"
    if not any(case.measured for case in run.cases):
        return "nothing-checked"
    if run.complete and any(case.incomplete for case in run.cases):
        return "incomplete"
    return None


def outcome_of(runs: Iterable["Run"]) -> Outcome:
    """The outcome of one run, or of the runs of a matrix."""
    return overall(_OUTCOMES[run.shortfall] for run in runs if not is_left_out(run))


def is_left_out(run: "Run") -> bool:
    """Whether it checked nothing, and nothing had to be checked. Other runs may then still pass."""
    return run.shortfall == "nothing-checked" and all(
        case.status == "skip" and not (run.complete and case.incomplete) for case in run.cases
    )


def overall(outcomes: Iterable[Outcome]) -> Outcome:
    """The outcome of a whole, from those of its parts. A whole with no parts checked nothing.

    A failure comes first, because it stays true whatever else could not be checked.
    """
    return min(outcomes, key=_GRAVEST_FIRST.index, default="INCOMPLETE")
