"""A sweep's inputs: every position of a model's context or grid, in segments made of calls."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ropecheck.cases.case import Case, digest, require_size
from ropecheck.cases.for_model import grid_within, name_prefix, rotating_specs
from ropecheck.cases.inputs import Stream, make_input
from ropecheck.cases.limits import PositionLimits
from ropecheck.cases.narrowing import LeftOut, narrow
from ropecheck.cases.operation import sized_for_norm
from ropecheck.cases.positions import (
    MAX_POSITION,
    Coordinates,
    context,
    on_every_axis,
    on_grid,
    with_anchor,
)
from ropecheck.cases.selection import model_notes, settings_model, settings_request
from ropecheck.core.arrays import Array, numpy_dtype
from ropecheck.core.errors import InputError
from ropecheck.core.spec import RopeSpec
from ropecheck.models.model import Model
from ropecheck.options.settings import Settings
from ropecheck.results import Shard

MAX_SEGMENTS = 32
# The elements of q and k in one call. It is large enough that the overhead of a call is negligible.
CALL_ELEMENTS = 1 << 20
CALL_TOKENS = 4096
_ONE_HEAD_EACH = (1, 1)


@dataclass(frozen=True, eq=False)
class Series:
    """One spec at tokens 0 to `stop` − 1. Every call has the same values.

    Token i lies at position i, or at −i if the series goes `back`. On a grid it is the ith token.
    `heads` counts those of q and of k. `text` gives every axis the same position. `anchored` is
    False where the length is configured, and the anchor lies past `--max-position`.
    """

    prefix: str
    spec: RopeSpec
    dtype: str
    stop: int
    heads: tuple[int, int] = _ONE_HEAD_EACH
    max_tokens: int | None = None
    back: bool = False
    grid: Coordinates | None = None
    text: bool = False
    anchored: bool = True

    @property
    def token_elements(self) -> int:
        return sum(self.heads) * self.spec.head_dim

    @property
    def anchor_tokens(self) -> int:
        """How many tokens are appended to each call: 1 for the anchor, or 0."""
        return int(self.anchored and self.spec.anchor is not None)

    @cached_property
    def call_tokens(self) -> int:
        tokens = min(CALL_ELEMENTS // self.token_elements, CALL_TOKENS)
        if self.max_tokens is not None:
            tokens = min(tokens, self.max_tokens - self.anchor_tokens)
        return max(tokens, 1)

    @cached_property
    def _values(self) -> list[Array]:
        stream, tokens = Stream("sweep"), np.zeros(self.call_tokens + 1, np.int64)
        values = [
            make_input("normal", stream, self.spec, tokens, heads, self.dtype)
            for heads in self.heads
        ]
        norm = self.spec.norm
        return [sized_for_norm(x, norm) for x in values] if norm else values

    def _positions(self, start: int, stop: int) -> Array:
        tokens = np.arange(start, stop, dtype=np.int64)
        if self.grid is not None:
            positions = on_grid(self.grid, tokens)
        elif self.spec.axes is not None and not self.text:
            # Each axis gets the same positions in another order, so each pair meets them all.
            count = self.spec.axis_count
            shifts = [axis * len(tokens) // count for axis in range(count)]
            positions = np.stack([np.roll(tokens, shift) for shift in shifts])
        else:
            positions = on_every_axis(tokens, self.spec)
        return -positions if self.back else positions

    def _with_anchor(self, positions: Array) -> Array:
        return with_anchor(positions, self.spec) if self.anchored else positions

    def case(self, start: int, stop: int) -> Case:
        """The call with these tokens, and then the anchor if the spec has one."""
        positions = self._with_anchor(self._positions(start, stop))
        q, k = (values[: positions.shape[-1]] for values in self._values)
        return Case(f"{self.prefix}sweep", self.spec, q, k, positions)

    def case_of(self, tokens: Sequence[int]) -> Case:
        """These tokens, each with the position and the values that it had in its call."""
        columns = []
        for token in tokens:
            start = token - token % self.call_tokens
            call = self._positions(start, min(start + self.call_tokens, self.stop))
            columns.append(call[..., token - start])
        positions = self._with_anchor(np.stack(columns, axis=-1))
        rows = [token % self.call_tokens for token in tokens]
        if self.anchor_tokens:
            rows.append(self.call_tokens)
        q, k = (values[rows] for values in self._values)
        return Case(f"{self.prefix}sweep", self.spec, q, k, positions)


@dataclass(frozen=True)
class Segment:
    """A run of a series' tokens that is reported as one case."""

    series: Series
    positions: range
    out_of_scope = None
    beyond_budget = False

    @property
    def name(self) -> str:
        unit = "positions" if self.series.grid is None else "tokens"
        return f"{self.series.prefix}{unit}-{self.positions[0]}-to-{self.positions[-1]}"

    @property
    def group(self) -> str:
        return self.name

    @property
    def tokens(self) -> int:
        """The token count of its largest call."""
        return min(len(self.positions), self.series.call_tokens) + self.series.anchor_tokens

    @property
    def elements(self) -> int:
        return len(self.positions) * self.series.token_elements

    @property
    def id(self) -> str:
        series, positions = self.series, self.positions
        parts = [series.spec.identity(), series.dtype, positions.start, positions.stop]
        # These are hashed only when set, so that plain sweeps keep their released ids.
        if (series.heads, series.back, series.grid) != (_ONE_HEAD_EACH, False, None):
            parts += [series.heads, series.back, series.grid]
        if series.text:
            parts.append("text")
        return digest("sweep", *parts)

    def calls(self) -> Iterator[range]:
        size = self.series.call_tokens
        return (self.positions[at : at + size] for at in range(0, len(self.positions), size))


class SweepSelection(NamedTuple):
    """The segments of one sweep. The other fields are as in `Selection`."""

    segments: list[Segment]
    left_out: list[LeftOut]
    model: Model
    shard: Shard | None
    notes: list[str]


def select_segments(settings: Settings, max_position: int | None = None) -> SweepSelection:
    model = settings_model(settings)
    if model is None:
        raise InputError("a sweep needs --model")
    every = model_segments(model, settings.dtype or "float32", max_position, settings)
    chosen = narrow(every, settings, _segment_id, _segment_id)
    notes = model_notes(model, settings) + chosen.notes
    return SweepSelection(chosen.kept, chosen.left_out, model, chosen.shard, notes)


def _segment_id(segment: Segment) -> str:
    return segment.id


def model_segments(
    model: Model, dtype: str, max_position: int | None, settings: Settings | None = None
) -> list[Segment]:
    """Segments over the model's context, as far as the settings' limit.

    `max_position` is the flag's value. Unlike a port's declared limit, it can lie past the context.
    """
    numpy_dtype(dtype)
    if max_position is not None and not 1 <= max_position <= MAX_POSITION + 1:
        raise InputError(f"--max-position must be from 1 to {MAX_POSITION + 1:,}")
    settings = settings or Settings()
    request = settings_request(settings, model)
    limits = PositionLimits(max_position or settings.max_position, settings.text_only)
    heads = (model.q_heads, model.kv_heads) if settings.heads else _ONE_HEAD_EACH
    segments = []
    for plain in rotating_specs(model, query_scale=settings.query_scale):
        spec = request.spec(plain)
        require_size(1, sum(heads), spec.head_dim)
        stop = max_position or min(context(spec), limits.max_position or context(spec))
        whole = Series(name_prefix(spec), spec, dtype, stop, heads, settings.max_tokens)
        whole = replace(whole, text=settings.text_only and spec.axes is not None)
        for series in _variants(whole, model, limits):
            segments += _cut(series)
            if spec.op == "shift":
                segments += _cut(replace(series, prefix=f"{series.prefix}back-", back=True))
    return segments


def _variants(series: Series, model: Model, limits: PositionLimits) -> list[Series]:
    """The series on the model's grid, or at each length that gives other frequencies."""
    spec, stop = series.spec, series.stop
    if (grid := grid_within(model, limits)) is not None:
        return [replace(series, grid=grid, stop=math.prod(map(len, grid)))]
    if not spec.depends_on_length:
        return [series]
    if model.length == "configured":
        length = max(spec.seq_len or 0, stop)
        anchored = length <= (limits.max_position or length)
        return [replace(series, spec=spec.replace(seq_len=length), anchored=anchored)]
    return [
        replace(
            series,
            prefix=f"{series.prefix}length-{length}-",
            spec=spec.replace(seq_len=length),
            stop=length,
        )
        for length in sorted({min(spec.original_length or stop, stop), stop})
    ]


def _cut(series: Series) -> list[Segment]:
    calls = math.ceil(series.stop / series.call_tokens)
    size = math.ceil(calls / MAX_SEGMENTS) * series.call_tokens
    tokens = range(series.stop)
    return [Segment(series, tokens[at : at + size]) for at in tokens[::size]]
