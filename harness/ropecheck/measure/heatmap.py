"""Reducing scores to a grid over position and pair, whose size does not depend on the case's."""

import numpy as np

from ropecheck.arrays import Floats, Positions
from ropecheck.results import CELL_LETTERS, CELL_LEVELS, UNBOUNDED, ErrorMap

MAX_SIDE = 32
UNCHECKED = -1.0
_LETTERS = np.frombuffer(CELL_LETTERS.encode(), np.uint8)
# A cell's letter is the first whose end is not below its score.
_ENDS = np.array([UNCHECKED, 0, *CELL_LEVELS])


def split_evenly(count: int, parts: int) -> list[range]:
    """At most `parts` runs that cover `range(count)`, none of them empty."""
    parts = min(parts, count)
    return [range(count * part // parts, count * (part + 1) // parts) for part in range(parts)]


class HeatMap:
    def __init__(self, positions: Positions | range, pairs: int) -> None:
        """`positions` are all that will be added, distinct and rising."""
        runs = split_evenly(len(positions), MAX_SIDE)
        self._rows = tuple((int(positions[run[0]]), int(positions[run[-1]])) for run in runs)
        self._starts = np.array([start for start, _ in self._rows])
        self._pairs = pairs
        self._width = -(-pairs // MAX_SIDE)
        self._cells = np.full((len(runs), -(-pairs // self._width)), UNCHECKED)

    def _row(self, positions: Positions) -> Positions:
        return np.searchsorted(self._starts, positions, side="right") - 1

    def add(self, positions: Positions, scores: Floats) -> None:
        """`scores` is `[tokens, pairs]`, with `UNCHECKED` where there is none."""
        columns = np.maximum.reduceat(scores, range(0, self._pairs, self._width), axis=1)
        np.maximum.at(self._cells, self._row(positions), columns)

    def add_zeros(self, positions: Positions) -> None:
        rows = np.flatnonzero(np.bincount(self._row(positions)))
        self._cells[rows] = np.maximum(self._cells[rows], 0)

    def finish(self, limit: float) -> ErrorMap:
        unit = float(limit or 1)
        levels = np.searchsorted(_ENDS, np.where(self._cells > 0, self._cells / unit, self._cells))
        # A finite score past the highest level is still not an unbounded one.
        levels = np.where(np.isinf(self._cells), levels, np.minimum(levels, len(_ENDS) - 1))
        return ErrorMap(
            positions=self._rows,
            by_position=tuple(
                None if score == UNCHECKED else float(f"{min(score, UNBOUNDED):.6g}")
                for score in self._cells.max(axis=1).tolist()
            ),
            pairs=self._pairs,
            pairs_per_column=self._width,
            unit=unit,
            cells=tuple(row.tobytes().decode() for row in _LETTERS[levels]),
        )
