"""The ways in which a port can misread the positions of a call."""

from collections.abc import Callable
from typing import Literal

import numpy as np

from ropecheck.core.arrays import Array, Positions

PositionReading = Literal[
    "given",
    "index",
    "consecutive",
    "first",
    "int32",
    "index in run",
    "first of run",
    "first offset",
    "offset and index",
]
HeadReading = Literal["own and head", "first and head", "head", "head's token"]


def _index(at: Positions) -> Array:
    return np.broadcast_to(np.arange(at.shape[-1]), at.shape)


def _run_starts(at: Positions) -> Array:
    """For each token, the index of the first one in its run of consecutive positions."""
    breaks = np.atleast_2d(np.diff(at, prepend=at[..., :1]) != 1).any(axis=0)
    return np.maximum.accumulate(np.where(breaks, np.arange(at.shape[-1]), 0))


def _as_int32(at: Positions) -> Array:
    return at.astype("<i8", order="C").view("<i4")[..., : at.shape[-1]].astype(np.int64)


# From the positions of a whole call, to others of the same shape.
READINGS: dict[PositionReading, Callable[[Positions], Array]] = {
    "given": lambda at: at,
    "index": _index,
    "consecutive": lambda at: at[..., :1] + _index(at),
    "first": lambda at: np.broadcast_to(at[..., :1], at.shape),
    "int32": _as_int32,
    "index in run": lambda at: _index(at) - _run_starts(at),
    "first of run": lambda at: at[..., _run_starts(at)],
    "first offset": lambda at: at[..., :1] + _index(at) - _run_starts(at),
    "offset and index": lambda at: at[..., _run_starts(at)] + _index(at),
}

# For a port that takes the head axis for the token axis. From the positions of a whole call and
# the heads' indices, to an array that broadcasts to `[…, tokens, heads]`.
HEAD_READINGS: dict[HeadReading, Callable[[Positions, Array], Array]] = {
    "own and head": lambda at, heads: at[..., None] + heads,
    "first and head": lambda at, heads: at[..., _run_starts(at), None] + heads,
    "head": lambda at, heads: heads,
    "head's token": lambda at, heads: at[..., None, heads % at.shape[-1]],
}
