"""`Behaviour`: a hypothesis about a port, precise enough to predict every output element.

A prediction comes with the error budget of the spec that it supposes. A hypothesis stands only if
the port's outputs lie within that, so no cause is named because it is merely the closest.
"""

from functools import lru_cache
from typing import Any, Literal, NamedTuple

import msgspec
import numpy as np

from ropecheck import oracle
from ropecheck.core.arrays import FORMATS, Array, FloatFormat, Floats, Positions
from ropecheck.core.profile import Profile
from ropecheck.core.spec import Norm, QueryScale, RopeSpec
from ropecheck.diagnose.hypothesis.pair_formulas import Term
from ropecheck.diagnose.hypothesis.position_readings import HeadReading, PositionReading
from ropecheck.oracle.budget import Rounding
from ropecheck.oracle.drift import EPS

NARROW = {
    "bfloat16": FORMATS["bfloat16"],
    "float16": FORMATS["float16"],
    "TF32": FloatFormat(11, -126, 127),
}
# A faulty port may also round as production kernels do, and its fault must still be named.
ALLOWED_ROUNDING = Profile(math="fast-sine", flush="on", narrow="mscale")
_ALLOWED_WITH_ITERATION = ALLOWED_ROUNDING.replace(frequency="iterated")
# A port that scales everything to nothing is still allowed the errors of this magnitude.
_MIN_MAGNITUDE = 1e-3
_NARROW_STEPS = 6
# What happens to a position that a table has no row for.
Beyond = Literal["clamped", "wrapped", "unrotated", "zeroed", "mirrored"]
Tensor = Literal["q", "k"]


class Channels(NamedTuple):
    """One member of pair i is channel start + step·i. A negative one counts from the head's end."""

    start: int
    step: int

    def __str__(self) -> str:
        scaled = f"{abs(self.step)}i".removeprefix("1")
        if self.step <= 0:
            return f"{self.start} − {scaled}" if self.step else str(self.start)
        return (
            f"{scaled} {'+' if self.start > 0 else '−'} {abs(self.start)}" if self.start else scaled
        )


class Behaviour(msgspec.Struct, frozen=True, kw_only=True):
    """`Behaviour.correct(spec)` is a correct port, and causes change it.

    Attributes:
        model: the spec that the port was given. No cause changes it.
        spec: the plain forward rotation that the port applies.
        norm, query_scale: what it fuses with that.
        magnitude: in place of the spec's.
        multiples: on each of the spec's frequencies.
        times: how often the rotation is applied.
        turning: the pairs from this one on are passed through.
        swapped: it takes the sine for the cosine, and the cosine for the sine.
        shift: what it adds to each position.
        whole: it drops the fraction of a position.
        cut: a position type loses its low bits, and is not rounded.
        rows, beyond: the length of a table, and what comes after it.
        iterated: allow for frequencies that are powers of one rounded ratio.
        scales_k: the query scale goes on k as well.
        terms: the formula of a pair, in place of `form`.
        reads, writes: the channels of a pair's members, in place of the spec's.
        table_gains: factors on cos and on sin.
        table_error: how far an entry of its table may be off, as a share of the magnitude.
        short_below: positions below this have LongRoPE's short factors.
        frequency_type, position_type, angle_type, table_type, input_type, output_type: a narrow
            type that this stage is held in.
        cuts_input: the input's type drops the low bits, and does not round.
        still, ignored: a tensor that is not rotated, and one of which nothing is claimed.
    """

    model: RopeSpec
    spec: RopeSpec
    norm: Norm | None = None
    query_scale: QueryScale | None = None
    form: str = "rotation"
    magnitude: float | None = None
    multiples: tuple[float, ...] | None = None
    times: int = 1
    turning: int | None = None
    swapped: bool = False
    frequency_type: str | None = None
    table_type: str | None = None
    reading: PositionReading = "given"
    head_reading: HeadReading | None = None
    shift: int = 0
    whole: bool = False
    position_type: str | None = None
    cut: bool = False
    rows: int | None = None
    beyond: Beyond = "clamped"
    negative: Beyond | None = None
    iterated: bool = False
    scales_k: bool = False
    terms: tuple[Term, ...] | None = None
    reads: tuple[Channels, Channels] | None = None
    writes: tuple[Channels, Channels] | None = None
    table_gains: tuple[float, float] | None = None
    table_error: float = 0.0
    short_below: int | None = None
    angle_type: str | None = None
    input_type: str | None = None
    cuts_input: bool = False
    output_type: str | None = None
    still: Tensor | None = None
    ignored: Tensor | None = None

    @classmethod
    def correct(cls, spec: RopeSpec, *, iterated: bool = False) -> "Behaviour":
        return cls(
            model=spec,
            spec=spec.as_rotation(),
            norm=spec.norm,
            query_scale=spec.query_scale,
            iterated=iterated,
        )

    def replace(self, **changes: Any) -> "Behaviour":
        return msgspec.structs.replace(self, **changes)

    def on(self, **changes: Any) -> "Behaviour":
        """A copy with these changes to its spec."""
        return self.replace(spec=self.spec.replace(**changes))

    @property
    def m(self) -> float:
        stated = self.magnitude
        return oracle.magnitude(self.spec) ** self.times if stated is None else stated

    def channels(self, *, output: bool = False) -> tuple[slice | Array, slice | Array]:
        """The channels of every pair's first and second member, in the input or the output."""
        if (members := self.writes if output else self.reads) is None:
            return self.spec.channels(output=output)
        first, second = (start + step * np.arange(self.spec.pairs) for start, step in members)
        return first, second

    def rates(self) -> tuple[Floats, Floats]:
        """Each pair's signed radians per position, and the most that rounding moves them by."""
        profile = _ALLOWED_WITH_ITERATION if self.iterated else ALLOWED_ROUNDING
        frequency, drift = oracle.angle_drift(self.spec, profile)
        if self.multiples is not None:
            # The port has its own way to such a frequency, so it gets the roundings of two.
            multiples = np.resize(self.multiples, len(frequency))
            frequency, drift = frequency * multiples, 2 * drift * np.abs(multiples)
        if self.frequency_type is not None:
            # Only the product with the position, and a fast sine, are left to round.
            frequency = rounded(frequency, self.frequency_type)
            drift = 4 * EPS * frequency
        if self.turning is not None:
            frequency = np.where(np.arange(len(frequency)) < self.turning, frequency, 0)
        sign = -self.spec.direction if self.swapped else self.spec.direction
        return frequency * (self.times * sign), drift * self.times

    def steady_error(self, dtype: str) -> float:
        """The rounding error that does not depend on the position, relative to a pair's length."""
        rounding = correct_port_budget(self.model, dtype)
        narrow = 0.0 if self.table_type is None else NARROW[self.table_type].roundoff
        if self.output_type is not None:
            # The inputs, the tables and the products may all have been in that type too.
            narrow += _NARROW_STEPS * NARROW[self.output_type].roundoff
        own = rounding.length + rounding.value + narrow + self.table_error
        return own * self.times + fusion_error(self.model, dtype)

    def table(self, positions: Positions, dtype: str) -> tuple[Array, Floats]:
        """m·e^(i·angle) and its tolerance, `[tokens, pairs]`, at positions as they are read."""
        if self.short_below is not None:
            long = self.replace(short_below=None)
            tables = (each.table(positions, dtype) for each in (long.on(seq_len=1), long))
            entries, errors = (
                np.where(positions < self.short_below, *x) for x in zip(*tables, strict=True)
            )
            return entries, errors
        frequency, drift = self.rates()
        at = positions.astype(np.float64) + self.shift
        if self.whole:
            at = np.trunc(at)
        if self.position_type is not None:
            at = rounded(at, self.position_type, cut=self.cut)
        outside: list[tuple[Array, Beyond]] = []
        if self.rows is not None:
            outside.append((at >= self.rows, self.beyond))
            last = at % self.rows if self.beyond == "wrapped" else self.rows - 1
            at = np.where(at >= self.rows, last, at)
        if self.negative is not None:
            outside.append((at < 0, self.negative))
            at = np.abs(at) if self.negative == "mirrored" else np.maximum(at, 0)
        # sin a + i·cos a is a quarter turn, and then a backwards.
        start = 1j * self.m if self.swapped else self.m
        angles = at * frequency
        lost = np.abs(at) * drift + np.abs((at.astype(np.float32) - at) * frequency)
        if self.angle_type is not None:
            # An angle near the midpoint of two narrow values may have gone to either.
            low, high = (rounded(angles + side * lost, self.angle_type) for side in (-1, 1))
            angles, lost = rounded(angles, self.angle_type), lost + np.nan_to_num(high - low)
        table = start * np.exp(1j * angles)
        if self.table_gains is not None:
            table = table.real * self.table_gains[0] + 1j * table.imag * self.table_gains[1]
            lost = (lost + self.steady_error(dtype)) * max(1, *map(abs, self.table_gains))
        for where, what in outside:
            if what in ("unrotated", "zeroed"):
                table, lost = np.where(where, what == "unrotated", table), np.where(where, 0, lost)
        if self.turning is not None:
            table[:, self.turning :] = 1
        return table, max(abs(self.m), _MIN_MAGNITUDE) * (lost + self.steady_error(dtype))


@lru_cache(maxsize=64)
def correct_port_budget(spec: RopeSpec, dtype: str) -> Rounding:
    return oracle.rounding_budget(spec, dtype, ALLOWED_ROUNDING)


def fusion_error(spec: RopeSpec, dtype: str) -> float:
    """The share of a value that a norm and a query scale can lose, each stored twice."""
    stores = 2 * FORMATS[dtype].roundoff
    error = 0.0
    if spec.norm is not None:
        error += (spec.head_dim / 2 + 8) * EPS + stores
    if spec.query_scale is not None:
        error += 8 * EPS + stores
    return error


def rounded(values: Floats, name: str, *, cut: bool = False) -> Floats:
    """Round `values` to the named narrow type, or with `cut` truncate them."""
    form = NARROW[name]
    step = np.ldexp(1.0, np.maximum(np.frexp(values)[1], form.min_exponent + 1) - form.precision)
    held = (np.trunc if cut else np.rint)(values / step) * step
    return np.where(np.abs(held) > form.largest, np.inf, held)
