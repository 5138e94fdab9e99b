"""Positions: their type and shape, their limits, and the anchor that tells a call's length.

Positions are `[tokens]`, or `[axes, tokens]` for a spec with `axes`. They are int64, or float32
where a model's own are fractional.

Dynamic NTK and LongRoPE depend on `seq_len`, which engines take to be a call's largest position
plus one. So every call for such a spec holds `spec.anchor`, `seq_len − 1`, and none above it.
"""

import numpy as np
from numpy.typing import ArrayLike

from ropecheck.core.arrays import Array
from ropecheck.core.errors import InputError
from ropecheck.core.scalings import LongRope
from ropecheck.core.spec import RopeSpec

MAX_POSITION = 2**31 - 1
# For a spec that states no length of its own.
DEFAULT_CONTEXT = 4096
# The coordinates on each axis of a grid.
Coordinates = tuple[tuple[float, ...], ...]


def as_positions(values: ArrayLike) -> Array:
    """A user's numbers as int64 if all are whole, and else as float32. No value is changed."""
    given = np.asarray(values)
    if given.dtype.kind not in "iuf" and given.dtype.name != "bfloat16":
        raise InputError(f"positions is {given.dtype}; expected numbers")
    if given.size:
        _require_values(given)
    if given.dtype.kind in "iu" or np.array_equal(given, np.trunc(given)):
        return np.asarray(given, np.int64, order="C")
    narrowed = np.asarray(given, np.float32, order="C")
    if not np.array_equal(narrowed, given):
        raise InputError(f"positions is {given.dtype}; fractional positions must be float32")
    return narrowed


def require_positions(positions: Array, spec: RopeSpec) -> None:
    """Refuse a type, a shape or a value that a call for `spec` cannot have."""
    rows = (spec.axis_count,) if spec.axes else ()
    has_type = positions.dtype in (np.int64, np.float32)
    if not has_type or not positions.ndim or positions.shape[:-1] != rows:
        shape = f"[{spec.axis_count}, tokens]" if spec.axes else "[tokens]"
        raise InputError(
            f"positions is {positions.dtype} {list(positions.shape)}; "
            f"expected int64 {shape}, or float32 if they are fractional"
        )
    if positions.size:
        _require_values(positions)


def _require_values(positions: Array) -> None:
    lowest, highest = positions.min().item(), positions.max().item()
    if not np.isfinite([float(lowest), float(highest)]).all():
        raise InputError("a position is NaN or infinite")
    require_reach(lowest, highest)


def require_reach(lowest: float, highest: float) -> None:
    if max(-lowest, highest) > MAX_POSITION:
        beyond = highest if highest > MAX_POSITION else lowest
        raise InputError(f"position {beyond} is past the limit of ±{MAX_POSITION:,}")


def is_fractional(positions: Array) -> bool:
    return bool(positions.dtype == np.float32)


def on_every_axis(positions: Array, spec: RopeSpec) -> Array:
    """`[tokens]` in the shape that `spec` takes: the same on each axis, as those of text are.

    Positions that already have their axes are returned as they are.
    """
    if spec.axes is None or positions.ndim == 2:
        return positions
    return np.tile(positions, (spec.axis_count, 1))


def on_grid(grid: Coordinates, tokens: Array) -> Array:
    """`[axes, tokens]`: where these tokens of a grid lie, counted with the last axis fastest.

    The dtype is float32 if any coordinate of the grid is fractional, even one not asked for.
    """
    sizes = [len(axis) for axis in grid]
    with np.errstate(over="ignore"):
        given = np.concatenate(grid)
        is_whole = np.array_equal(given, np.trunc(given))
        values = as_positions(given if is_whole else given.astype(np.float32))
    starts = np.cumsum([0, *sizes[:-1]])
    return np.asarray(values[starts[:, None] + np.unravel_index(tokens, sizes)])


def first_axis(positions: Array) -> Array:
    """`[tokens]`: the one position by which a token is named in a report."""
    return positions if positions.ndim == 1 else np.asarray(positions[0])


def context(spec: RopeSpec) -> int:
    """The longest context, extension included."""
    return spec.max_position or spec.seq_len or DEFAULT_CONTEXT


def with_anchor(positions: Array, spec: RopeSpec) -> Array:
    """`positions` and then one more token, at the anchor on every axis, if `spec` has an anchor."""
    if spec.anchor is None:
        return positions
    token = np.full((*positions.shape[:-1], 1), spec.anchor, positions.dtype)
    return np.concatenate((positions, token), axis=-1)


def spec_for_call(spec: RopeSpec, positions: Array) -> RopeSpec:
    """`spec` with the `seq_len` that an engine infers from these positions."""
    if not spec.depends_on_length:
        return spec
    return spec.replace(seq_len=max(int(positions.max()), 0) + 1)


def spec_of_tables(spec: RopeSpec) -> RopeSpec:
    """One spec for all that differ only in the layer, or in a length that changes no frequency."""
    if spec.layer_index is None and not spec.depends_on_length:
        return spec
    length, original = spec.seq_len, spec.original_length
    if spec.depends_on_length and length and original:
        if length < original:
            length = 1
        elif length > original and isinstance(spec.scaling, LongRope):
            length = original + 1
    return spec.replace(layer_index=None, seq_len=length)
