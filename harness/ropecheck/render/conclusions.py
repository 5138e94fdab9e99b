"""What a verdict means and what to do next, as paragraphs of plain text."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ropecheck.render.ranking import gravest_first, leading_findings, regressions
from ropecheck.render.summary import capitalised, counted, culprit, mishap, sentence, words
from ropecheck.results import CaseResult, Change, Run

_NAMED_CASES = 3


class Remark(NamedTuple):
    """What a reader should know beside the verdict. The label keeps it from reading as the fix."""

    label: str
    text: str

    def __str__(self) -> str:
        return f"{self.label}: {self.text}"


def remarks(run: Run) -> list[Remark]:
    stale = [
        f"{case.name} is listed as a known failure ({case.known_failure}) but now passes: "
        "remove it from the list."
        for case in run.cases
        if case.known_failure is not None and case.status == "pass"
    ]
    return [
        *(Remark("Warning about the model", text) for text in run.warnings),
        *(Remark("Declared convention", text) for text in run.conventions),
        *(Remark("Note", text) for text in (*run.notes, *_unused_reference(run), *stale)),
    ]


def _unused_reference(run: Run) -> Iterator[str]:
    """A contract that holds the port to the oracle blames no reference, however wrong."""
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


def conclusions(run: Run, *, findings: bool = True) -> list[str]:
    """What went wrong, why, and what to do."""
    lines = [*_first_position(run), *_mishaps(run), *_verdicts(run), *_faults_within_contract(run)]
    if findings:
        for finding, case in leading_findings(run):
            lines.append(f"{sentence(finding, culprit(case, run))} {finding.fix or ''}".rstrip())
    lines += [*_regressions(run), *_gaps(run)]
    if run.advice is not None:
        lines.append(run.advice.explanation)
    return lines


def _first_position(run: Run) -> Iterator[str]:
    failed = [case for case in run.cases if case.failed] if run.command == "sweep" else []
    failing = _lowest([case.first_failing_position for case in failed])
    faulty = _lowest([case.first_fault_position for case in failed])
    if faulty is not None and faulty != failing:
        yield f"The first position that rounding cannot explain is {faulty}."
    elif failing is not None:
        yield f"The first failing position is {failing}."


def _lowest(positions: Sequence[float | None]) -> float | None:
    """The nearest to 0: a sweep of shifts also goes backwards."""
    known = [position for position in positions if position is not None]
    return min(known, key=abs, default=None)


def _mishaps(run: Run) -> Iterator[str]:
    """For each way in which a call gave nothing to measure: how often, and the first reason."""
    groups: dict[str, list[CaseResult]] = {}
    for case in run.cases:
        if case.gave_no_output:
            what = f"{words(run).actor} {mishap(case)}" if case.verdict else "the reference failed"
            groups.setdefault(what, []).append(case)
    for what, cases in groups.items():
        count = counted(len(cases), words(run).noun)
        yield f"{capitalised(what)} in {count}.{_example(cases[0])}"


def _example(case: CaseResult) -> str:
    return f" In {case.name}: {case.reason}" if case.reason else ""


def _verdicts(run: Run) -> Iterator[str]:
    failed = [case for case in run.cases if case.failed and not case.gave_no_output]
    actor = words(run).actor
    faults = [case for case in failed if case.verdict == "fault"]
    of_reference = sum(case.blame == "reference" for case in faults)
    rounding = sum(case.verdict == "rounding" for case in failed)
    if of_port := len(faults) - of_reference:
        yield f"Rounding cannot explain {of_port:,} of the failures: there is a fault."
    if of_reference:
        yield (
            f"In {of_reference:,} of the failures the fault is the reference's: {actor} is as "
            f"close to the exact result as rounding allows, and {run.reference} is not."
        )
    if rounding and rounding < sum(case.failed for case in run.cases):
        yield f"The other {rounding:,} {'differs' if rounding == 1 else 'differ'} only by rounding."
    elif rounding and not any(case.passes_with_fault for case in run.cases):
        yield (
            f"No fault was found: in every failure {actor} is as close to the exact result as "
            "honest rounding allows, but it does not round the way the reference does."
        )


def _faults_within_contract(run: Run) -> Iterator[str]:
    cases = gravest_first(case for case in run.cases if case.passes_with_fault)
    if own := [case for case in cases if case.blame != "reference"]:
        yield (
            f"{run.contract} holds in spite of a fault in {_listed(own, run)}: every element is "
            "within the limit, but rounding cannot explain the errors. --contract rounding fails "
            f"on such a fault.{_example(own[0])}"
        )
    if others := [case for case in cases if case.blame == "reference"]:
        yield f"The reference, {run.reference}, has a fault in {_listed(others, run)}."


def _regressions(run: Run) -> Iterator[str]:
    """Only where no failure explains the verdict."""
    if run.comparison is None or run.shortfall != "regressed":
        return
    baseline, changes = run.comparison.baseline, run.comparison.changes
    if worse := list(regressions(run).values()):
        yield f"{run.contract} holds, but {baseline} was better in {_listed(worse, run)}."
    if missing := [change for change in changes if change.kind == "missing"]:
        yield f"This run lacks {_listed(missing, run)} that {baseline} has."


def _gaps(run: Run) -> Iterator[str]:
    """What went unchecked, where that bears on the verdict."""
    skipped = [case for case in run.cases if case.status == "skip"]
    if run.command == "sweep" and skipped:
        first = _lowest([case.first_unchecked_position for case in skipped])
        advice = "Give --max-position to sweep only the positions that can be checked."
        if first and isinstance(first, int):
            advice = f"To stop before the first gap, add --max-position {abs(first)}."
        yield (
            f"A sweep promises every position, but {counted(len(skipped), 'segment')} of "
            f"{len(run.cases):,} went unchecked. {advice}"
        )
    if run.shortfall == "nothing-checked" and run.counts["xfail"]:
        yield (
            f"No {words(run).noun} gave an output to measure. Known failures do not make that a "
            "pass."
        )
    if run.complete and (incomplete := [case for case in run.cases if case.incomplete]):
        yield f"--complete is not met: something went unchecked in {_listed(incomplete, run)}."
        if run.command != "audit" and any(case.measured for case in incomplete):
            yield (
                f"The contract {run.contract} cannot check an element where the budget is too wide "
                "or the input not finite. The contracts ulp and pair-ulp can."
            )
    elif run.complete and (excused := [c for c in run.cases if c.unchecked or c.status == "skip"]):
        yield f"--complete excuses {_listed(excused, run)}, built to lie beyond the budget."


def _listed(cases: Sequence[CaseResult | Change], run: Run) -> str:
    """Such as "5 cases (a, b, c and 2 more)"."""
    names = ", ".join(case.name for case in cases[:_NAMED_CASES])
    if len(cases) > _NAMED_CASES:
        names += f" and {len(cases) - _NAMED_CASES:,} more"
    return f"{counted(len(cases), words(run).noun)} ({names})"
