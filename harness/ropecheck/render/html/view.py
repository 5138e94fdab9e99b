"""What the templates show: a run's rows in order, and the words and symbols for them."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from ropecheck.render import changes, ranking
from ropecheck.render.rows import CaseKey, Row, key_of, rows_of
from ropecheck.render.summary import counts_ulp, culprit, figure, sentence, share
from ropecheck.render.text import SYMBOLS
from ropecheck.results import CaseResult, CaseTrend, Finding, Run, Standing, Status, Trend

# A longer list of changes starts folded, so that the table of cases stays within reach.
MAX_UNFOLDED = 10
STATUSES: tuple[Status, ...] = ("fail", "error", "xfail", "skip", "pass")
ABSENT = "·"


class TableRow(NamedTuple):
    """A row with its place in the page. `anchor` is unique, even where two cases share an id."""

    row: Row
    anchor: str
    history: CaseTrend | None

    @property
    def case(self) -> CaseResult:
        return self.row.case

    @property
    def change_kind(self) -> str:
        return self.row.change.kind if self.row.change else "unchanged"

    @property
    def layers(self) -> list[int]:
        return [case.layer for case in self.row.members if case.layer is not None]


class Reading(NamedTuple):
    """A figure as it is shown, and as it is sorted: by -1 where nothing was measured."""

    text: str
    key: float


def table_rows(run: Run, trend: Trend | None, prefix: str) -> list[TableRow]:
    """The worst first. A sweep's segments of one rank stay in the order of their positions."""
    histories = {key_of(case): case for case in trend.cases} if trend else {}
    rows = rows_of(run)
    seen: Counter[str] = Counter()
    anchors = {}
    for row in rows:
        case = row.case
        seen[case.id] += 1
        repeat = f"-{seen[case.id]}" if seen[case.id] > 1 else ""
        anchors[id(row)] = f"{prefix}case-{case.id}{repeat}"
    ordered = (
        sorted(rows, key=ranking.rank) if run.command == "sweep" else ranking.worst_first(rows)
    )
    return [
        TableRow(row, anchors[id(row)], histories.get(key_of(row.members[0]))) for row in ordered
    ]


def anchors_of(table: Sequence[TableRow]) -> dict[CaseKey, str]:
    """Where each case is shown, and each row of several layers."""
    return {key_of(case): each.anchor for each in table for case in (each.case, *each.row.members)}


def status_counts(run: Run) -> dict[Status, int]:
    """The counts of the headline."""
    counts = run.counts
    return {status: counts[status] for status in STATUSES if counts[status]}


def change_counts(table: Sequence[TableRow]) -> dict[str, int]:
    """The counts of the comparison with the baseline. Missing cases have no row to filter."""
    counts = Counter(each.change_kind for each in table for _ in each.row.members)
    return {kind: counts[kind] for kind in (*changes.CHANGE_LABELS, "unchanged") if counts[kind]}


def main_findings(run: Run, anchors: dict[CaseKey, str]) -> list[tuple[Finding, CaseResult, str]]:
    found = ranking.leading_findings(run)
    return [(finding, case, anchors[key_of(case)]) for finding, case in found]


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
    return [*("Max ULP", "Pair ULP")[: _ulp_columns(run)], "× budget", "Over limit"]


def readings(case: CaseResult, run: Run) -> list[Reading]:
    scores = (case.max_ulp, case.score)[: _ulp_columns(run)]
    used = case.port_distance.rounding if case.port_distance else None
    return [
        *(reading(score, case.measured) for score in scores),
        reading(None, case.port_distance is not None)
        if used is None
        else Reading(share(used), used),
        reading(case.over if case.measured else None, measured=False),
    ]


def _ulp_columns(run: Run) -> int:
    return counts_ulp(run) + (run.contract.metric == "pair-ulp")


def remarks(row: Row, run: Run) -> list[str]:
    """What the figures in its row do not say about a case."""
    case, found = row.case, []
    if case.known_failure is not None:
        stale = ", but passes" if case.status == "pass" else ""
        found.append(f"known failure{stale}: {case.known_failure}")
    elif finding := ranking.main_finding(case):
        found.append(sentence(finding, culprit(case, run)))
    elif case.reason:
        found.append(case.reason)
    if row.regression is not None and not case.failed:
        found.append(changes.sentence(row.regression, run.contract.unit))
    if case.measured and case.unchecked:
        found.append(f"{case.unchecked:,} of {case.elements:,} elements unchecked")
    return found
