"""`Behaviour`: a hypothesis about a port, precise enough to predict every output element.

A prediction comes with the error budget of the spec that it supposes. A hypothesis stands only if
the port's outputs lie within that, so no cause is named because it is merely the closest.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, Literal

import msgspec
import numpy as np

from ropecheck import oracle
from ropecheck.arrays import FORMATS, Array, FloatFormat, Floats, Positions
from ropecheck.cases.case import Case
from ropecheck.diagnose.forms import FORMS, entries
from ropecheck.judge import GRANTED
from ropecheck.oracle.budget import EPS
from ropecheck.spec import RopeSpec

NARROW = {
    "bfloat16": FORMATS["bfloat16"],
    "float16": FORMATS["float16"],
    "TF32": FloatFormat(11, -126, 127),
}
# What happens to a position that a table has no row for.
Beyond = Literal["clamped", "wrapped", "unrotated", "zeroed", "mirrored"]
Tensor = Literal["q", "k"]

# The positions that a port takes its tokens to have, from those of the whole call.
READINGS: dict[str, Callable[[Positions], Positions]] = {
    "given": lambda at: at,
    "index": lambda at: np.arange(at.shape[-1]) + 0 * at,
    "consecutive": lambda at: np.arange(at.shape[-1]) + at[..., :1],
    "first": lambda at: at[..., :1] + 0 * at,
    "int32": lambda at: (
        at.astype("<i8", order="C").view("<i4")[..., : at.shape[-1]].astype(np.int64)
    ),
}


class Behaviour(msgspec.Struct, frozen=True, kw_only=True):
    """With only `spec`, a correct port of that spec.

    Attributes:
        magnitude: in place of the spec's.
        multiples: on each of the spec's frequencies.
        times: how often the rotation is applied.
        turning: the pairs from this one on are passed through.
        cut: a position type loses its low bits, and is not rounded.
        rows, beyond: the length of a table, and what comes after it.
        coarse: whole turns are taken off the angle in float32.
        iterated: allow for frequencies by repeated multiplication.
        still, ignored: a tensor that is passed through, and one of which nothing is claimed.
    """

    spec: RopeSpec
    form: str = "rotation"
    magnitude: float | None = None
    multiples: tuple[float, ...] | None = None
    times: int = 1
    turning: int | None = None
    frequency_type: str | None = None
    table_type: str | None = None
    reading: str = "given"
    shift: int = 0
    position_type: str | None = None
    cut: bool = False
    rows: int | None = None
    beyond: Beyond = "clamped"
    negative: Beyond | None = None
    coarse: bool = False
    iterated: bool = False
    still: Tensor | None = None
    ignored: Tensor | None = None

    def replace(self, **changes: Any) -> "Behaviour":
        return msgspec.structs.replace(self, **changes)

    def on(self, **changes: Any) -> "Behaviour":
        """The same, with these changes to its spec."""
        return self.replace(spec=self.spec.replace(**changes))

    @property
    def m(self) -> float:
        stated = self.magnitude
        return oracle.magnitude(self.spec) ** self.times if stated is None else stated

    def rates(self) -> tuple[Floats, Floats]:
        """Each pair's signed radians per position, and the most that rounding moves them by."""
        frequency, drift = _rates(self.spec, self.iterated)
        if self.multiples is not None:
            multiples = np.resize(self.multiples, len(frequency))
            frequency = frequency * multiples
            drift = (drift * 2) * np.abs(multiples) + 8 * EPS * np.abs(frequency) * (multiples != 1)
        if self.frequency_type is not None:
            frequency = rounded(frequency, self.frequency_type)
            drift = np.where(frequency == 1, 0, 4 * EPS * frequency)
        if self.turning is not None:
            frequency = np.where(np.arange(len(frequency)) < self.turning, frequency, 0)
        return frequency * (self.times * self.spec.direction), drift * self.times

    def steady_error(self, dtype: str) -> float:
        """The share of a pair's length that rounding can cost, angles aside."""
        rounding = oracle.rounding_budget(self.spec, dtype, GRANTED)
        narrow = 0.0 if self.table_type is None else NARROW[self.table_type].roundoff
        return (rounding.length + rounding.value + 4 * EPS + narrow) * self.times

    def table(self, positions: Positions, dtype: str) -> tuple[Array, Floats]:
        """m·e^(i·angle) and its tolerance, `[tokens, pairs]`, at positions as they are read."""
        frequency, drift = self.rates()
        at = (positions + self.shift).astype(np.float64)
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
        table = self.m * np.exp(1j * (at * frequency))
        lost = np.abs(at) * (drift + 3 * EPS * self.coarse * np.abs(frequency))
        lost += np.abs((at.astype(np.float32) - at) * frequency)
        for where, what in outside:
            if what in ("unrotated", "zeroed"):
                table, lost = np.where(where, what == "unrotated", table), np.where(where, 0, lost)
        if self.turning is not None:
            table[:, self.turning :] = 1
        return table, max(self.m, 1e-3) * (lost + self.steady_error(dtype))


@lru_cache(maxsize=1024)
def _rates(spec: RopeSpec, iterated: bool) -> tuple[Floats, Floats]:
    one = np.ones((spec.axis_count, 1) if spec.axes else 1, np.int64)
    drift = oracle.angle_budget(spec, one, "iterated" if iterated else "direct")[0]
    return oracle.frequencies(spec), drift


def rounded(values: Floats, name: str, *, cut: bool = False) -> Floats:
    """`values` as a narrow type holds them."""
    form = NARROW[name]
    step = np.ldexp(1.0, np.maximum(np.frexp(values)[1], form.min_exponent + 1) - form.precision)
    held = (np.trunc if cut else np.rint)(values / step) * step
    return np.where(np.abs(held) > form.largest, np.inf, held)


def agrees(got: Array, predicted: Array, tolerance: Array) -> Array:
    """Where a NaN is predicted, it must come."""
    lost = ~np.isfinite(predicted) & ~np.isfinite(got)
    return np.asarray((np.abs(got - predicted) <= tolerance) | lost)


def misfits(behaviour: Behaviour, case: Case, got: tuple[Array, Array], tokens: Array) -> Array:
    """The outputs of these tokens that it does not predict: `[tokens, q and k heads, head_dim]`."""
    spec = behaviour.spec
    read = READINGS[behaviour.reading](case.positions)[..., tokens]
    table, tolerance = behaviour.table(oracle.pair_positions(spec, read), case.dtype)
    first, second = entries(behaviour.form, spec)
    floor = 4 * oracle.rounding_budget(spec, case.dtype, GRANTED).floor
    # The wrong forms pass a table's error through a second product.
    slack = 1 if behaviour.form == "rotation" else 1 + 2 * behaviour.m
    parts = []
    for name, given, result in zip("qk", (case.q, case.k), got, strict=True):
        x, y = given[tokens].astype(np.float64), result[tokens].astype(np.float64)
        fits = agrees(y, x, np.zeros(())) | (name == behaviour.ignored)
        if name not in (behaviour.still, behaviour.ignored):
            x0, x1 = (x[..., channels] for channels in spec.channels())
            length = np.hypot(x0, x1)
            open_ = ~(length * max(behaviour.m, 1) * slack < FORMATS[case.dtype].largest / 2)
            due = FORMS[behaviour.form].combine(
                x0, x1, table[:, None, first], table[:, None, second]
            )
            outputs = spec.channels(output=True)
            for channels, value, entry in zip(outputs, due, (first, second), strict=True):
                bound = length * tolerance[:, None, entry] * slack + floor
                fits[..., channels] = open_ | agrees(y[..., channels], value, bound)
        parts.append(~fits)
    return np.concatenate(parts, axis=1)
