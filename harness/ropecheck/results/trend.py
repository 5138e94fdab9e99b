"""Several runs side by side, and when each case first got worse."""

from collections.abc import Sequence
from datetime import UTC, datetime

import msgspec

from ropecheck.core.contract import Metric
from ropecheck.core.errors import InputError
from ropecheck.results import CaseResult, CaseTrend, Origin, Run, Trend
from ropecheck.results.gate.baseline import Terms, require_comparable, same_port
from ropecheck.results.gate.changes import (
    NO_GROWTH,
    REGRESSIONS,
    Growth,
    Yardstick,
    change_between,
    partners,
    standing,
)


def trend_of(
    labelled: Sequence[tuple[str, Run]], *, growth: Growth = NO_GROWTH, allow_mismatch: bool = False
) -> tuple[Run, Trend]:
    """Takes (file name, run) in any order. The latest comes back with a note on any mismatch."""
    labelled = sorted(labelled, key=lambda each: start_of(*each))
    runs = [run for _, run in labelled]
    last_label, last = labelled[-1]
    notes = []
    for label, run in labelled:
        notes += require_comparable(run, label, Terms.of(last), allow_mismatch)
        notes += _require_same_subject(run, label, last, last_label, allow_mismatch)
    origins = tuple(
        Origin(label=label, started=start_of(label, run), commit=run.commit, branch=run.branch)
        for label, run in labelled
    )
    cases = tuple(_case_trend(history, runs, growth) for history in _histories(runs))
    noted = msgspec.structs.replace(last, notes=tuple(dict.fromkeys((*last.notes, *notes))))
    return noted, Trend(origins=origins, cases=cases)


def start_of(label: str, run: Run) -> datetime:
    """In UTC, which a time with no zone is taken to be."""
    try:
        started = datetime.fromisoformat(run.started)
        return started.astimezone(UTC) if started.tzinfo else started.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        raise InputError(f"{label}: started is {run.started!r}, not an ISO 8601 time") from None


def _require_same_subject(
    run: Run, label: str, last: Run, last_label: str, allow_mismatch: bool
) -> list[str]:
    """Only the last run gives the verdict, so a run of something else would go unheard."""
    if not same_port(run.port, last.port):
        difference = f"was made with the port {run.port}, and {last_label} with {last.port}"
    elif run.cases and last.cases and not partners(run.cases, last.cases):
        difference = f"has no case in common with {last_label}"
    else:
        return []
    if not allow_mismatch:
        raise InputError(
            f"{label} {difference}, so they make no trend; report each alone, or line them up "
            "anyway with --allow-mismatch"
        )
    failure = "" if run.passed else " It did not pass, and the verdict here is not about it."
    return [f"{label} {difference}.{failure}"]


def _histories(runs: Sequence[Run]) -> list[dict[int, CaseResult]]:
    """For each case, its result by the index of each run that has it."""
    latest: list[CaseResult] = []
    histories: list[dict[int, CaseResult]] = []
    for step, run in enumerate(runs):
        matched = partners(latest, run.cases)
        for index, case in enumerate(run.cases):
            if index in matched:
                latest[matched[index]] = histories[matched[index]][step] = case
            else:
                latest.append(case)
                histories.append({step: case})
    return histories


def _case_trend(history: dict[int, CaseResult], runs: Sequence[Run], growth: Growth) -> CaseTrend:
    def metric_of(run: Run) -> Metric | None:
        return Yardstick.between(run, runs[-1]).metric

    worse = _worse_steps(history, runs, growth)
    healed = worse_again = None
    if worse:
        last_good = max(step for step in history if step not in worse)
        if last_good == len(runs) - 1:
            healed = worse[-1] + 1
        elif last_good > worse[0]:
            worse_again = last_good + 1
    latest = history[max(history)]
    return CaseTrend(
        id=latest.id,
        name=latest.name,
        standings=tuple(
            standing(history[step], metric_of(run)) if step in history else None
            for step, run in enumerate(runs)
        ),
        first_worse=min(worse, default=None),
        healed=healed,
        worse_again=worse_again,
    )


def _worse_steps(history: dict[int, CaseResult], runs: Sequence[Run], growth: Growth) -> list[int]:
    """Each run is held to the best before it, so that small steps cannot add up unseen."""
    best, worse = min(history), []
    for step in range(best + 1, len(runs)):
        if step not in history:
            worse.append(step)
            continue
        strict = Yardstick.between(runs[best], runs[step])
        change = change_between(history[best], history[step], strict._replace(growth=growth))
        if change and change.kind in REGRESSIONS:
            worse.append(step)
            continue
        change = change_between(history[best], history[step], strict)
        if change is None or change.kind == "better":
            best = step
    return worse
