"""What the templates show: a run's values in order, and the words and symbols for them."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from ropecheck.render import changes, ranking
from ropecheck.render.rows import key_of, rows_of
from ropecheck.render.summary import breach, culprit, figure, sentence, share
from ropecheck.results import CaseResult, CaseTrend, Change, Finding, Run, Standing, Status, Trend

# A longer list of changes starts folded, so that the table of cases stays within reach.
MAX_UNFOLDED = 10
# In the order in which a reader wants them.
SYMBOLS: dict[Status, str] = {
    "fail": "✗",
    "incomplete": "?",
    "error": "!",
    "xfail": "~",
    "skip": "○",
    "pass": "✓",
}
# A row's badge is its status, unless that would hide that it fails the gate or has a fault.
BADGES = {
    "fail": SYMBOLS["fail"],
    "error": SYMBOLS["error"],
    "worse": "▲",
    "fault": "△",
    "xfail": SYMBOLS["xfail"],
    "skip": SYMBOLS["skip"],
    "pass": SYMBOLS["pass"],
}
ABSENT = "·"


class Row(NamedTuple):
    """A case in the table.

    Attributes:
        anchor: unique in the page, even where two cases share an id.
        regression: how it is worse than its baseline, if it is.
    """

    case: CaseResult
    anchor: str
    history: CaseTrend | None
    regression: Change | None

    @property
    def badge(self) -> str:
        if self.regression is not None and not self.case.failed:
            return "worse"
        return "fault" if self.case.passes_with_fault else self.case.status

    @property
    def rank(self) -> int:
        return ranking.rank(self.case, self.regression is not None)


class Reading(NamedTuple):
    """A figure as it is shown, and as it is sorted: by -1 where nothing was measured."""

    text: str
    key: float


def rows(run: Run, trend: Trend | None) -> list[Row]:
    """The gravest first. A sweep's segments of one rank stay in the order of their positions."""
    histories = {(case.id, case.name): case for case in trend.cases} if trend else {}
    seen: Counter[str] = Counter()
    found = []
    for row in rows_of(run):
        case = row.case
        seen[case.id] += 1
        anchor = f"case-{case.id}" + (f"-{seen[case.id]}" if seen[case.id] > 1 else "")
        found.append(Row(case, anchor, histories.get(key_of(row.members[0])), row.regression))

    def place(row: Row) -> tuple[int, float]:
        in_own_order = run.command == "sweep" or row.badge == "pass"
        return row.rank, 0 if in_own_order else -ranking.size_of_error(row.case)

    return sorted(found, key=place)


def badge_counts(table: Sequence[Row]) -> dict[str, int]:
    counts = Counter(row.badge for row in table)
    return {badge: counts[badge] for badge in BADGES if counts[badge]}


def leading_findings(run: Run, table: Sequence[Row]) -> list[tuple[Finding, Row]]:
    return [
        (finding, next(row for row in table if row.case == case))
        for finding, case in ranking.leading_findings(run)
    ]


def strip(standings: Sequence[Standing | None]) -> str:
    """One symbol for each run."""
    return "".join(SYMBOLS[standing.status] if standing else ABSENT for standing in standings)


def reading(value: float | None, measured: bool) -> Reading:
    """A run file has None both for what has no bound and for what was not `measured`."""
    if value is not None:
        return Reading(figure(value), value)
    return Reading("∞", math.inf) if measured else Reading(figure(None), -1)


def columns(run: Run) -> list[str]:
    """The headings of the table's figures, which `readings` fills."""
    scores = ["Max ULP", "Pair ULP"] if run.contract.metric == "pair-ulp" else ["Max ULP"]
    return [*scores, "× budget", "Over limit"]


def readings(case: CaseResult, run: Run) -> list[Reading]:
    scores = [case.max_ulp, case.score] if run.contract.metric == "pair-ulp" else [case.max_ulp]
    used = case.port_distance.rounding if case.port_distance else None
    return [
        *(reading(score, case.measured) for score in scores),
        reading(None, case.port_distance is not None)
        if used is None
        else Reading(share(used), used),
        reading(case.over if case.measured else None, measured=False),
    ]


def remarks(row: Row, run: Run) -> list[str]:
    """What the figures in its row do not say about a case."""
    case, found = row.case, []
    if case.known_failure is not None:
        stale = ", but passes" if case.status == "pass" else ""
        found.append(f"known failure{stale}: {case.known_failure}")
    elif case.findings:
        found.append(sentence(case.findings[0], culprit(case, run)))
    elif case.passes_with_fault:
        found.append(breach(case, run.contract))
    elif case.reason:
        found.append(case.reason)
    if row.regression is not None and case.failed:
        found.append(f"{changes.KINDS[row.regression.kind].word} against the baseline")
    elif row.regression is not None:
        found.append(changes.sentence(row.regression, run.contract.unit))
    if case.measured and case.unchecked:
        found.append(f"{case.unchecked:,} of {case.elements:,} elements unchecked")
    return found
