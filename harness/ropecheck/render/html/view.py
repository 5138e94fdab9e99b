"""What the templates show: a run's values in order, and the words and symbols for them."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from ropecheck.render.summary import figure
from ropecheck.results import CaseResult, CaseTrend, Finding, Run, Standing, Status, Trend

MAX_HEADLINE_FINDINGS = 3
# A longer list of changes starts folded, so that the table of cases stays within reach.
MAX_UNFOLDED = 10
# In the order in which a reader wants them.
SYMBOLS: dict[Status, str] = {"fail": "✗", "error": "!", "xfail": "~", "skip": "○", "pass": "✓"}
ABSENT = "·"


class Row(NamedTuple):
    """A case in the table. `anchor` is unique in the page, even where two cases share an id."""

    case: CaseResult
    anchor: str
    history: CaseTrend | None


class Reading(NamedTuple):
    """A figure as it is shown, and as it is sorted: by -1 where nothing was measured."""

    text: str
    key: float


def severity(case: CaseResult) -> int:
    """Rises from a pass to a diagnosed fault."""
    rank = len(SYMBOLS) - list(SYMBOLS).index(case.status)
    return rank + 10 * case.failed * (1 + (case.verdict != "rounding") + 2 * bool(case.findings))


def rows(run: Run, trend: Trend | None) -> list[Row]:
    """The most severe first, but a sweep's segments stay in the order of their positions."""
    histories = {(case.id, case.name): case for case in trend.cases} if trend else {}
    seen: Counter[str] = Counter()
    found = []
    for case in run.cases:
        seen[case.id] += 1
        repeat = f"-{seen[case.id]}" if seen[case.id] > 1 else ""
        found.append(Row(case, f"case-{case.id}{repeat}", histories.get((case.id, case.name))))
    return found if run.command == "sweep" else sorted(found, key=lambda row: -severity(row.case))


def top_findings(table: Sequence[Row]) -> list[tuple[Finding, Row]]:
    """The first few distinct findings of failed cases, each with a case that shows it."""
    first: dict[Finding, Row] = {}
    for row in table:
        for finding in row.case.findings if row.case.failed else ():
            first.setdefault(finding, row)
    return list(first.items())[:MAX_HEADLINE_FINDINGS]


def worsened(trend: Trend) -> list[CaseTrend]:
    """The cases that got worse, earliest first."""
    cases = [case for case in trend.cases if case.first_worse is not None]
    return sorted(cases, key=lambda case: case.first_worse or 0)


def strip(standings: Sequence[Standing | None]) -> str:
    """One symbol for each run."""
    return "".join(SYMBOLS[standing.status] if standing else ABSENT for standing in standings)


def reading(value: float | None, measured: object) -> Reading:
    """A run file has None both for what has no bound and for what was not `measured`."""
    if value is not None:
        return Reading(figure(value), value)
    return Reading("∞", math.inf) if measured else Reading(figure(None), -1)


def columns(run: Run) -> list[str]:
    """The headings of the table's figures, which `readings` fills."""
    return [
        "Max ULP",
        *["Pair ULP"] * (run.contract.metric == "pair-ulp"),
        "× budget",
        "Over limit",
    ]


def readings(case: CaseResult, run: Run) -> list[Reading]:
    measured = case.histogram and case.status != "skip"
    distance = case.port_distance
    return [
        reading(case.max_ulp, measured),
        *[reading(case.score, measured)] * (run.contract.metric == "pair-ulp"),
        reading(distance.budget if distance else None, distance),
        reading(case.over if measured else None, False),
    ]


def remark(case: CaseResult) -> str:
    """What the figures in its row do not say about a case."""
    if case.known_failure is not None:
        stale = ", but passes" if case.status == "pass" else ""
        return f"known failure{stale}: {case.known_failure}"
    return case.findings[0].message if case.findings else case.reason or ""
