"""Checking one segment of a sweep."""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import msgspec
import numpy as np

from ropecheck.cases.case import Case
from ropecheck.cases.observation import Observation
from ropecheck.cases.positions import first_axis
from ropecheck.cases.segments import Segment, Series
from ropecheck.core.calls import PortFailure
from ropecheck.core.errors import Unsupported
from ropecheck.core.float_mode import standard_mode
from ropecheck.core.refusal import first_refused
from ropecheck.judge import Judgement, merged
from ropecheck.judge.heatmap import Spans, spans_over
from ropecheck.judge.rounding import first_fault_position
from ropecheck.ports.observe import observe
from ropecheck.ports.protocol import Runner
from ropecheck.results import CaseResult
from ropecheck.run.builder import RunBuilder
from ropecheck.run.case_results import measured, unmeasured
from ropecheck.run.pool import ordered_map
from ropecheck.run.references import ReferenceFailure

_SAMPLE_TOKENS = 64


class Swept(NamedTuple):
    """
    Attributes:
        samples: a few tokens of its first failing call and of its last, kept for advice.
        telling: the tokens that show what went wrong first; all of a call's, for a bias.
        failure: of the call that begins at the first telling token, if nothing failed before it.
        declined: the call that the port declined.
    """

    segment: Segment
    result: CaseResult
    samples: list[Observation]
    telling: range | None = None
    failure: PortFailure | None = None
    declined: Case | None = None


class _Judging:
    """The running judgement of a segment's calls, which are added in order."""

    def __init__(
        self, builder: RunBuilder, segment: Segment, advance: Callable[[int], None]
    ) -> None:
        self._builder, self._segment, self._advance = builder, segment, advance
        self._spans = _spans(segment)
        self.judgement: Judgement | None = None
        self.reached = segment.positions.start
        self.samples: list[Observation] = []
        self.telling: range | None = None
        self.first_fault: float | None = None

    @standard_mode()
    def judge(self, call: tuple[Observation, range]) -> tuple[Observation, range, Judgement]:
        """From any thread."""
        observation, tokens = call
        # Every call has the same values, so only the farthest adds to the pooled evidence.
        is_last = tokens.stop == self._segment.positions.stop
        found = self._builder.judge(observation, self._spans, pool=is_last)
        return observation, tokens, found.later(tokens.start)

    def add(self, observation: Observation, tokens: range, found: Judgement) -> None:
        is_last = tokens.stop == self._segment.positions.stop
        so_far = self.judgement
        if found.blame == "port" and not (so_far and so_far.blame == "port"):
            self.first_fault = first_fault_position(observation, self._builder.profile)
            self.telling = _tokens_at(self.first_fault, observation, tokens)
        elif not found.holds and self.telling is None:
            self.telling = _tokens_at(found.first_failing, observation, tokens)
        if is_last or not (found.holds or self.samples):
            step = max(1, len(tokens) // _SAMPLE_TOKENS)
            self.samples.append(observation.take(np.arange(len(tokens) - 1, -1, -step)))
        self.judgement = found if so_far is None else merged(so_far, found)
        self.reached = tokens.stop
        self._advance(len(tokens))

    def swept(self) -> Swept:
        assert self.judgement is not None
        result = measured(self._segment.id, self._segment.name, self.judgement)
        result = msgspec.structs.replace(result, first_fault_position=self.first_fault)
        return Swept(self._segment, result, self.samples, self.telling)


def _spans(segment: Segment) -> Spans:
    series, tokens = segment.series, segment.positions
    if series.grid is not None:
        return spans_over(np.sort(np.array(series.grid[0])))
    return spans_over(range(-tokens[-1], 1 - tokens[0]) if series.back else tokens)


def _tokens_at(position: float | None, observation: Observation, tokens: range) -> range:
    """The first of a call's tokens that has `position` on some axis, or else all of them."""
    if position is None:
        return tokens
    index = int((np.atleast_2d(observation.positions) == position).any(axis=0).argmax())
    return tokens[index : index + 1]


def _position_of(series: Series, token: int) -> float:
    position: float = first_axis(series.case_of([token]).positions)[0].item()
    return position


def _call(builder: RunBuilder, runner: Runner, series: Series, tokens: range) -> Observation:
    """The port's outputs for these tokens, without the anchor's. Raises as a runner does."""
    observation = observe(runner, series.case(tokens.start, tokens.stop), builder.profile)
    if observation.failure is not None:
        raise observation.failure
    return observation.take(slice(len(tokens)))


@standard_mode()
def sweep_segment(
    builder: RunBuilder,
    runner: Runner,
    segment: Segment,
    advance: Callable[[int], None],
    require_reachable: Callable[[Case], None] = lambda _: None,
) -> Swept:
    """
    Args:
        advance: is told of each number of positions that is done with.
        require_reachable: raises `Unsupported` for a call that the port cannot be asked to make.
    """
    judging = _Judging(builder, segment, advance)
    calls = ((_call(builder, runner, segment.series, tokens), tokens) for tokens in segment.calls())
    try:
        first = next(segment.calls())
        require_reachable(segment.series.case(first.start, first.stop))
        # Calls are judged while the port works on the next. Two at once, since a failing call can
        # take longer to judge than the port took to answer it.
        for judged in ordered_map(judging.judge, calls, 2):
            judging.add(*judged)
    except (Unsupported, PortFailure, ReferenceFailure) as problem:
        advance(segment.positions.stop - judging.reached)
        return _cut_short(segment, judging, problem)
    return judging.swept()


def _cut_short(segment: Segment, judging: _Judging, problem: Exception) -> Swept:
    series, start, so_far = segment.series, judging.reached, judging.judgement
    failed_before = so_far is not None and so_far.verdict != "match"
    # A port cannot take back a failure by declining what comes after it.
    if isinstance(problem, Unsupported) and failed_before:
        return judging.swept()
    result = unmeasured(segment.id, segment.name, problem, segment.elements)
    position = _position_of(series, start)
    if not isinstance(problem, PortFailure):
        result = msgspec.structs.replace(result, first_unchecked_position=position)
        call = series.case(start, min(start + series.call_tokens, segment.positions.stop))
        return Swept(
            segment, result, [], declined=call if isinstance(problem, Unsupported) else None
        )

    last = _position_of(series, min(start + series.call_tokens, segment.positions.stop) - 1)
    anchor = "" if series.spec.anchor is None else f" and {series.spec.anchor}"
    first_failing = so_far.first_failing if so_far else None
    result = msgspec.structs.replace(
        result,
        reason=f"in the call for positions {position} to {last}{anchor}: {result.reason}",
        first_failing_position=position if first_failing is None else first_failing,
        first_fault_position=position if judging.first_fault is None else judging.first_fault,
    )
    if so_far is not None and so_far.blame == "port":
        return Swept(segment, result, [], judging.telling)
    return Swept(segment, result, [], range(start, start + 1), problem)


def pinpoint(builder: RunBuilder, runner: Runner, swept: Swept) -> Swept:
    """Where a whole call failed, bisect for the shortest start of it that still does."""
    if swept.failure is None or swept.failure.kind == "timeout" or swept.telling is None:
        return swept
    series, start = swept.segment.series, swept.telling.start
    tokens = range(start, min(start + series.call_tokens, swept.segment.positions.stop))

    def fails_up_to(token: int) -> bool:
        seen = observe(runner, series.case(start, token + 1), builder.profile)
        return seen.failure is not None

    with suppress(Unsupported):
        token = first_refused(tokens, fails_up_to)
        position, result = _position_of(series, token), swept.result
        if result.first_failing_position == result.first_fault_position:
            result = msgspec.structs.replace(result, first_failing_position=position)
        result = msgspec.structs.replace(result, first_fault_position=position)
        return swept._replace(result=result, telling=range(token, token + 1))
    return swept
