"""Every position of a model's context, cut into segments and those into calls."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ropecheck.arrays import Array, numpy_dtype
from ropecheck.cases.case import Case, digest
from ropecheck.cases.for_model import name_prefix, rotating_specs
from ropecheck.cases.inputs import Stream, make_input
from ropecheck.cases.positions import MAX_POSITION, context, with_anchor
from ropecheck.errors import InputError
from ropecheck.models.model import Model
from ropecheck.spec import RopeSpec

MAX_SEGMENTS = 32
# Of q and k together in one call: enough that the cost of making a call does not count.
CALL_ELEMENTS = 1 << 20


@dataclass(frozen=True, eq=False)
class Series:
    """One spec at positions 0 to `stop` − 1, with one q head and one k head.

    Every call has the same values, since it is the position that is under test.
    """

    prefix: str
    spec: RopeSpec
    dtype: str
    stop: int

    @property
    def call_tokens(self) -> int:
        return min(CALL_ELEMENTS // (2 * self.spec.head_dim), 4096)

    @cached_property
    def _values(self) -> list[Array]:
        stream, tokens = Stream("sweep"), np.zeros(self.call_tokens + 1, np.int64)
        return [make_input("normal", stream, self.spec, tokens, 1, self.dtype) for _ in "qk"]

    def case(self, start: int, stop: int) -> Case:
        """The call from `start`. If the length matters, position seq_len − 1 follows the rest."""
        positions = np.arange(start, stop, dtype=np.int64)
        if self.spec.axes is not None:
            # Each axis gets the same positions in another order, so each pair meets them all.
            count = self.spec.axis_count
            shifts = [axis * len(positions) // count for axis in range(count)]
            positions = np.stack([np.roll(positions, shift) for shift in shifts])
        positions = with_anchor(positions, self.spec)
        q, k = (values[: positions.shape[-1]] for values in self._values)
        return Case(f"{self.prefix}sweep", self.spec, q, k, positions)


@dataclass(frozen=True)
class Segment:
    """A run of positions that is reported as one case."""

    series: Series
    positions: range

    @property
    def name(self) -> str:
        return f"{self.series.prefix}positions-{self.positions[0]}-to-{self.positions[-1]}"

    @property
    def group(self) -> str:
        return self.name

    @property
    def id(self) -> str:
        series, positions = self.series, self.positions
        return digest(
            "sweep", series.spec.identity(), series.dtype, positions.start, positions.stop
        )

    def calls(self) -> Iterator[range]:
        size = self.series.call_tokens
        return (self.positions[at : at + size] for at in range(0, len(self.positions), size))


def model_segments(model: Model, dtype: str, max_position: int | None) -> list[Segment]:
    """Segments over the positions below `max_position`, which defaults to the model's context."""
    numpy_dtype(dtype)
    if max_position is not None and not 1 <= max_position <= MAX_POSITION + 1:
        raise InputError(f"--max-position must be from 1 to {MAX_POSITION + 1:,}")
    segments = []
    for spec in rotating_specs(model):
        for series in _series(model, spec, dtype, max_position or context(spec)):
            calls = -(-series.stop // series.call_tokens)
            size = -(-calls // MAX_SEGMENTS) * series.call_tokens
            whole = range(series.stop)
            segments += [Segment(series, whole[at : at + size]) for at in whole[::size]]
    return segments


def _series(model: Model, spec: RopeSpec, dtype: str, stop: int) -> list[Series]:
    prefix = name_prefix(spec)
    if not spec.depends_on_length:
        return [Series(prefix, spec, dtype, stop)]
    if model.length == "configured":
        return [Series(prefix, spec.replace(seq_len=max(spec.seq_len or 0, stop)), dtype, stop)]
    # Both sides of the switch have frequencies of their own.
    lengths = sorted({min(spec.original_length or stop, stop), stop})
    return [
        Series(f"{prefix}length-{length}-", spec.replace(seq_len=length), dtype, length)
        for length in lengths
    ]
