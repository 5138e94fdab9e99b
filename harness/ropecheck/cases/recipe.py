"""`Recipe`: a short description from which a case is built."""

import math
from functools import partial
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np

from ropecheck.cases.case import Case, Marks, Source, declared_group, require_size
from ropecheck.cases.inputs import InputKind, Stream, make_input
from ropecheck.cases.positions import Coordinates, first_axis, on_every_axis, on_grid, require_reach
from ropecheck.core.arrays import Array, DType
from ropecheck.core.errors import InputError
from ropecheck.core.spec import RopeSpec

Count = Annotated[int, msgspec.Meta(ge=1)]


class Span(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Positions from `start` up to, but not including, `stop`: each `step`, or `random` of them."""

    stop: int
    start: int = 0
    step: Count = 1
    random: Count | None = None

    def __post_init__(self) -> None:
        if self.stop <= self.start:
            raise InputError(f"stop ({self.stop}) must be above start ({self.start})")
        if self.random and self.step != 1:
            raise InputError("give step or random, not both")
        require_reach(self.start, self.stop - 1)

    def __len__(self) -> int:
        return self.random or len(range(self.start, self.stop, self.step))

    def draw(self, stream: Stream) -> Array:
        if self.random:
            return stream.integers(self.start, self.stop, (self.random,))
        return np.arange(self.start, self.stop, self.step, dtype=np.int64)


class Recipe(Marks, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The values depend on `seed` and not on the name, so a renamed case keeps its id.

    With `axes`, each axis gets the positions in another order, unless one of these is given:
        text: every axis has the same positions.
        grid: the coordinates on each axis. `positions` then counts its tokens, row by row.
    """

    name: str
    spec: RopeSpec
    positions: tuple[int | Span, ...]
    inputs: InputKind = "normal"
    dtype: DType = "float32"
    q_heads: Count = 2
    kv_heads: Count = 1
    seed: int = 0
    text: bool = False
    grid: Coordinates | None = None

    def __post_init__(self) -> None:
        require_size(self.tokens, self.q_heads + self.kv_heads, self.spec.head_dim)
        if self.grid is not None:
            self._check_grid(self.grid)

    def _check_grid(self, grid: Coordinates) -> None:
        if self.text:
            raise InputError("give text or grid, not both")
        if len(grid) != max(self.spec.axis_count, 1):
            raise InputError(f"grid has {len(grid)} axes, but `axes` has {self.spec.axis_count}")
        if self.spec.anchor is not None:
            raise InputError("a grid has no length for dynamic or longrope scaling to read")
        size = math.prod(map(len, grid))
        if any(span.start < 0 or span.stop > size for span in self._spans()):
            raise InputError(f"with a grid, positions count its tokens, from 0 to {size - 1}")
        on_grid(grid, np.zeros(1, np.int64))

    @property
    def tokens(self) -> int:
        return sum(map(len, self._spans()))

    def _spans(self) -> list[Span]:
        return [
            item if isinstance(item, Span) else Span(start=item, stop=item + 1)
            for item in self.positions
        ]

    def _positions(self, stream: Stream) -> Array:
        drawn = np.concatenate([span.draw(stream) for span in self._spans()])
        if self.grid is not None:
            rows = on_grid(self.grid, drawn)
            return rows if self.spec.axes else first_axis(rows)
        if self.text or self.spec.axes is None:
            return on_every_axis(drawn, self.spec)
        # The axes must differ widely, or a slow pair would not show which one it reads.
        others = [
            stream.shuffled(drawn) if len(drawn) > 2 else drawn // (axis + 1)
            for axis in range(1, self.spec.axis_count)
        ]
        return np.stack([drawn, *others])

    def build(self) -> Case:
        stream = Stream(f"{self.seed} {self.inputs} {self.spec.head_dim} {self.spec.rotary_dim}")
        positions = self._positions(stream)
        q, k = (
            make_input(self.inputs, stream, self.spec, positions, heads, self.dtype)
            for heads in (self.q_heads, self.kv_heads)
        )
        return Case(self.name, self.spec, q, k, positions)

    def source(self, path: Path | None = None) -> Source:
        elements = self.tokens * (self.q_heads + self.kv_heads) * self.spec.head_dim
        return Source(
            self.name,
            partial(Recipe.build, self),
            path,
            self.tokens,
            elements,
            declared_group(self.name),
            **self.set_marks(),
        )
