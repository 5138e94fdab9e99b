"""Reducing scores to a grid over position and pair, whose size does not depend on the case's."""

import math
from typing import NamedTuple

import numpy as np

from ropecheck.cases.positions import first_axis
from ropecheck.core.arrays import Array, Floats, Positions
from ropecheck.judge.yardstick import UNCHECKED
from ropecheck.results import CELL_LETTERS, CELL_LEVELS, UNBOUNDED, ErrorMap

MAX_SIDE = 32
_LETTERS = np.frombuffer(CELL_LETTERS.encode(), np.uint8)
# A cell's letter is the first whose end is not below its score.
_ENDS = np.array([UNCHECKED, 0, *CELL_LEVELS])

# Each row's lowest and highest position, in rising order.
Spans = tuple[tuple[int | float, int | float], ...]


class Rows(NamedTuple):
    """`of_tokens` is each token's row, int32 `[tokens]`."""

    spans: Spans
    of_tokens: Array


def spans_over(positions: Array | range) -> Spans:
    """At most `MAX_SIDE` rows with equal shares of `positions`, which are distinct and rising."""
    count = min(MAX_SIDE, len(positions))
    starts = [len(positions) * row // count for row in range(count)]
    stops = [*starts[1:], len(positions)]
    ends = np.array([(positions[a], positions[b - 1]) for a, b in zip(starts, stops, strict=True)])
    return tuple(map(tuple, ends.tolist()))


def rows_for(positions: Positions, spans: Spans | None = None) -> Rows:
    """Place tokens by their first axis. Without `spans`, those cover just these positions."""
    named_by = first_axis(positions)
    if spans is None:
        rising = np.sort(named_by)
        spans = spans_over(rising[np.append(True, rising[1:] != rising[:-1])])
    after = np.searchsorted([low for low, _ in spans], named_by, side="right")
    return Rows(spans, np.maximum(after - 1, 0).astype(np.int32))


def error_map(spans: Spans, cells: Floats, limit: float) -> ErrorMap:
    """`cells` is `[rows, pairs]`."""
    unit, pairs = float(limit or 1), cells.shape[1]
    width = math.ceil(pairs / MAX_SIDE)
    columns = np.maximum.reduceat(cells, range(0, pairs, width), axis=1)
    levels = np.searchsorted(_ENDS, np.where(columns > 0, columns / unit, columns))
    # A finite score past the highest level is still not an unbounded one.
    levels = np.where(np.isinf(columns), levels, np.minimum(levels, len(_ENDS) - 1))
    return ErrorMap(
        positions=spans,
        by_position=tuple(
            None if score == UNCHECKED else float(f"{min(score, UNBOUNDED):.6g}")
            for score in columns.max(axis=1).tolist()
        ),
        pairs=pairs,
        pairs_per_column=width,
        unit=unit,
        cells=tuple(row.tobytes().decode() for row in _LETTERS[levels]),
    )
