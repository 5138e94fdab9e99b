"""What an outcome means and what to do next, as paragraphs of plain text."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from ropecheck.render.rows import group_cases, group_changes
from ropecheck.render.summary import (
    call_failure,
    capitalised,
    counted,
    fails_only_by_rounding,
    first_few,
    gaps,
    words,
)
from ropecheck.results import CaseResult, Change, Run

_MAX_SKIP_REASONS = 5


class Remark(NamedTuple):
    """What a reader should know beside the outcome. The label keeps it from reading as the fix."""

    label: str
    text: str

    def __str__(self) -> str:
        return f"{self.label}: {self.text}"


class NextStep(NamedTuple):
    """Flags to add to the command, after the reason for them."""

    text: str
    flags: str


def answer(run: Run) -> str:
    """The outcome in one sentence, with no figures."""
    actor = words(run).actor
    if run.outcome == "ERROR":
        return "The check could not be finished."
    if run.outcome == "INCOMPLETE":
        return "Nothing failed, but not everything was checked."
    if run.outcome == "PASS":
        if run.counts["xfail"]:
            return "Nothing failed, apart from the known failures."
        if any(case.incomplete for case in run.cases):
            return "Everything that was checked holds, and --no-complete accepts the skips."
        return "Everything in scope was checked, and holds."
    failed = [case for case in run.cases if case.failed]
    if not failed:
        return f"{capitalised(actor)} does worse than in the baseline."
    if fails_only_by_rounding(run):
        return f"{capitalised(actor)} has no fault, but rounds differently from the reference."
    faults = [case for case in failed if case.verdict == "fault" and case.blame != "reference"]
    return f"{capitalised(actor) if faults else 'The reference'} has a fault."


def remarks(run: Run) -> list[Remark]:
    mended = [case for case in run.cases if case.known_failure and case.status == "pass"]
    stale = [
        f"{group.name} is listed as a known failure ({group.worst.known_failure}) but now passes: "
        "remove it from the list."
        for group in group_cases(mended)
    ]
    return [
        *(Remark("Warning about the model", text) for text in run.warnings),
        *(Remark("Declared convention", text) for text in run.conventions),
        *(Remark("Note", text) for text in (*run.notes, *_wrong_reference(run), *stale)),
    ]


def _wrong_reference(run: Run) -> Iterator[str]:
    """A contract that compares the port with the exact result never blames the reference."""
    wrong = [
        case
        for case in run.cases
        if case.blame != "reference"
        and (distance := case.reference_distance)
        and (distance.rounding is None or distance.rounding > 1)
    ]
    if wrong and run.contract.metric in ("budget", "rounding"):
        yield (
            "The reference itself is further from the exact result than rounding explains, in "
            f"{_listed(wrong, run)}. This contract does not use it, but the figures in ULP do."
        )


def conclusions(run: Run) -> list[str]:
    """What went wrong, and what was not checked. The findings and next steps follow these."""
    if run.error is not None:
        return []
    return [
        *_first_position(run),
        *_failed_calls(run),
        *_verdicts(run),
        *_regressions(run),
        *_not_checked(run),
    ]


def next_steps(run: Run) -> list[NextStep]:
    steps = [NextStep(run.advice.explanation, run.advice.flags)] if run.advice else []
    if flags := scope_flags(run):
        text = (
            f"If {words(run).actor} is not meant to handle what was skipped, say so by adding the "
            "flags below, which narrow the check. (--no-complete would accept any skip.)"
        )
        steps.append(NextStep(text, flags))
    return steps


def scope_flags(run: Run) -> str:
    """The flags that would take the run's unwanted skips out of its scope."""
    skipped = gaps(run)
    flags = dict.fromkeys(case.scope_flags for case in skipped if case.scope_flags)
    if not flags and run.command == "sweep":
        first = _nearest_to_zero(case.first_unchecked_position for case in skipped)
        if first and isinstance(first, int):
            return f"--max-position {abs(first)}"
    # One case may need two flags, and another only one of them.
    return " ".join(dict.fromkeys(flag for each in flags for flag in re.split(" (?=--)", each)))


def _first_position(run: Run) -> Iterator[str]:
    """Where a sweep first goes wrong. Faults count before differences in rounding."""
    failed = [case for case in run.cases if case.failed] if run.command == "sweep" else []
    failing = _first_by_series((case.series, case.first_failing_position) for case in failed)
    faulty = _first_by_series((case.series, case.first_fault_position) for case in failed)
    if faulty and faulty != failing:
        yield f"The first position that rounding cannot explain is {faulty}."
    elif failing:
        yield f"The first failing position is {failing}."


def _first_by_series(positions: Iterable[tuple[str | None, float | None]]) -> str:
    """Such as "4096", or where layer types differ, "512 in sliding, and 4096 in full"."""
    known = [(series, position) for series, position in positions if position is not None]
    firsts: dict[str | None, float] = {}
    for series, position in sorted(known, key=lambda pair: abs(pair[1])):
        firsts.setdefault(series, position)
    if len(set(firsts.values())) == 1:
        return str(next(iter(firsts.values())))
    return ", and ".join(
        f"{position} in {series or 'the main sweep'}" for series, position in firsts.items()
    )


def _nearest_to_zero(positions: Iterable[float | None]) -> float | None:
    """A sweep of shifts also goes backwards."""
    return min((each for each in positions if each is not None), key=abs, default=None)


def _failed_calls(run: Run) -> Iterator[str]:
    """For each way in which a call gave nothing to measure: how often, and one example."""
    actor, noun = words(run).actor, words(run).noun
    groups: dict[str, list[CaseResult]] = {}
    for case in run.cases:
        if case.gave_no_output:
            what = f"{actor} {call_failure(case)}" if case.verdict else "the reference failed"
            groups.setdefault(what, []).append(case)
    for what, cases in groups.items():
        first = next((case for case in cases if case.findings), cases[0])
        example = f" In {first.name}: {first.reason}" if first.reason else ""
        yield f"{capitalised(what)} in {counted(len(cases), noun)}.{example}"


def _verdicts(run: Run) -> Iterator[str]:
    failed = [case for case in run.cases if case.failed and not case.gave_no_output]
    actor = words(run).actor
    faults = [case for case in failed if case.verdict == "fault"]
    of_reference = sum(case.blame == "reference" for case in faults)
    rounding = sum(case.verdict == "rounding" for case in failed)
    if of_port := len(faults) - of_reference:
        which = f"{of_port:,} of the failures"
        if of_port == sum(case.failed for case in run.cases):
            which = "the failure" if of_port == 1 else "the failures"
        yield f"Rounding cannot explain {which}: there is a fault."
    if of_reference:
        yield (
            f"In {of_reference:,} of the failures the fault is the reference's: {actor} is as "
            f"close to the exact result as rounding allows, and {run.reference} is not."
        )
    if fails_only_by_rounding(run):
        yield (
            f"No fault was found: {actor} is as close to the exact result as rounding allows. It "
            f"fails {run.contract} only because it rounds differently from the reference."
        )
    elif rounding:
        yield f"The other {rounding:,} {'differs' if rounding == 1 else 'differ'} only by rounding."


def _regressions(run: Run) -> Iterator[str]:
    """Said only where no failure explains the outcome."""
    comparison = run.comparison
    if comparison is None or comparison.passed or any(case.failed for case in run.cases):
        return
    baseline = comparison.baseline
    if worse := [each for each in comparison.changes if each.kind in ("newly-failing", "worse")]:
        yield f"{run.contract} holds, but {baseline} was better in {_listed_changes(worse, run)}."
    if missing := [each for each in comparison.changes if each.kind == "missing"]:
        yield f"This run lacks {_listed_changes(missing, run)} that {baseline} has."


def _not_checked(run: Run) -> Iterator[str]:
    by_reason: dict[str, list[CaseResult]] = {}
    for case in gaps(run):
        by_reason.setdefault(case.reason or "no reason was given", []).append(case)
    for reason, cases in list(by_reason.items())[:_MAX_SKIP_REASONS]:
        yield f"Not checked: {_listed(cases, run)}: {reason.rstrip('.')}."
    if others := [case for cases in list(by_reason.values())[_MAX_SKIP_REASONS:] for case in cases]:
        yield f"Not checked, for other reasons: {_listed(others, run)}."
    if run.outcome != "INCOMPLETE":
        return
    if run.shortfall == "incomplete":
        if not scope_flags(run):
            yield "To accept these skips, add --no-complete."
    elif run.counts["xfail"]:
        yield (
            f"No {words(run).noun} gave an output to measure. Known failures do not make that a "
            "pass."
        )
    elif not by_reason:
        yield f"No {words(run).noun} is in scope, so nothing was checked."


def _listed(cases: Sequence[CaseResult], run: Run) -> str:
    """Such as "5 cases (a, b, c and 2 more)"."""
    names = [group.name for group in group_cases(cases)]
    return f"{counted(len(cases), words(run).noun)} ({first_few(names)})"


def _listed_changes(changes: Sequence[Change], run: Run) -> str:
    names = [group.name for group in group_changes(changes, run)]
    return f"{counted(len(changes), words(run).noun)} ({first_few(names)})"
