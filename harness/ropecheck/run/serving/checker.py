"""`SequenceChecker`: turns each sequence of calls into one result."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import count
from typing import NamedTuple

import msgspec
import numpy as np

from ropecheck.cases.case import Case
from ropecheck.cases.observation import Observation
from ropecheck.cases.sequence import CallSequence, ModelCalls, real_tokens
from ropecheck.cases.steps import Step
from ropecheck.core.errors import Unsupported
from ropecheck.judge import Judgement
from ropecheck.judge.heatmap import Spans, spans_over
from ropecheck.ports.protocol import Runner
from ropecheck.results import CaseResult
from ropecheck.run.archive import Archive
from ropecheck.run.builder import Record, RunBuilder
from ropecheck.run.case_results import measured, skipped, unmeasured
from ropecheck.run.references import ReferenceFailure
from ropecheck.run.serving.adapting import steps_for_port
from ropecheck.run.serving.player import Played, Player, combined
from ropecheck.run.serving.wording import describe_step

_KEPT_ELEMENTS = 2**20
_RECORDED = "a directory of outputs cannot take a sequence of calls"
_NO_SUCH_CALLS = "the port's signature cannot express these calls"


class FailedSequence(NamedTuple):
    """The fault is in one of the `steps` whose indices are `suspects`.

    `first_wrong` is that step's observation, if it is small and shows the fault by itself.
    """

    sequence: CallSequence
    steps: Sequence[Step]
    suspects: range
    first_wrong: Observation | None


class SequenceChecker:
    """
    Attributes:
        failed: the sequences with a fault, by name, for shrinking.
        evidence: what the others gave, since advice on a contract must hold for them too.
        smallest_calls: what a sequence was shrunk to, by the id of its finding.
    """

    def __init__(
        self,
        runner: Runner,
        builder: RunBuilder,
        archive: Archive,
        scope_flags: Callable[[Case], str | None],
    ) -> None:
        self._runner, self._builder, self._archive = runner, builder, archive
        self._scope_flags = scope_flags
        self.failed: dict[str, FailedSequence] = {}
        self.evidence: list[Record] = []
        self.smallest_calls: dict[str, list[Case]] = {}

    def with_first_wrong_call(self, record: Record) -> Record:
        """A failed sequence's record, with an observation for the diagnosis of single calls."""
        failed = self.failed.get(record.result.name)
        return record if failed is None else Record(record.result, failed.first_wrong)

    def check(self, sequence: CallSequence, seconds: float = 0) -> CaseResult:
        """`seconds` is how long a sequence that draws further steps may go on."""
        calls, traits = sequence.calls, self._runner.traits
        player = Player(self._runner, self._builder, calls)
        keeps_evidence = self._builder.contract.metric != "rounding" and sequence.draw is None
        keep = self._keeper(calls) if keeps_evidence else None
        spans, total, made = _spans(sequence), Played(), 0
        elements = sum(map(calls.elements, sequence.steps))
        try:
            for drawn in _rounds(sequence, 0 if traits.recorded else seconds):
                steps = steps_for_port(drawn, calls, traits)
                played = player.play(steps, spans, keep)
                if played.judgement is not None:
                    total.judgement = combined(total.judgement, played.judgement)
                total.declined = total.declined or played.declined
                made += len(steps)
                if played.suspects is not None:
                    self.failed[sequence.name] = FailedSequence(
                        sequence, steps, played.suspects, self._worth_keeping(played, sequence.name)
                    )
                    total.suspects, total.failure = played.suspects, played.failure
                    break
        except (Unsupported, ReferenceFailure) as problem:
            result = unmeasured(sequence.id, sequence.name, problem, elements)
        else:
            result = self._result(sequence, total, elements)
            self.evidence += [Record(result, seen) for seen in played.observations]
        description = f"{made:,} calls: {sequence.summary}; {calls.dtype}"
        return msgspec.structs.replace(result, description=description)

    def _worth_keeping(self, played: Played, name: str) -> Observation | None:
        seen = played.first_wrong
        if seen is None or seen.before["q"].size > _KEPT_ELEMENTS:
            return None
        if self._builder.judge(seen).blame != "port":
            return None
        # A copy, since a runner may reuse the memory of its outputs.
        return self._builder.as_declared(replace(seen.take(np.arange(seen.tokens)), name=name))

    def _result(self, sequence: CallSequence, played: Played, elements: int) -> CaseResult:
        id_, name, judgement = sequence.id, sequence.name, played.judgement
        if played.failure is not None:
            return self._located(unmeasured(id_, name, played.failure, elements))
        # A port cannot take back a failure by declining another call.
        if played.declined is not None and (judgement is None or judgement.verdict == "match"):
            case, refusal = played.declined
            result = unmeasured(id_, name, refusal, elements)
            return msgspec.structs.replace(result, scope_flags=self._scope_flags(case))
        if judgement is None:
            reason = _RECORDED if self._runner.traits.recorded else _NO_SUCH_CALLS
            return msgspec.structs.replace(skipped(id_, name, reason, elements), out_of_scope=True)
        result = measured(id_, name, judgement)
        return result if played.suspects is None else self._located(result)

    def _located(self, result: CaseResult) -> CaseResult:
        """With the first wrong call in its reason."""
        sequence, steps, suspects, _ = self.failed[result.name]
        if len(suspects) > 1:
            where = f"in one of the calls {suspects[0] + 1} to {suspects[-1] + 1}"
        else:
            step = describe_step(steps[suspects[0]], sequence.calls)
            where = f"in call {suspects[0] + 1} of {len(steps)} ({step})"
        reason = f"{where}: {result.reason}" if result.reason else f"first {where}"
        return msgspec.structs.replace(result, reason=reason)

    def _keeper(
        self, calls: ModelCalls
    ) -> Callable[[list[Step], Observation, Judgement], Observation]:
        def keep(steps: list[Step], seen: Observation, judgement: Judgement) -> Observation:
            spec, positions = seen.spec, seen.positions

            def load() -> Case:
                cases = [calls.case(step).take(real_tokens(step)) for step in steps]
                q = np.concatenate([case.q for case in cases])
                return Case("calls", spec, q, np.concatenate([case.k for case in cases]), positions)

            is_exact = judgement.max_ulp == 0 and not seen.other_ways
            recomputable = is_exact and self._builder.reference.is_installed
            return self._archive.keep(seen, load, recomputable=recomputable)

        return keep


def _rounds(sequence: CallSequence, seconds: float) -> Iterator[Sequence[Step]]:
    deadline = time.monotonic() + seconds
    yield sequence.steps
    for number in count(1):
        if sequence.draw is None or time.monotonic() >= deadline:
            return
        yield sequence.draw(number)


def _spans(sequence: CallSequence) -> Spans:
    calls = sequence.calls
    if calls.grid is not None:
        return spans_over(np.sort(np.array(calls.grid[0])))
    if sequence.draw is not None:
        return spans_over(range(calls.end))
    return spans_over(np.unique(np.concatenate([step.positions() for step in sequence.steps])))
