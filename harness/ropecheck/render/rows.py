"""The rows of a report: one for each case, except that an audit's like layers share one.

Results, baselines and trends keep one entry for each layer. Layers are grouped here, for display.
"""

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Generic, NamedTuple, TypeVar

import msgspec

from ropecheck.core.layer_ranges import layers_text
from ropecheck.results import CaseResult, CaseTrend, Change, Run, Standing, largest_ulp
from ropecheck.results.changes import REGRESSIONS

Entry = TypeVar("Entry", CaseResult, Change, CaseTrend)
# Two cases can share an id, as when a sequence of calls repeats one. They then differ in name.
CaseKey = tuple[str, str]


class Group(NamedTuple, Generic[Entry]):
    """Entries that are shown as one, with the one that has the largest error first."""

    name: str
    members: tuple[Entry, ...]

    @property
    def worst(self) -> Entry:
        return self.members[0]


class Row(NamedTuple):
    """One row in a table of cases.

    Attributes:
        case: what the row shows. Of several layers, it has the worst one's figures and id, and the
            element counts of them all.
        members: the results that the row stands for, the worst first.
        change: how the worst one differs from the baseline, if it does.
    """

    case: CaseResult
    members: tuple[CaseResult, ...]
    change: Change | None

    @property
    def regression(self) -> Change | None:
        """The change, if it fails the gate."""
        return self.change if self.change and self.change.kind in REGRESSIONS else None


def key_of(entry: CaseResult | Change | CaseTrend) -> CaseKey:
    return entry.id, entry.name


def rows_of(run: Run) -> list[Row]:
    """In the order of the run."""
    changes = {key_of(each): each for each in run.comparison.changes} if run.comparison else {}

    def outcome(case: CaseResult) -> Hashable:
        change = changes.get(key_of(case))
        return _outcome(case), change and change.kind

    return [
        Row(_merged(group), group.members, changes.get(key_of(group.worst)))
        for group in _grouped(run.cases, run.cases, outcome, _error)
    ]


def group_cases(cases: Sequence[CaseResult]) -> list[Group[CaseResult]]:
    return _grouped(cases, cases, _outcome, _error)


def group_changes(changes: Iterable[Change], run: Run) -> list[Group[Change]]:
    def outcome(change: Change) -> Hashable:
        return change.kind, change.reason, _state(change.before), _state(change.after)

    return _grouped(changes, run.cases, outcome, lambda change: _size(change.after))


def group_trends(trends: Iterable[CaseTrend], run: Run) -> list[Group[CaseTrend]]:
    def outcome(trend: CaseTrend) -> Hashable:
        return trend.first_worse, trend.healed, trend.worse_again, *map(_state, trend.standings)

    return _grouped(trends, run.cases, outcome, lambda trend: _size(trend.standings[-1]))


def _grouped(
    entries: Iterable[Entry],
    cases: Iterable[CaseResult],
    outcome: Callable[[Entry], Hashable],
    error: Callable[[Entry], float],
) -> list[Group[Entry]]:
    """Join the layers of one series that have the same `outcome`. `cases` tell the layers."""
    layers = {key_of(case): case.layer for case in cases if case.layer is not None}
    series = {key_of(case): case.series for case in cases}
    alike: dict[Hashable, list[Entry]] = {}
    for index, entry in enumerate(entries):
        key = key_of(entry)
        alike.setdefault((series[key], outcome(entry)) if key in layers else index, []).append(
            entry
        )

    def name(members: Sequence[Entry]) -> str:
        if len(members) == 1:
            return members[0].name
        label = series[key_of(members[0])]
        text = layers_text(layers[key_of(member)] for member in members)
        return f"{label}: {text}" if label else text

    return [
        Group(name(members), tuple(sorted(members, key=error, reverse=True)))
        for members in alike.values()
    ]


def _outcome(case: CaseResult) -> Hashable:
    """The reason of a measured case quotes figures, which differ from layer to layer."""
    findings = tuple((finding.id, finding.message) for finding in case.findings)
    reason = None if case.measured else case.reason
    return case.status, case.verdict, findings, reason, case.known_failure, case.incomplete


def _state(standing: Standing | None) -> Hashable:
    return standing and (standing.status, standing.verdict)


def _error(case: CaseResult) -> float:
    return math.inf if case.score is None else case.score


def _size(standing: Standing | None) -> float:
    if standing is None:
        return 0
    return math.inf if standing.unbounded else standing.score or 0


def _merged(group: Group[CaseResult]) -> CaseResult:
    worst, members = group.worst, group.members
    if len(members) == 1:
        return worst
    description = worst.description
    if worst.measured:
        shown = f"the details are those of layer {worst.layer}, the worst"
        description = f"{description}; {shown}" if description else shown
    return msgspec.structs.replace(
        worst,
        name=group.name,
        description=description,
        elements=sum(case.elements for case in members),
        over=sum(case.over for case in members),
        unchecked=sum(case.unchecked for case in members),
        max_ulp=largest_ulp(members),
        histogram=tuple(map(sum, zip(*(case.histogram for case in members), strict=False))),
    )
