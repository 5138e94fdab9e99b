"""Giving a run's failed sequences their findings, and commands that reproduce them."""

from collections.abc import Container, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import msgspec

from ropecheck.cases.case import Case, Source
from ropecheck.cases.for_model import name_prefix
from ropecheck.cases.model_sequences import CALLS_NAME
from ropecheck.cases.positions import first_axis
from ropecheck.cases.sequence import ModelCalls
from ropecheck.cases.steps import Step, format_steps, runs_of
from ropecheck.diagnose.findings import calls, kind_of, tensors
from ropecheck.diagnose.findings.serving import CALL_POSITION
from ropecheck.results import CaseResult, Finding
from ropecheck.run.builder import Record
from ropecheck.run.observations import with_findings
from ropecheck.run.serving.checker import FailedSequence
from ropecheck.run.serving.shrinking import SequenceShrinker, Shrunk

if TYPE_CHECKING:
    from ropecheck.run.session import Session

_MOST_SHRUNK = 3
# `diagnose --save` writes a file for each call of a shrunk sequence, if it has no more than these.
_MOST_SAVED = 16
# These say how a single case went wrong, but not when the port does.
_SYMPTOMS = (
    *(calls.LARGE_CALL, calls.HISTORY, calls.TOKEN_DEPENDENT, calls.BATCH_DEPENDENT),
    *(tensors.HEAD_DEPENDENT, tensors.VALUE_DEPENDENT, tensors.TENSOR_DEPENDENT),
    *(tensors.UNWRITTEN, tensors.STRAY_WRITE),
)


def _names_cause(finding: Finding) -> bool:
    kind = kind_of(finding)
    return kind.names_cause and kind not in _SYMPTOMS


def with_shrunk_sequences(session: "Session", results: Sequence[CaseResult]) -> list[CaseResult]:
    """`results` hold the findings of the single cases. This calls the port, and restarts it."""
    failed = session.sequences.failed
    # A cause that the single cases show fails the sequences too, and must be mended first.
    singles = [each for each in results if each.blame == "port" and each.name not in failed]
    if any(_names_cause(finding) for result in singles for finding in result.findings):
        return _with_borrowed_findings(results, failed)
    explainer = _Explainer(session, bool(singles))
    explained = [
        explainer.explain(result, failed[result.name]) if result.name in failed else result
        for result in results
    ]
    sources = {source.name: source for source in session.selection.sources}
    restated = [
        explainer.restate(result, sources[result.name])
        if result.blame == "port" and result.name not in failed
        else result
        for result in explained
    ]
    return _with_borrowed_findings(restated, failed)


def _with_borrowed_findings(
    results: Sequence[CaseResult], failed: Container[str]
) -> list[CaseResult]:
    """A sequence with wrong outputs and no finding points to the first case that has one."""
    lender = next((result for result in results if result.findings), None)
    if lender is None:
        return list(results)
    lead = f"was not examined on this case. It also fails in {lender.name}, where it"
    borrowed = tuple(
        msgspec.structs.replace(finding, message=f"{lead} {finding.message}")
        for finding in lender.findings
    )
    return [
        msgspec.structs.replace(result, findings=borrowed)
        if result.name in failed and not (result.findings or result.failure)
        else result
        for result in results
    ]


def _steps_of(case: Case, end: int) -> Iterator[Step]:
    """The calls in which a single case is made: it is cut where it is longer than the context."""
    positions, heads = first_axis(case.positions), (case.q.shape[1], case.k.shape[1])
    image = bool((case.positions != positions).any())
    for stop in range(case.tokens, 0, -end):
        yield Step(runs_of(positions[max(stop - end, 0) : stop].tolist()), heads, image=image)


class _Known(NamedTuple):
    shrunk: Shrunk
    calls: ModelCalls
    findings: tuple[Finding, ...]
    rerun: str

    def explains(self, step: Step) -> bool:
        conditions = self.shrunk.conditions
        return bool(conditions) and all(condition.holds(step) for condition in conditions)


class _Explainer:
    """Many sequences show one fault, so a sequence is shrunk only if no earlier one explains it."""

    def __init__(self, session: "Session", single_cases_fail: bool) -> None:
        self._session, self._single_cases_fail = session, single_cases_fail
        self._known: list[_Known] = []
        self._tries = 0
        self._has_history = self._is_done = False

    def explain(self, result: CaseResult, failed: FailedSequence) -> CaseResult:
        step, calls = failed.steps[failed.suspects[-1]], failed.sequence.calls
        for known in self._known:
            if known.calls is calls and len(failed.suspects) == 1 and known.explains(step):
                rerun = known.rerun or result.rerun
                return msgspec.structs.replace(result, findings=known.findings, rerun=rerun)
        session = self._session
        shrinker = SequenceShrinker(session.runner, session.builder, calls)
        shrunk = None
        if self._tries < _MOST_SHRUNK and not self._is_done and result.failure != "timeout":
            self._tries += 1
            shrunk = shrinker.shrink(failed, with_history=not self._has_history)
        if shrunk is not None and shrunk.finding is not None:
            self._has_history |= kind_of(shrunk.finding).depends_on_history
        fallback = session.reruns.of_whole_run() if self._has_history else result.rerun
        if shrunk is None:
            return msgspec.structs.replace(result, rerun=fallback)
        findings = self._findings(shrunk, shrinker, result)
        rerun = self._rerun(shrunk, failed)
        self._known.append(_Known(shrunk, calls, findings, rerun))
        if findings and all(each.rows == 1 for each in shrunk.steps):
            smallest = [calls.case(each) for each in shrunk.steps[: _MOST_SAVED + 1]]
            if 0 < len(smallest) <= _MOST_SAVED:
                session.sequences.smallest_calls.setdefault(findings[0].id, smallest)
        return msgspec.structs.replace(
            result, findings=findings or result.findings, rerun=rerun or fallback
        )

    def restate(self, result: CaseResult, source: Source) -> CaseResult:
        """A single case that meets a known condition gets that finding, in place of a symptom."""
        stated = [each for each in self._known if each.shrunk.conditions]
        if not stated or source.path is not None:
            return result
        case = source.load()
        for known in stated:
            is_alike = case.spec.layer_type == known.calls.spec.layer_type and not known.calls.grid
            if is_alike and any(map(known.explains, _steps_of(case, known.calls.end))):
                return msgspec.structs.replace(result, findings=known.findings)
        return result

    def _findings(
        self, shrunk: Shrunk, shrinker: SequenceShrinker, result: CaseResult
    ) -> tuple[Finding, ...]:
        """A call that is wrong at any shape is one for the usual diagnosis."""
        own = () if shrunk.finding is None else (shrunk.finding,)
        if own and not CALL_POSITION.matches(own[0]):
            return own
        self._is_done = not own
        seen = None if self._single_cases_fail else shrinker.observation(shrunk.steps[-1])
        if seen is None:
            return own
        session = self._session
        (diagnosed,) = with_findings([Record(result, seen)], session.builder.profile, session.probe)
        return (*own, *filter(_names_cause, diagnosed.findings)) or diagnosed.findings

    def _rerun(self, shrunk: Shrunk, failed: FailedSequence) -> str:
        """Empty unless the shrunk calls will fail in a new process."""
        needs_history = shrunk.finding is not None and kind_of(shrunk.finding).depends_on_history
        # Without a restart, a port that is wrong in every call may just be in a bad state.
        may_need_state = needs_history or not shrunk.conditions
        if not shrunk.steps or (may_need_state and not shrunk.from_fresh_process):
            return ""
        spec = failed.sequence.calls.spec
        has_layers = all(step.layer is not None for step in shrunk.steps)
        select = [] if has_layers or spec.layer_type is None else [name_prefix(spec) + CALLS_NAME]
        return self._session.reruns.of_calls(format_steps(shrunk.steps), select)
