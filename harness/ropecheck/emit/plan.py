"""What an emitted test holds: the positions to try, the exact frequencies and the error budget."""

import math
from collections.abc import Iterable, Sequence
from random import Random
from typing import NamedTuple

import numpy as np

from ropecheck import oracle
from ropecheck.cases.positions import context
from ropecheck.core.arrays import FORMATS, numpy_dtype
from ropecheck.core.errors import InputError
from ropecheck.core.scalings import DynamicNTK
from ropecheck.core.spec import RopeSpec
from ropecheck.judge.rounding import GRANTED
from ropecheck.oracle.budget import Rounding
from ropecheck.oracle.drift import EPS

# `--contract rounding` grants the last three only to outputs that show their errors. An emitted
# test cannot look for that, so it grants all of them to every kernel.
_PROFILES = (
    GRANTED,
    GRANTED.replace(frequency="iterated"),
    GRANTED.replace(frequency="pow-ratio"),
    GRANTED.replace(store="truncate", narrow="products"),
)
_FIRST_STEPS, _LATER_STEPS, _RANDOM_POSITIONS = 260, 32, 12
# In units of a 16-bit type's roundoff: how far honest rounding moves the mean length of all
# pairs, and how much shorter they get if the input, a table, a product and the sum are truncated.
_GAIN_SLACK, _TRUNCATION = 0.5, 3.0


class PositionRun(NamedTuple):
    """Consecutive positions, each of which is one decoding step."""

    first: int
    steps: int


class FrequencyTable(NamedTuple):
    """The rotation at one length.

    Attributes:
        frequency: radians per position, for each pair.
        drift: how far rounding can move each pair's angle, in units of 2⁻²⁴ of that angle.
    """

    magnitude: float
    frequency: list[float]
    drift: list[int]


class EmitPlan(NamedTuple):
    """All the numbers of an emitted test.

    Attributes:
        end: every position is below it.
        follows_calls: a token at position p sees the length p + 1, and not the spec's `seq_len`.
        tables: one, or LongRoPE's two, of which the second applies from position `switch` on.
        switch: the first position that rotates differently because of the length, if any does.
        stretch_factor: dynamic NTK's factor, by which the test lowers the frequencies itself.
        gain: in a 16-bit type, the range of the mean length of the pairs over their exact length.
    """

    spec: RopeSpec
    dtype: str
    heads: tuple[int, int]
    end: int
    follows_calls: bool
    runs: list[PositionRun]
    tables: list[FrequencyTable]
    switch: int | None
    stretch_factor: float | None
    rounding: Rounding
    gain: tuple[float, float] | None

    @property
    def input_levels(self) -> int:
        """The inputs are drawn from this many evenly spaced values, all exact in `dtype`."""
        return int(2 ** FORMATS[self.dtype].precision)


def plan_test(
    spec: RopeSpec,
    heads: tuple[int, int],
    dtype: str = "float32",
    *,
    follows_calls: bool = True,
    max_position: int | None = None,
) -> EmitPlan:
    """`heads` are the counts of q and k. `max_position` cuts the positions, not the rotation."""
    numpy_dtype(dtype)
    is_fixed = spec.depends_on_length and not follows_calls
    end = (spec.seq_len or 1) if is_fixed else context(spec)
    end = end if max_position is None else min(end, max_position)
    if end < 2:
        raise InputError("position 0 alone cannot show a rotation; allow at least 2 positions")
    runs = _position_runs(end, spec.original_length)
    varies = spec.depends_on_length and follows_calls
    switch = spec.original_length if varies and (spec.original_length or end) < end else None
    variants = [[spec.replace(seq_len=1) if varies else spec]]
    stretch_factor = None
    if switch is not None and isinstance(spec.scaling, DynamicNTK):
        lengths = (run.first + step + 1 for run in runs for step in range(run.steps))
        variants[0] += [spec.replace(seq_len=length) for length in lengths if length > switch]
        stretch_factor = spec.scaling.factor if spec.pairs > 1 else None
    elif switch is not None:
        variants.append([spec.replace(seq_len=end)])
    firsts = [specs[0] for specs in variants]
    rounding = _widest_rounding(firsts, dtype)
    tables = [_table(specs, end, rounding) for specs in variants]
    gain = None if dtype == "float32" else _gain_range(firsts, dtype)
    return EmitPlan(
        spec, dtype, heads, end, follows_calls, runs, tables, switch, stretch_factor, rounding, gain
    )


def _position_runs(end: int, original: int | None) -> list[PositionRun]:
    """Low positions come first, so that the first failure is the simplest."""
    spans = [(0, _FIRST_STEPS)]
    spans += [(2**power - 1, 2**power + 2) for power in range(9, 32)]
    if original is not None and original < end:
        spans.append((original - _LATER_STEPS // 2, original + _LATER_STEPS // 2))
    spans = sorted([*spans, (end - _LATER_STEPS, end)])
    draw = Random("ropecheck emit")  # random() is the one method that every Python repeats
    scattered = (int(draw.random() * end) for _ in range(_RANDOM_POSITIONS))
    # The last run starts a new sequence, which shows state that was kept from a long one.
    spans += [*((position, position + 1) for position in scattered), (0, 3)]
    clipped = ((max(start, 0), min(stop, end)) for start, stop in spans)
    return [PositionRun(start, stop - start) for start, stop in clipped if start < stop]


def _widest_rounding(specs: Iterable[RopeSpec], dtype: str) -> Rounding:
    budgets = [oracle.rounding_budget(spec, dtype, each) for spec in specs for each in _PROFILES]
    return Rounding(*map(max, zip(*budgets, strict=True)))


def _table(specs: Sequence[RopeSpec], end: int, rounding: Rounding) -> FrequencyTable:
    """The frequencies of the first spec, with a drift that covers all of them."""
    shares = np.zeros(specs[0].pairs)
    for spec in specs:
        for profile in _PROFILES:
            frequency, drift = oracle.angle_drift(spec, profile)
            shares = np.maximum(shares, drift / np.where(frequency > 0, frequency, 1))
    of_position = 1 if end > 2**24 else 0  # float32 cannot hold every position from there on
    # Rounded first, so that a whole number does not depend on this machine's last bit.
    counts = np.ceil(np.round((shares / EPS + of_position) * (1 + rounding.value), 6)).astype(int)
    frequencies = oracle.frequencies(specs[0])
    return FrequencyTable(oracle.magnitude(specs[0]), frequencies.tolist(), counts.tolist())


def _gain_range(specs: Iterable[RopeSpec], dtype: str) -> tuple[float, float]:
    """A kernel may round its magnitude to the data's type, or truncate it."""
    form = FORMATS[dtype]
    lowest, highest = 1.0, 1.0
    for spec in specs:
        magnitude = oracle.magnitude(spec)
        spacing = 2.0 ** (math.frexp(magnitude)[1] - form.precision)
        lowest = min(lowest, math.floor(magnitude / spacing) * spacing / magnitude)
        highest = max(highest, round(magnitude / spacing) * spacing / magnitude)
    slack = _GAIN_SLACK * form.roundoff
    return lowest - slack - _TRUNCATION * form.roundoff, highest + slack
