"""A sequence of one repeated token: how it is fed to an engine, and what is recorded of it."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from ropecheck.audit.reading import Attended, concatenated
from ropecheck.core.arrays import Array

# Of a longer sequence, only the tokens near the edges of its calls and near its end are recorded.
_MOST_TOKENS_RECORDED = 1024
_NEAR_AN_EDGE, _NEAR_THE_END = 2, 64


class Schedule(NamedTuple):
    """First `prompt` tokens are fed in calls of `chunk`, and then `decoded` one at a time.

    A token's index counts the tokens that were fed before it, apart from padding.

    Attributes:
        padding: the sequence is the second row of a batch, whose first row is this much longer.
        packed: the prompt is one call that holds separate sequences of these lengths.
        dropped: these tokens are removed from the cache after the prompt. If they end the prompt,
            its prefix is reused. Otherwise the later tokens move down, which is a context shift.
        resumed: the tokens that are fed in one call after that, before decoding.
    """

    prompt: int
    chunk: int
    decoded: int = 0
    padding: int = 0
    packed: tuple[int, ...] = ()
    dropped: range = range(0)
    resumed: int = 0

    @property
    def tokens(self) -> int:
        return self.prompt + self.resumed + self.decoded

    @property
    def prompt_calls(self) -> list[int]:
        """The tokens that each call of the prompt feeds to one row, padding included."""
        width = self.padding + self.prompt
        return [min(self.chunk, width - start) for start in range(0, width, self.chunk)]

    @property
    def later_calls(self) -> list[int]:
        return [self.resumed] * bool(self.resumed) + [1] * self.decoded

    @property
    def calls(self) -> list[int]:
        return self.prompt_calls + self.later_calls

    @property
    def shifts_context(self) -> bool:
        return bool(self.dropped) and self.dropped.stop < self.prompt

    def remaining(self) -> Array:
        """The indices of the tokens that are not dropped."""
        return np.delete(np.arange(self.tokens), self.dropped)

    def positions(self) -> Array:
        """By index, the position that each remaining token should have in the end."""
        if self.packed:
            return np.concatenate([np.arange(length) for length in self.packed])
        indices = np.arange(self.tokens)
        return np.where(indices >= self.dropped.stop, indices - len(self.dropped), indices)

    def recorded(self) -> Array:
        """The indices of the tokens whose keys are recorded."""
        indices = self.remaining()
        if self.tokens <= _MOST_TOKENS_RECORDED:
            return indices
        is_near_an_edge = (indices + _NEAR_AN_EDGE) % self.chunk < 2 * _NEAR_AN_EDGE
        return np.compress(is_near_an_edge | (indices >= self.tokens - _NEAR_THE_END), indices)


class Rows(NamedTuple):
    """One layer's tensors for some tokens of a sequence, whose `indices` are in rising order."""

    indices: Array
    attended: Attended

    def among(self, indices: Array) -> "Rows":
        chosen = np.flatnonzero(np.isin(self.indices, indices))
        return Rows(self.indices[chosen], self.attended.take(chosen))


class SequenceReading(NamedTuple):
    """By layer: each token's tensors as they were when it was fed, and the cache in the end.

    Attributes:
        warm_up: the tokens before this position have another input than the later ones, because
            attention convolves each token with those before it.
    """

    written: dict[int, Rows]
    cached: dict[int, Rows]
    warm_up: int = 0


class Recorder:
    """Collects a `SequenceReading` while an engine runs a schedule."""

    def __init__(self, schedule: Schedule) -> None:
        self._schedule, self._recorded = schedule, schedule.recorded()
        self._written: dict[int, list[Rows]] = defaultdict(list)
        self._cached: dict[int, Rows] = {}

    def wrote(self, layer: int, indices: Array, attended: Attended) -> None:
        """Padding has negative indices."""
        self._written[layer].append(Rows(indices, attended.thinned()).among(self._recorded))

    def wrote_in_call(self, layer: int, call: int, attended: Attended) -> None:
        """`attended` has the tokens of the schedule's call with this number, padding included."""
        start = sum(self._schedule.calls[:call]) - self._schedule.padding
        self.wrote(layer, start + np.arange(len(attended.k)), attended)

    def holds(self, layer: int, indices: Array, attended: Attended) -> None:
        self._cached[layer] = _in_order(Rows(indices, attended.thinned()).among(self._recorded))

    def holds_latest(self, layer: int, attended: Attended) -> None:
        """`attended` has the last tokens of the sequence in order, or all, after any padding."""
        indices = self._schedule.remaining()[-len(attended.k) :]
        self.holds(layer, indices, attended.take(slice(-len(indices), None)))

    def reading(self) -> SequenceReading:
        """Of an engine that showed only its cache, that stands for what was written as well."""
        written = {
            layer: _in_order(
                Rows(
                    np.concatenate([part.indices for part in parts]),
                    concatenated([part.attended for part in parts]),
                )
            )
            for layer, parts in self._written.items()
        }
        return SequenceReading(written or self._cached, self._cached)


def _in_order(rows: Rows) -> Rows:
    order = np.argsort(rows.indices)
    return Rows(rows.indices[order], rows.attended.take(order))
