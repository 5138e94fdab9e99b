"""From a sequence that failed to the shortest one that still does, and a finding that says when.

One sequence is simpler than another if it has fewer calls, or else a smaller last call. A candidate
is kept only if the port has a fault in it, starting from a fresh state.
"""

from bisect import bisect_left
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from ropecheck.cases.observation import Observation
from ropecheck.cases.sequence import ModelCalls
from ropecheck.cases.steps import Step, span
from ropecheck.core.errors import Unsupported
from ropecheck.diagnose.findings.calls import HISTORY
from ropecheck.diagnose.findings.serving import (
    CALL_ORDER,
    CALL_POSITION,
    CALL_SHAPE,
    CALL_VALUES,
    LAYER_INDEX,
)
from ropecheck.ports.protocol import Runner
from ropecheck.results import Finding
from ropecheck.run.builder import RunBuilder
from ropecheck.run.serving.adapting import can_take
from ropecheck.run.serving.checker import FailedSequence
from ropecheck.run.serving.conditions import CallShrinker, Condition
from ropecheck.run.serving.player import Played, Player
from ropecheck.run.serving.wording import describe_step

# Of several conditions, the first of these kinds names the finding.
_KINDS = (CALL_VALUES, LAYER_INDEX, CALL_SHAPE, CALL_POSITION)
# Each try at dropping calls from the middle of a sequence restarts the port, which is slow.
_MOST_DROPS = 8
# This many calls that failed, and as many that passed, are made again with other values.
_RESEEDED = 8


class Shrunk(NamedTuple):
    """
    Attributes:
        steps: empty if the fault did not come again.
        finding: None for a call that is wrong whatever its shape, values and positions.
        conditions: those of a call that fails by itself.
        from_fresh_process: the steps were seen to fail in a port that had made no other call.
    """

    steps: Sequence[Step]
    finding: Finding | None
    conditions: Sequence[Condition] = ()
    from_fresh_process: bool = False


class _Hung(Exception):
    """A port that hangs is not worth waiting for again."""


class SequenceShrinker:
    def __init__(self, runner: Runner, builder: RunBuilder, calls: ModelCalls) -> None:
        self._runner, self._builder, self._calls = runner, builder, calls
        self._player = Player(runner, builder, calls)
        self._restarts = True
        self._results: dict[Step, bool | None] = {}

    def shrink(self, failed: FailedSequence, *, with_history: bool = True) -> Shrunk | None:
        """None if the port hangs, or if the fault needs earlier calls and `with_history` is off."""
        with suppress(_Hung, Unsupported):
            steps = list(failed.steps[: failed.suspects.stop])
            if len(failed.suspects) > 1 or not self._fails_afresh(steps[-1:]):
                if not with_history:
                    return None
                self._reset(steps[0])
                suspects = self._play(failed.steps, one_by_one=True).suspects
                if suspects is None:
                    return Shrunk((), _needs_other_cases())
                steps = list(failed.steps[: suspects.stop])
                if not self._fails_afresh(steps[-1:]):
                    return self._shrink_history(steps)
            return self._shrink_call(steps[-1])
        return None

    def observation(self, step: Step) -> Observation | None:
        return self._player.observation(step)

    def _play(self, steps: Sequence[Step], *, one_by_one: bool = False) -> Played:
        played = self._player.play(steps, one_by_one=one_by_one)
        if played.failure is not None and played.failure.kind == "timeout":
            raise _Hung
        return played

    def _reset(self, like: Step) -> None:
        """A port in this process cannot be restarted. The nearest thing is a new request."""
        self._restarts = self._runner.restart()
        prefill = Step(span(0, 2 + (like.tokens == 2)), like.heads)
        if not self._restarts and self._calls.is_valid(prefill):
            self._play([prefill])

    def _fails_afresh(self, steps: Sequence[Step]) -> bool:
        self._reset(steps[-1])
        return self._play(steps).suspects is not None

    def _is_possible(self, step: Step) -> bool:
        is_padding_alone = step.tokens == 1 and step.values.startswith("nan")
        can_send = self._calls.is_valid(step) and can_take(step, self._calls, self._runner.traits)
        return can_send and not is_padding_alone

    def _fails(self, step: Step) -> bool | None:
        """One call, without a restart: the fault is known to need no earlier call."""
        if step not in self._results and self._is_possible(step):
            played = self._play([step])
            self._results[step] = None if played.declined else played.suspects is not None
        return self._results.get(step)

    def _shrink_call(self, step: Step) -> Shrunk:
        judgement = self._play([step]).judgement
        wrong = judgement.leads[0].token if judgement and judgement.leads else None
        position = None if wrong is None else int(step.positions()[wrong])
        shrinker = CallShrinker(step, self._calls, self._fails, position)
        shrinker.shrink()
        if not self._fails_afresh([shrinker.step]):
            # The experiments changed the port's state, so none of them can be trusted.
            finding = CALL_ORDER.finding(
                f"is wrong in a first call of {describe_step(step, self._calls)}, and its results "
                "also depend on earlier calls"
            )
            return Shrunk([step], finding, from_fresh_process=self._restarts)
        step, conditions = shrinker.step, shrinker.conditions
        if not conditions:
            return Shrunk([step], None, from_fresh_process=self._restarts)
        deed = "is wrong" if self._play([step]).failure is None else "fails"
        smallest = f"The smallest call that shows it has {describe_step(step, self._calls)}"
        if self._depends_on_values(step):
            conditions = [each for each in conditions if each.kind is CALL_VALUES]
        if not conditions:
            finding = CALL_VALUES.finding(
                f"{deed} with some values and not with others. {smallest}",
                "Look for a branch on the values, or an intermediate result that overflows.",
            )
            return Shrunk([step], finding, from_fresh_process=self._restarts)
        kind = min((condition.kind for condition in conditions), key=_KINDS.index)
        when = " and ".join(condition.text for condition in conditions)
        finding = kind.finding(f"{deed} when {when}. {smallest}")
        return Shrunk([step], finding, conditions, self._restarts)

    def _depends_on_values(self, step: Step) -> bool:
        """Whether other values change the outcome of `step`, or of the calls most like it.

        A shape then seems to matter only because it brings certain values with it.
        """
        size = self._calls.elements
        tried = [each for each, failed in self._results.items() if failed is not None]
        nearest = sorted(tried, key=lambda other: abs(size(other) - size(step)))
        for outcome in (True, False):
            alike = [each for each in nearest if self._results[each] is outcome]
            for seed, each in enumerate(alike[:_RESEEDED], 1):
                if self._fails(each._replace(seed=each.seed + seed)) is (not outcome):
                    return True
        return False

    def _shrink_history(self, steps: list[Step]) -> Shrunk:
        """`steps` fail from a fresh state, and the last does not by itself."""

        def fails_with_last(count: int) -> bool:
            return count >= len(steps) or self._fails_afresh(steps[-count:])

        # Doubling first, since most faults need only the call before.
        enough = next(2**power for power in range(1, 32) if fails_with_last(2**power))
        counts = range(enough // 2 + 1, min(enough, len(steps)))
        steps = steps[-(counts.start + bisect_left(counts, True, key=fails_with_last)) :]
        size, drops = len(steps) - 2, 0
        while size and drops < _MOST_DROPS:
            shorter = steps[:1] + steps[1 + size :]
            drops += 1
            if self._fails_afresh(shorter):
                steps, size = shorter, min(size, len(shorter) - 2)
            else:
                size //= 2
        return Shrunk(steps, self._history_finding(steps), from_fresh_process=self._restarts)

    def _history_finding(self, steps: Sequence[Step]) -> Finding:
        *earlier, last = steps
        after = describe_step(earlier[0], self._calls)
        after = (
            f"one of {after}"
            if len(earlier) == 1
            else f"{len(earlier)} calls, the first of {after}"
        )
        message = (
            f"is right in a call of {describe_step(last, self._calls)}, but wrong when that "
            f"follows {after}"
        )
        if self._uses_positions_of(earlier[0], steps):
            message += ": it rotates by the earlier call's positions"
        return CALL_ORDER.finding(message)

    def _uses_positions_of(self, earlier: Step, steps: Sequence[Step]) -> bool:
        last = steps[-1]
        if (
            earlier.tokens != last.tokens
            or last.values.startswith("nan")
            or self._runner.traits.tables
        ):
            return False
        self._reset(last)
        self._play(steps[:-1])
        seen = self.observation(last)
        if seen is None or seen.failure is not None:
            return False
        case = self._calls.case(earlier)
        as_earlier = replace(seen, spec=case.spec, positions=case.positions)
        same_shape = case.spec.head_dim == seen.spec.head_dim
        return same_shape and self._builder.judge(as_earlier).blame is None


def _needs_other_cases() -> Finding:
    return HISTORY.finding(
        "is right in this sequence by itself: the fault needs the cases before it, or comes only "
        "now and then"
    )
