"""Several runs side by side, and when each case first got worse."""

from collections.abc import Sequence
from datetime import UTC, datetime

from ropecheck.core.contract import Metric
from ropecheck.core.errors import InputError
from ropecheck.core.redaction import redacted
from ropecheck.options.gate import GateOptions, Growth
from ropecheck.results import CaseResult, CaseTrend, Origin, Report, Run, Trend
from ropecheck.results.changes import REGRESSIONS
from ropecheck.results.gate.baseline import Terms, require_comparable, require_usable, same_port
from ropecheck.results.gate.changes import (
    ChangeRules,
    change_between,
    partners,
    standing,
)
from ropecheck.results.migrations import WITHDRAWN_CASE_IDS


def trend_of(reports: Sequence[tuple[str, Report]], options: GateOptions) -> tuple[Run, Trend]:
    """Takes (file name, report) in any order. The latest run comes back, and gives the outcome."""
    for label, report in reports:
        if report.is_matrix:
            raise InputError(f"{label}: a matrix makes no trend; compare two with --baseline")
        require_usable(report, label)
    labelled = [(redacted(label), report.run) for label, report in reports]
    labelled.sort(key=lambda each: start_of(*each))
    notes = [
        f"{label} ended in an error, and is left out of the trend: {run.error}"
        for label, run in labelled[:-1]
        if run.error is not None
    ]
    labelled = [*(each for each in labelled[:-1] if each[1].error is None), labelled[-1]]
    runs = [run for _, run in labelled]
    last_label, last = labelled[-1]
    for label, run in labelled if last.error is None else ():
        notes += require_comparable(run, label, Terms.of(last), options.allow_mismatch)
        notes += _require_same_subject(run, label, last, last_label, options.allow_mismatch)
    histories = _histories(runs)
    trend = Trend(
        origins=tuple(_origin(label, run) for label, run in labelled),
        cases=tuple(_case_trend(history, runs, options.growth) for history in histories),
    )
    last = last.replace(notes=tuple(dict.fromkeys((*last.notes, *notes))))
    if options.allow_missing or last.error is not None:
        return last, trend
    return _with_open_failures(last, histories, [label for label, _ in labelled]), trend


def _origin(label: str, run: Run) -> Origin:
    started = start_of(label, run)
    return Origin(
        label=label, started=started, commit=run.commit, branch=run.branch, dirty=run.dirty
    )


def _with_open_failures(
    last: Run, histories: Sequence[dict[int, CaseResult]], labels: Sequence[str]
) -> Run:
    """A case that failed when it was last checked is in scope until a later run checks it."""
    cases, has_any = list(last.cases), False
    for history in histories:
        checked = [step for step, case in history.items() if case.status != "skip"]
        step = max(checked, default=None)
        if step is None or step == len(labels) - 1:
            continue
        failed = history[step]
        if not failed.failed or failed.id in WITHDRAWN_CASE_IDS:
            continue
        reason = (
            f"it failed in {labels[step]}, and no later run checked it; if it was removed on "
            "purpose, add --allow-missing"
        )
        skip = CaseResult(
            id=failed.id, name=failed.name, status="skip", verdict=None, max_ulp=None, reason=reason
        )
        cases = [*(case for case in cases if case is not history.get(len(labels) - 1)), skip]
        has_any = True
    return last.replace(cases=tuple(cases), complete=True) if has_any else last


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
        return ChangeRules.between(run, runs[-1]).metric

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
        strict = ChangeRules.between(runs[best], runs[step])
        change = change_between(history[best], history[step], strict._replace(growth=growth))
        if change and change.kind in REGRESSIONS:
            worse.append(step)
            continue
        change = change_between(history[best], history[step], strict)
        if change is None or change.kind == "better":
            best = step
    return worse
