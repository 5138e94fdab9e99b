"""Which case and which finding a reader should see first."""

import math
from collections.abc import Iterable

from ropecheck.diagnose.findings import kind_of
from ropecheck.render.findings import by_effect
from ropecheck.render.rows import Row, rows_of
from ropecheck.results import CaseResult, Finding, Run

MAX_LEADING_FINDINGS = 3
_WORST_FIRST = ("fault", "no output", "rounding", "regression", "xfail", "skip", "pass")


def rank(row: Row) -> int:
    """0 for the most serious kind of result."""
    case = row.case
    kind: str = case.status
    if case.gave_no_output:
        kind = "no output"
    elif case.failed:
        kind = "rounding" if case.verdict == "rounding" else "fault"
    elif row.regression:
        kind = "regression"
    return _WORST_FIRST.index(kind)


def size_of_error(case: CaseResult) -> float:
    """How far the port is from the exact result where it has a fault, and else its score.

    A score in ULP is about the same for every large error, so it cannot tell faults apart.
    """
    if not case.measured:
        return 0
    size = case.score
    if size is not None and case.verdict == "fault" and case.port_distance:
        size = case.port_distance.rounding
    return math.inf if size is None else size


def worst_first(rows: Iterable[Row]) -> list[Row]:
    """Failures by their effect on attention, then by their error. Other rows keep their order."""

    def place(row: Row) -> tuple[float, ...]:
        case = row.case
        if not case.failed:
            return (rank(row),)
        effect = max((finding.size_of_effect for finding in case.findings), default=-math.inf)
        return rank(row), -effect, -size_of_error(case)

    return sorted(rows, key=place)


def failures(run: Run) -> list[CaseResult]:
    """The failing rows, the worst first."""
    return [row.case for row in worst_first(rows_of(run)) if row.case.failed]


def leading_findings(run: Run) -> list[tuple[Finding, CaseResult]]:
    """One finding of each id, with the case where it is worst. The largest effect comes first.

    Among equals, a named cause comes before a mere description.
    """
    found = [(finding, case) for case in failures(run) for finding in case.findings]
    found.sort(key=lambda pair: (-pair[0].size_of_effect, not kind_of(pair[0]).names_cause))
    firsts: dict[str, tuple[Finding, CaseResult]] = {}
    for finding, case in found:
        firsts.setdefault(finding.id, (finding, case))
    return list(firsts.values())[:MAX_LEADING_FINDINGS]


def main_finding(case: CaseResult) -> Finding | None:
    return next(iter(by_effect(case.findings)), None)
