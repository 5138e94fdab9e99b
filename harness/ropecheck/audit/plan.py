"""What an audit asks of an engine: the positions of the lone token, and the sequences."""

from typing import NamedTuple

import numpy as np

from ropecheck.audit.engine import Loaded, Schedule
from ropecheck.cases.positions import context
from ropecheck.core.arrays import Array
from ropecheck.core.scalings import DynamicNTK, LongRope
from ropecheck.models import Model

# Each rung of a ladder is this many times the one before. An engine that takes one token a call
# starts with few rungs, and is probed with many only once it has shown a fault.
_FEW_RUNGS, _MANY_RUNGS = 4.0, 1.5
_FIRST_POSITIONS = 4
# Where a rotation depends on the length, but no longer context is needed to pick its table.
_SHORT_LENGTH = 256


class Call(NamedTuple):
    """One batch of lone tokens. The first is at position 0, and shows the rotation's input.

    Attributes:
        positions: `[tokens]`, or `[axes, tokens]` if the engine takes axes.
        seq_len: what dynamic NTK and LongRoPE should see, if that is the call's to decide.
        length: the shortest context to configure in which they do the same.
        label: tells it from the other call, if there are two.
    """

    positions: Array
    seq_len: int | None = None
    length: int | None = None
    label: str = ""


class Feeding(NamedTuple):
    """One way in which an engine gives positions, seen in `tokens` of a schedule.

    Attributes:
        phrase: its name within a sentence.
        fix: what to do if the positions are wrong.
    """

    name: str
    phrase: str
    schedule: Schedule
    tokens: slice
    fix: str


_WHOLE = Schedule(prompt=5, chunk=5, decoded=2)
FEEDINGS = (
    Feeding(
        "prefill",
        "a prefill",
        _WHOLE,
        slice(0, _WHOLE.prompt),
        "Number a prompt's tokens from 0.",
    ),
    Feeding(
        "decoding",
        "decoding",
        _WHOLE,
        slice(_WHOLE.prompt, _WHOLE.prompt + _WHOLE.decoded),
        "Give a new token the number of tokens before it as its position.",
    ),
    Feeding(
        "chunked prefill",
        "a chunked prefill",
        Schedule(prompt=6, chunk=2, decoded=0),
        slice(0, 6),
        "Start each chunk where the one before it ended.",
    ),
    Feeding(
        "left-padded batch",
        "a left-padded batch",
        Schedule(prompt=3, chunk=6, decoded=1, padding=3),
        slice(0, 4),
        "Give each row its own positions, and count no padding in them.",
    ),
)


def longest_context(model: Model) -> int:
    return max(context(spec) for spec in model.specs)


def calls_for(model: Model, loaded: Loaded, *, probing: bool) -> list[Call]:
    """One call, or one on each side of the length at which the rotation changes."""
    ratio = _FEW_RUNGS if loaded.one_by_one and not probing else _MANY_RUNGS
    end = min(longest_context(model), loaded.reach or longest_context(model))
    axes = max(spec.axis_count for spec in model.specs) if loaded.takes_axes else 0
    changing = [spec for spec in model.specs if spec.depends_on_length]
    if not changing:
        return [Call(_on_axes(_ladder(end, ratio), axes))]
    switch = min(spec.original_length or end for spec in changing)
    if model.length == "configured":
        length = min(changing[0].seq_len or end, switch + 1)
        return [Call(_on_axes(_ladder(end, ratio), axes), None, length)]

    # Just short of the switch, where transformers drops what an earlier long call left behind.
    short_end = max(min(switch - 1, end), 2)
    short = _on_axes(_ladder(short_end, ratio), axes)
    calls = [Call(short, short_end, min(short_end, _SHORT_LENGTH), f"length {short_end}")]
    if end > switch:
        long = _ladder(end, ratio)
        if loaded.one_by_one:
            long = _of_one_rotation(long, switch, [spec.scaling for spec in changing])
        calls.append(Call(_on_axes(long, axes), end, switch + 1, f"length {end}"))
    return calls


def _ladder(end: int, ratio: float) -> Array:
    """0 to 3, then rungs up to `end` − 1. They are odd, so a 16-bit type rounds the high ones."""
    rungs = {*range(_FIRST_POSITIONS), end - 1}
    # A probe repeats the few rungs, so that it shows whatever fault they showed.
    for step in {ratio, _FEW_RUNGS}:
        rung = float(_FIRST_POSITIONS)
        while (rung := rung * step) < end:
            rungs.add(int(rung) | 1)
    return np.array(sorted(position for position in rungs if position < end), np.int64)


def _of_one_rotation(ladder: Array, switch: int, scalings: list[object]) -> Array:
    """Position 0, and those that turn as in the longest call though each is a call of its own."""
    last = int(ladder[-1])
    if any(isinstance(scaling, DynamicNTK) for scaling in scalings):
        return np.array([0, last], np.int64)
    assert all(isinstance(scaling, LongRope) for scaling in scalings)
    just_past = range(switch, min(switch + _FIRST_POSITIONS, last))
    return np.array(sorted({0, *just_past, *ladder[ladder >= switch].tolist()}), np.int64)


def _on_axes(ladder: Array, axes: int) -> Array:
    """The ladder on all axes at once, as text has it, and then with another rung on each axis."""
    if not axes:
        return ladder
    rungs = ladder[1:]
    apart = np.stack([np.roll(rungs, axis * len(rungs) // axes) for axis in range(axes)])
    return np.hstack((np.tile(ladder, (axes, 1)), apart))
