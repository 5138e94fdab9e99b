"""`Player`: makes a sequence's calls in order, and judges what comes back."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import NamedTuple

import numpy as np

from ropecheck.cases.case import Case
from ropecheck.cases.observation import Observation, Tensors
from ropecheck.cases.positions import spec_of_tables
from ropecheck.cases.sequence import ModelCalls, real_tokens
from ropecheck.cases.steps import Step
from ropecheck.core.calls import PortFailure
from ropecheck.core.errors import Unsupported
from ropecheck.core.refusal import first_refused
from ropecheck.judge import Judgement, merged
from ropecheck.judge.heatmap import Spans
from ropecheck.ports.call.given_tables import call_for
from ropecheck.ports.observe import observation_of, observe
from ropecheck.ports.protocol import Call, Runner
from ropecheck.run.builder import RunBuilder

# The most that one round trip to the port holds. A larger call goes alone.
_TRIP_CALLS, _TRIP_ELEMENTS = 512, 2**20
# After a port has declined this many calls of a sequence, the rest is not tried.
_MOST_DECLINED = 8
_FATAL = ("crashed", "exited", "timeout")


class Observed(NamedTuple):
    """One step's result, without its padding token. `place` is its index in the sequence."""

    place: int
    step: Step
    observation: Observation


@dataclass
class Played:
    """What a sequence showed. Playing stops at the first fault.

    Attributes:
        judgement: of all the outputs; None if there were none.
        suspects: the indices of the steps that may hold the first fault. That is one step, unless
            the port's process died during a round trip.
        first_wrong: what that step gave, if it gave outputs.
        declined: the first call that the port declined, and why.
        observations: those that `keep` returned.
    """

    judgement: Judgement | None = None
    suspects: range | None = None
    failure: PortFailure | None = None
    first_wrong: Observation | None = None
    declined: tuple[Case, Unsupported] | None = None
    observations: list[Observation] = field(default_factory=list)


# Turns the observation of these steps into one that is cheap to keep.
Keeper = Callable[[list[Step], Observation, Judgement], Observation]


class Player:
    def __init__(self, runner: Runner, builder: RunBuilder, calls: ModelCalls) -> None:
        self.runner, self.builder, self.calls = runner, builder, calls

    def play(
        self,
        steps: Sequence[Step],
        spans: Spans | None = None,
        keep: Keeper | None = None,
        *,
        one_by_one: bool = False,
    ) -> Played:
        """Raises `ReferenceFailure`, or `Unsupported` if the user's reference declines.

        Args:
            spans: the rows of the heat map. Without them only the last judgement is kept.
            one_by_one: make a round trip for each call, to learn which one kills the process.
        """
        played = Played()
        for trip in self._observe(steps, played, 1 if one_by_one else _TRIP_CALLS):
            for _, alike in groupby(trip, key=_judged_with):
                group = list(alike)
                observation = _joined([each.observation for each in group])
                judgement = self.builder.judge(observation, spans)
                so_far = played.judgement if spans else None
                played.judgement = combined(so_far, _with_tokens_of_calls(judgement, group))
                if judgement.blame == "port":
                    first = group[first_refused(range(len(group)), self._has_fault(group))]
                    played.suspects, played.failure = range(first.place, first.place + 1), None
                    played.first_wrong = first.observation
                    return played
                if keep is not None:
                    kept = [each.step for each in group]
                    played.observations.append(keep(kept, observation, judgement))
        return played

    def observation(self, step: Step) -> Observation | None:
        """Make one call. None if the port declines it."""
        try:
            seen = observe(self.runner, self.calls.case(step), self.builder.profile, thorough=True)
        except Unsupported:
            return None
        return self.builder.as_declared(seen)

    def _has_fault(self, group: Sequence[Observed]) -> Callable[[int], bool]:
        def up_to(last: int) -> bool:
            observation = _joined([each.observation for each in group[: last + 1]])
            return self.builder.judge(observation).blame == "port"

        return up_to

    def _observe(
        self, steps: Sequence[Step], played: Played, most_calls: int
    ) -> Iterator[list[Observed]]:
        """The results of each round trip. A failure or a refusal is recorded in `played`."""
        traits, profile = self.runner.traits, self.builder.profile
        start = declined = 0
        while start < len(steps) and declined < _MOST_DECLINED and played.failure is None:
            cases, calls = self._next_trip(steps[start : start + most_calls])
            answers = self.runner.call_many(calls)
            trip = []
            for index, (case, call, answer) in enumerate(
                zip(cases, calls, answers, strict=False), start
            ):
                if isinstance(answer, PortFailure):
                    is_lost = len(answers) == 1 and answer.kind in _FATAL
                    played.failure = answer
                    played.suspects = range(index, index + (len(calls) if is_lost else 1))
                    continue
                try:
                    if isinstance(answer, Unsupported):
                        raise answer
                    seen = observation_of(case, call, answer, traits, profile)
                except Unsupported as refusal:
                    played.declined = played.declined or (case, refusal)
                    declined += 1
                else:
                    tokens = real_tokens(steps[index])
                    seen = seen if tokens == slice(None) else seen.take(tokens)
                    trip.append(Observed(index, steps[index], seen))
            start += len(answers)
            yield trip

    def _next_trip(self, steps: Sequence[Step]) -> tuple[list[Case], list[Call]]:
        """As many of `steps` as fit in one round trip, and share one cos/sin cache."""
        traits, profile = self.runner.traits, self.builder.profile
        cases: list[Case] = []
        calls: list[Call] = []
        elements = 0
        for step in steps:
            elements += self.calls.elements(step)
            if calls and elements > _TRIP_ELEMENTS:
                break
            case = self.calls.case(step)
            call = call_for(case, traits, profile, rows=step.rows, thorough=step.all_ways)
            if calls and call.cache is not calls[0].cache:
                break
            cases.append(case)
            calls.append(call)
        return cases, calls


def _judged_with(observed: Observed) -> tuple[object, ...]:
    """Neighbouring calls with the same key are judged as one, which is much faster."""
    seen = observed.observation
    heads = tuple(tensor.shape[1] for tensor in seen.before.values())
    spec = spec_of_tables(seen.spec) if seen.spec.depends_on_length else seen.spec.layer_type
    return spec, heads, observed.place if seen.other_ways else None


def _joined(observations: Sequence[Observation]) -> Observation:
    if len(observations) == 1:
        return observations[0]

    def join(tensors: Sequence[Tensors]) -> Tensors:
        return {name: np.concatenate([each[name] for each in tensors]) for name in tensors[0]}

    longest = max(observations, key=lambda each: each.spec.seq_len or 0)
    tables = [each.tables for each in observations if each.tables is not None]
    cos, sin = (
        (np.concatenate(part) for part in zip(*tables, strict=True)) if tables else (None,) * 2
    )
    return replace(
        longest,
        positions=np.concatenate([each.positions for each in observations], axis=-1),
        before=join([each.before for each in observations]),
        after=join([each.after for each in observations]),
        tables=None if cos is None or sin is None else (cos, sin),
    )


def _with_tokens_of_calls(judgement: Judgement, group: Sequence[Observed]) -> Judgement:
    """The worst tokens, each numbered within its own call."""
    tokens = [token for each in group for token in range(each.step.tokens)[real_tokens(each.step)]]
    leads = tuple(lead._replace(token=tokens[lead.token]) for lead in judgement.leads)
    return replace(judgement, leads=leads)


def combined(so_far: Judgement | None, later: Judgement) -> Judgement:
    """As `merged`, for layer types that may differ in their number of pairs."""
    if so_far is None:
        return later
    graver = later if later.score > so_far.score or later.blame else so_far
    if so_far.cells.shape != later.cells.shape:
        so_far, later = (replace(each, cells=graver.cells) for each in (so_far, later))
    return replace(merged(so_far, later), way=graver.way)
