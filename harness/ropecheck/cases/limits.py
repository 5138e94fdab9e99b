"""`PositionLimits`: what `--max-position` and `--text-only` allow, and cutting a case to fit."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ropecheck.cases.case import Case, Source
from ropecheck.cases.positions import first_axis, on_every_axis
from ropecheck.core.arrays import Array
from ropecheck.core.spec import RopeSpec


class PositionLimits(NamedTuple):
    """The positions that a port supports. They never change a spec, so the rotation stays the same.

    Attributes:
        max_position: only positions from 0 to this − 1.
        text_only: only the same position on every axis.
    """

    max_position: int | None = None
    text_only: bool = False

    def in_range(self, positions: Array, spec: RopeSpec) -> Array:
        """bool `[tokens]`: which tokens `max_position` allows."""
        rows = np.atleast_2d(positions)
        if self.max_position is None:
            return np.ones(rows.shape[1], bool)
        # A shift's positions are distances, and a grid's coordinates may be centred on 0.
        is_signed = spec.op == "shift" or spec.part is not None
        allowed = (np.abs(rows) < self.max_position) & (is_signed | (rows >= 0))
        return np.asarray(allowed.all(axis=0))

    def allow(self, case: Case) -> bool:
        """Whether the whole case is within the limits."""
        if self.text_only and (case.positions != first_axis(case.positions)).any():
            return False
        return bool(self.in_range(case.positions, case.spec).all())

    def cut(self, case: Case) -> Case | None:
        """The part of `case` that is within the limits, or None if there is none.

        A case that is within them is returned as it is, and so keeps its id.
        """
        if self.allow(case):
            return case
        spec, positions = case.spec, case.positions
        if self.text_only and positions.ndim == 2:
            # The largest of a token's positions keeps the anchor, on whichever axis that was.
            row = positions[0] if spec.anchor is None else positions.max(axis=0)
            positions = on_every_axis(row, spec)
        kept = self.in_range(positions, spec)
        # Without its anchor, a port would take the call for a shorter one, with other frequencies.
        loses_anchor = spec.anchor is not None and (positions[..., ~kept] == spec.anchor).any()
        if loses_anchor or not kept.any():
            return None
        kept_positions = np.ascontiguousarray(positions[..., kept])
        return Case(case.name, spec, case.q[kept], case.k[kept], kept_positions)

    def cut_source(self, source: Source) -> Source:
        """The source of the cut case. One that cannot be cut is marked as out of scope."""
        if self == PositionLimits():
            return source
        cut = self.cut(source.load())
        if cut is None:
            reason = f"left out by --max-position {self.max_position}: it needs other positions"
            return replace(source, out_of_scope=reason)

        def load() -> Case:
            case = source.load()
            return self.cut(case) or case

        return replace(source, load=load, tokens=cut.tokens, elements=cut.q.size + cut.k.size)
