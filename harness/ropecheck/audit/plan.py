"""The positions at which an audit runs the lone token, and the calls that they go in."""

from typing import NamedTuple

import numpy as np

from ropecheck.audit.engine import Loaded
from ropecheck.cases.positions import context
from ropecheck.core.arrays import Array
from ropecheck.core.scalings import DynamicNTK
from ropecheck.models import Model

# The context is cut into this many equal parts, and each gets positions drawn at random.
_PARTS = 32
_FIRST_POSITIONS = 4
# Where a rotation depends on the length, but no longer context is needed to pick its table.
_SHORT_LENGTH = 256


class Extent(NamedTuple):
    """Which positions an audit covers.

    Attributes:
        end: the first position that it leaves out.
        text_only: a token has the same position on every axis.
        seed: for the positions that are drawn at random.
    """

    end: int
    text_only: bool = False
    seed: int = 0


class Batch(NamedTuple):
    """Tokens that are judged together. The first is at position 0, and shows the rotation's input.

    Attributes:
        positions: `[tokens]`, or `[axes, tokens]` if the engine takes axes.
        seq_len: what dynamic NTK and LongRoPE should see, if that is the call's to decide.
        length: the shortest context to configure in which they do the same.
        label: starts the names of its results.
        names_types: those names also give each layer's type.
    """

    positions: Array
    seq_len: int | None = None
    length: int | None = None
    label: str = ""
    names_types: bool = True


def longest_context(model: Model) -> int:
    return max(context(spec) for spec in model.specs)


def switch_length(model: Model) -> int | None:
    """The longest call that has the short rotation, in a model whose rotation depends on that."""
    lengths = [spec.original_length for spec in model.specs if spec.depends_on_length]
    return min(filter(None, lengths), default=None)


def is_dynamic(model: Model) -> bool:
    """Whether every length past the switch has a rotation of its own."""
    return any(isinstance(spec.scaling, DynamicNTK) for spec in model.specs)


def lone_calls(model: Model, loaded: Loaded, extent: Extent) -> list[Batch]:
    """One call, or one on each side of the length at which the rotation changes."""
    end, switch = extent.end, switch_length(model)
    has_axes = loaded.takes_axes and not extent.text_only
    axes = max(spec.axis_count for spec in model.specs) if has_axes else 0
    originals = filter(None, (spec.original_length for spec in model.specs))
    edges = [*loaded.windows, *originals]
    # A position is cheaper where the engine takes them all in one batch.
    per_part = 1 if loaded.one_by_one else 3

    def positions(stop: int) -> Array:
        return choose_positions(stop, edges, per_part, extent.seed)

    if switch is None:
        return [Batch(_on_axes(positions(end), axes))]
    if model.length == "configured":
        configured = next(spec.seq_len for spec in model.specs if spec.depends_on_length)
        return [Batch(_on_axes(positions(end), axes), None, min(configured or end, switch + 1))]

    # Just short of the switch, where transformers drops what an earlier long call left behind.
    short_end = max(min(switch - 1, end), 2)
    short = _on_axes(positions(short_end), axes)
    calls = [Batch(short, short_end, min(short_end, _SHORT_LENGTH), f"length {short_end}")]
    if end > switch:
        long = positions(end)
        if loaded.one_by_one:
            # Each is a call of its own, so keep those that turn as they do in the longest call.
            long = long[(long == 0) | (long >= (end - 1 if is_dynamic(model) else switch))]
        calls.append(Batch(_on_axes(long, axes), end, switch + 1, f"length {end}"))
    return calls


def choose_positions(end: int, edges: list[int], per_part: int, seed: int) -> Array:
    """Positions below `end`, in rising order from 0.

    They are the first few and the last; both sides of each of `edges` and of each power of two;
    three times each power of two, where a chunk starts; and `per_part` random ones in every
    thirty-second of the range, which are odd and even in turn.
    """
    powers = [1 << exponent for exponent in range(end.bit_length())]
    chosen = {*range(_FIRST_POSITIONS), end - 1, *(3 * power for power in powers)}
    chosen |= {position for edge in (*powers, *edges) for position in (edge - 1, edge)}
    random = np.random.default_rng(seed)
    for part in range(_PARTS):
        start, stop = (-(-end * each // _PARTS) for each in (part, part + 1))
        for turn in range(per_part):
            candidates = range(start + (start + part + turn) % 2, stop, 2) or range(start, stop)
            if candidates:
                chosen.add(candidates[random.integers(len(candidates))])
    return np.array(sorted(position for position in chosen if position < end), np.int64)


def _on_axes(positions: Array, axes: int) -> Array:
    """The positions on all axes at once, as text has them, and then with another on each axis."""
    if not axes:
        return positions
    later = positions[1:]
    apart = np.stack([np.roll(later, axis * len(later) // axes) for axis in range(axes)])
    return np.hstack((np.tile(positions, (axes, 1)), apart))
