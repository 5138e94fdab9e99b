"""Shrinking one call that fails by itself, and finding out which of its features matter.

Each feature is varied alone. If the call still fails without it, it is dropped for good; if not, it
becomes a condition. So the call that is left always fails, and every condition has a passing call
to show for it.
"""

from collections.abc import Callable, Mapping
from itertools import cycle, islice
from typing import NamedTuple

from ropecheck.cases.sequence import ModelCalls
from ropecheck.cases.step_choices import longest_call, shard_heads
from ropecheck.cases.steps import Heads, Step, format_runs, runs_of, span
from ropecheck.diagnose.findings import FindingKind
from ropecheck.diagnose.findings.serving import CALL_POSITION, CALL_SHAPE, CALL_VALUES, LAYER_INDEX
from ropecheck.run.serving.rules import Rule, find_rule
from ropecheck.run.serving.wording import VALUES_IN_WORDS

_MOST_ROWS = 40
# Calls are tried with up to four times as many tokens as the one that failed, and at least these.
_TOKENS_TRIED = 300
# Each takes the first position, and gives two tokens' positions.
_PATTERNS: dict[str, Callable[[int], tuple[int, int]]] = {
    "a position is skipped between two tokens": lambda at: (at, at + 2),
    "two tokens have the same position": lambda at: (at, at),
    "a token's position is below the one before it": lambda at: (at + 1, at),
}


class Condition(NamedTuple):
    """`text` follows "when". `holds` tells whether another call meets the condition."""

    kind: FindingKind
    text: str
    holds: Callable[[Step], bool]


class CallShrinker:
    """After `shrink`, `step` is the simplest call that failed, and `conditions` are what it needs.

    Args:
        fails: makes a call. It gives None if the port cannot take it.
        wrong_position: of a token that was wrong, if that is known.
    """

    def __init__(
        self,
        step: Step,
        calls: ModelCalls,
        fails: Callable[[Step], bool | None],
        wrong_position: int | None = None,
    ) -> None:
        self.step, self._calls, self._fails = step, calls, fails
        self._wrong_position = wrong_position
        self.conditions: list[Condition] = []

    def shrink(self) -> None:
        self._vary_flags()
        self._vary_layer()
        self._vary_heads()
        if self._vary_rows() and self._vary_pattern():
            if self._wrong_position is not None and not self.step.values.startswith("nan"):
                self._try(runs=span(self._wrong_position))
            self._vary_start_and_tokens()

    def _try(self, **changes: object) -> bool:
        """Keep the changes if the call still fails."""
        changed = self.step._replace(**changes)  # type: ignore[arg-type]
        if changed != self.step and not self._fails(changed):
            return False
        self.step = changed
        return True

    def _note(self, kind: FindingKind, text: str, holds: Callable[[Step], bool]) -> None:
        self.conditions.append(Condition(kind, text, holds))

    def _rule(self, with_value: Callable[[int], Step], known: int, values: range) -> Rule:
        """The rule for one number. The call gets the smallest value with which it fails."""
        rule, smallest = find_rule(lambda value: self._fails(with_value(value)), known, values)
        self.step = with_value(smallest)
        return rule

    def _note_rule(
        self, kind: FindingKind, subject: str, rule: Rule, value_of: Callable[[Step], int]
    ) -> None:
        if not rule.always:
            self._note(kind, f"{subject} is {rule}", lambda step: rule.holds(value_of(step)))

    def _vary_flags(self) -> None:
        self._try(seed=0)
        if not self._try(all_ways=False):
            text = "the call is repeated, or its tensors are passed in another way"
            self._note(CALL_SHAPE, text, lambda step: step.all_ways)
        values = self.step.values
        if not self._try(values="normal"):
            self._note(
                CALL_VALUES,
                VALUES_IN_WORDS[values],
                lambda step: step.values in (values, values.removeprefix("few-")),
            )
        if not self._try(image=False):
            self._note(CALL_POSITION, "the position axes differ", lambda step: step.image)

    def _vary_layer(self) -> None:
        step, layers = self.step, self._calls.layers
        if step.layer is None:
            return
        layer_type = layers[step.layer].layer_type

        def fails_in(layer: int) -> bool | None:
            is_alike = layer in layers and layers[layer].layer_type == layer_type
            return self._fails(step._replace(layer=layer)) if is_alike else None

        rule, first = find_rule(fails_in, step.layer, range(max(layers) + 1))
        self.step = step._replace(layer=first)
        self._note_rule(LAYER_INDEX, "the layer index", rule, self._layer_of)
        if rule.always and layer_type == self._calls.spec.layer_type:
            self._try(layer=None)

    def _layer_of(self, step: Step) -> int:
        return self._calls.layer_spec(step).layer_index or 0

    def _vary_heads(self) -> None:
        step, calls = self.step, self._calls
        if calls.fixed_heads:
            return
        q_heads, kv_heads = own = calls.heads_of(step)
        usual = sorted({(1, 1), (2, 1), (2, 2), calls.heads, own, *shard_heads(calls)}, key=sum)
        results = {h: h == own or self._fails(step._replace(heads=h)) for h in usual}
        results = {heads: failed for heads, failed in results.items() if failed is not None}
        if all(results.values()):
            self.step = step._replace(heads=next(iter(results)))
            return
        most, group = max(q_heads, calls.heads[0]) + 1, q_heads // kv_heads
        # For each count: its name, the head counts for a value of it, its value, and its range.
        counts: list[tuple[str, Callable[[int], Heads], Callable[[Heads], int], range]] = [
            ("query heads", lambda n: (n, 1), lambda h: h[0], range(1, most)),
            ("key heads", lambda n: (n, n), lambda h: h[1], range(1, most)),
            ("query heads per key head", lambda n: (n * kv_heads, kv_heads),
             lambda h: h[0] // h[1], range(1, max(2 * group, 4) + 1)),
        ]  # fmt: skip
        if any(self._explain_heads(step, results, *count) for count in counts):
            return
        failing = [heads for heads, failed in results.items() if failed]
        self.step = step._replace(heads=failing[0])
        listed = " or ".join(f"{q} + {k}" for q, k in failing)
        text = f"there are {listed} query and key heads (of those tried)"
        self._note(CALL_SHAPE, text, lambda other: calls.heads_of(other) in failing)

    def _explain_heads(
        self,
        step: Step,
        results: Mapping[Heads, bool | None],
        name: str,
        heads_for: Callable[[int], Heads],
        count_of: Callable[[Heads], int],
        values: range,
    ) -> bool:
        """Whether a rule on this one count predicts `results`. If so, it is a condition."""
        heads_of = self._calls.heads_of
        known = count_of(heads_of(step))
        if not self._fails(step._replace(heads=heads_for(known))):
            return False
        rule = self._rule(lambda count: step._replace(heads=heads_for(count)), known, values)
        if any(rule.holds(count_of(heads)) != failed for heads, failed in results.items()):
            return False
        self._note_rule(CALL_SHAPE, f"the number of {name}", rule, lambda s: count_of(heads_of(s)))
        return True

    def _vary_rows(self) -> bool:
        """Whether the call fails without a batch."""
        step = self.step
        if self._try(rows=1):
            return True
        length = step.tokens // step.rows

        def with_rows(rows: int) -> Step:
            positions = islice(cycle(step.positions().tolist()), rows * length)
            return step._replace(runs=runs_of(positions), rows=rows)

        rule = self._rule(with_rows, step.rows, range(1, max(2 * step.rows, _MOST_ROWS)))
        self._note_rule(CALL_SHAPE, "the number of batch rows", rule, lambda other: other.rows)
        if not self._try(runs=runs_of(self.step.positions()[:length].tolist() * self.step.rows)):
            self._note(CALL_POSITION, "the rows have different positions", lambda _: True)
        if not self._try(runs=runs_of(self.step.positions()[::length].tolist())):
            text = f"a row has {length} tokens rather than one"
            self._note(CALL_SHAPE, text, lambda other: other.tokens > other.rows)
        return False

    def _vary_pattern(self) -> bool:
        """Whether the call fails with consecutive positions."""
        step = self.step
        runs = runs_of(step.positions().tolist())
        starts = (step.start, step.stop - step.tokens, self._wrong_position or 0)
        if len(runs) == 1 or any(self._try(runs=span(start, step.tokens)) for start in starts):
            self.step = self.step._replace(runs=runs_of(self.step.positions().tolist()))
            return True
        if any(self._try(runs=span(run[-1])) for run in runs[:_MOST_ROWS]):
            return True
        for start in (1, min(step.start, step.stop - 3)):
            pairs = {text: runs_of(pattern(start)) for text, pattern in _PATTERNS.items()}
            if failing := [text for text in pairs if self._fails(step._replace(runs=pairs[text]))]:
                self.step = step._replace(runs=pairs[failing[0]])
                is_any = len(failing) == len(_PATTERNS)
                text = "the positions are not consecutive" if is_any else " or ".join(failing)
                self._note(CALL_POSITION, text, lambda other: len(other.runs) > 1)
                return False
        self._drop_tokens()
        kept = self.step.runs
        text = f"the positions are {format_runs(kept)}, and not consecutive"
        self._note(CALL_POSITION, text, lambda other: other.runs == kept)
        return False

    def _drop_tokens(self) -> None:
        for size in (64, 16, 4, 1):
            for start in reversed(range(0, min(self.step.tokens, 16 * size), size)):
                positions = self.step.positions().tolist()
                if rest := positions[:start] + positions[start + size :]:
                    self._try(runs=runs_of(rest))

    def _vary_start_and_tokens(self) -> None:
        self._try(runs=span(0, self.step.tokens))
        step, end = self.step, self._calls.end
        fewest = 2 if step.values.startswith("nan") else 1
        most = min(max(4 * step.tokens, _TOKENS_TRIED), longest_call(self._calls, step.heads))
        counts = range(fewest, max(most, step.tokens) + 1)
        of_tokens = self._rule(
            lambda n: step._replace(runs=span(step.start, n)), step.tokens, counts
        )
        if self.step.tokens > fewest and self._try(runs=span(self.step.stop - fewest, fewest)):
            # It was not the number of tokens that mattered, but the position that they reached.
            step = self.step
            of_tokens = self._rule(
                lambda n: step._replace(runs=span(step.start, n)), fewest, counts
            )
        step = self.step
        starts = range(end - step.tokens + 1)
        of_start = self._rule(
            lambda at: step._replace(runs=span(at, step.tokens)), step.start, starts
        )
        self._note_rule(CALL_SHAPE, "the token count", of_tokens, lambda other: other.tokens)
        first = self.step.start
        if (
            step.tokens == 1
            and first
            and not of_start.always
            and self._fails(step._replace(runs=span(first - 1, 2)))
        ):
            self._note(
                CALL_POSITION,
                f"a token's position is {of_start}",
                lambda other: any(map(of_start.holds, other.positions().tolist())),
            )
        else:
            self._note_rule(
                CALL_POSITION, "the first position", of_start, lambda other: other.start
            )
