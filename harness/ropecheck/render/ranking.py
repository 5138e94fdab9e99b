"""Which case a reader should see first."""

import math
from collections.abc import Iterable

from ropecheck.render.rows import rows_of
from ropecheck.results import CaseResult, Change, Finding, Run

MAX_LEADING_FINDINGS = 3
_GRAVEST_FIRST = (
    "fault",
    "no output",
    "rounding",
    "passes with a fault",
    "worse than its baseline",
    "xfail",
    "skip",
    "pass",
)


def regressions(run: Run) -> dict[tuple[str, str], Change]:
    """The changes that fail the gate, by the id and name of a case that the run has."""
    changes = run.comparison.changes if run.comparison else ()
    return {
        (change.id, change.name): change
        for change in changes
        if change.kind in ("newly-failing", "worse")
    }


def rank(case: CaseResult, regressed: bool = False) -> int:
    """0 for the gravest kind of outcome."""
    kind: str = case.status
    if case.gave_no_output:
        kind = "no output"
    elif case.failed:
        kind = "rounding" if case.verdict == "rounding" else "fault"
    elif case.passes_with_fault:
        kind = "passes with a fault"
    elif regressed:
        kind = "worse than its baseline"
    return _GRAVEST_FIRST.index(kind)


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


def gravest_first(cases: Iterable[CaseResult]) -> list[CaseResult]:
    return sorted(cases, key=lambda case: (rank(case), -size_of_error(case)))


def troubled(run: Run) -> list[CaseResult]:
    """The cases that fail or have a fault, to be told in full: diagnosed ones come first."""
    shown = (row.case for row in rows_of(run))
    cases = gravest_first(case for case in shown if case.failed or case.passes_with_fault)
    return sorted(cases, key=lambda case: (not case.failed, not case.findings))


def leading_findings(run: Run) -> list[tuple[Finding, CaseResult]]:
    """One of each id, with its gravest case. What is named comes before what is only described."""
    firsts: dict[str, tuple[Finding, CaseResult]] = {}
    for case in troubled(run):
        for finding in case.findings:
            firsts.setdefault(finding.id, (finding, case))
    in_order = sorted(firsts.values(), key=lambda first: first[0].id == "unexplained")
    return in_order[:MAX_LEADING_FINDINGS]
