"""Several runs side by side, and when each case first got worse."""

from collections.abc import Sequence

import msgspec

from ropecheck.contract import Metric
from ropecheck.gate.baseline import Terms, require_comparable
from ropecheck.gate.changes import (
    NO_GROWTH,
    REGRESSIONS,
    Growth,
    change_between,
    partners,
    standing,
)
from ropecheck.results import CaseResult, CaseTrend, Run, Trend


def trend_of(
    labelled: Sequence[tuple[str, Run]], *, growth: Growth = NO_GROWTH, allow_mismatch: bool = False
) -> tuple[Run, Trend]:
    """Takes (file name, run), oldest first. The last run comes back with a note on any mismatch."""
    last = labelled[-1][1]
    notes = [
        note
        for label, run in labelled
        for note in require_comparable(run, label, Terms.of(last), allow_mismatch)
    ]
    metrics = [
        run.contract.metric if run.contract.metric == last.contract.metric else None
        for _, run in labelled
    ]
    latest: list[CaseResult] = []
    histories: list[dict[int, CaseResult]] = []
    for step, (_, run) in enumerate(labelled):
        matched = partners(latest, run.cases)
        for index, case in enumerate(run.cases):
            if index in matched:
                latest[matched[index]] = histories[matched[index]][step] = case
            else:
                latest.append(case)
                histories.append({step: case})
    cases = tuple(
        CaseTrend(
            id=case.id,
            name=case.name,
            standings=tuple(
                standing(history[step], metric) if step in history else None
                for step, metric in enumerate(metrics)
            ),
            first_worse=_first_worse(history, metrics, growth),
        )
        for case, history in zip(latest, histories, strict=True)
    )
    noted = msgspec.structs.replace(last, notes=tuple(dict.fromkeys((*last.notes, *notes))))
    return noted, Trend(labels=tuple(label for label, _ in labelled), cases=cases)


def _first_worse(
    history: dict[int, CaseResult], metrics: Sequence[Metric | None], growth: Growth
) -> int | None:
    """Each run is held to the best before it, so that small steps cannot add up unseen."""
    best = min(history)
    for step in range(best + 1, len(metrics)):
        if step not in history:
            return step
        metric = metrics[step] and metrics[best]
        change = change_between(history[best], history[step], metric, growth)
        if change and change.kind in REGRESSIONS:
            return step
        change = change_between(history[best], history[step], metric)
        if change is None or change.kind == "better":
            best = step
    return None
