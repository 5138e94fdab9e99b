"""`Table`: the cosine and sine that a port applies to each pair at each of some positions."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ropecheck import oracle
from ropecheck.arrays import FORMATS, Array, Floats, Positions
from ropecheck.cases.positions import first_axis
from ropecheck.diagnose.behaviour import NARROW, Behaviour, fusion_error, rounded
from ropecheck.diagnose.forms import FORMS, entries
from ropecheck.diagnose.meter import Meter
from ropecheck.diagnose.prediction import agrees, gains, sample
from ropecheck.diagnose.readings import READINGS
from ropecheck.observation import Observation
from ropecheck.oracle.drift import EPS
from ropecheck.spec import RopeSpec

# Every type holds a position up to here, and every table has a row for it.
NEAR = 64
# A pair of 1 radian a position, the fastest that models have, turns less than π in this many.
_SURE_STEP = 3
# An angle is off by up to this many roundings: of its product, and in a fast sine.
_ANGLE_ROUNDINGS = 5
_MOST_WANTED = 24
# Where the input has noise, this share of its pairs is left out: the shortest, which it moves most.
_SHORTEST_PAIRS = 0.05
# With fewer distinct values than these, a table can be in a narrow type by chance.
_FEW_VALUES = 8


class Rates(NamedTuple):
    """Signed radians per position, and their uncertainty. NaN where there is no measurement."""

    values: Floats
    error: Floats


class Bracket(NamedTuple):
    """The lowest position that misfits, and the highest below it that was tried, or else −1."""

    good: int
    bad: int


@dataclass(frozen=True, eq=False)
class Table:
    """`values` is complex `[rows, pairs]`, and NaN where the port's result was not finite.

    Attributes:
        given: the position on the first axis that was passed for each row.
        positions: as the port read them, `[rows, pairs]`.
        known: False where the input could not show the entry.
        from_basis: the values are the port's own, so a small sine has all its digits.
        blur: the share by which the input's error, or a fused step, can move an entry.
        narrow: the type that holds every entry, if one narrower than the data does.
    """

    given: Positions
    positions: Positions
    values: Array
    known: Array
    dtype: str
    from_basis: bool
    blur: float
    narrow: str | None = None

    @cached_property
    def near(self) -> "Table":
        """The entries that no fault in the positions can touch, an offset aside."""
        close = (self.positions >= 0) & (self.positions <= NEAR) & self.known
        rows = close.any(axis=1)
        given, positions, values = self.given[rows], self.positions[rows], self.values[rows]
        return replace(self, given=given, positions=positions, values=values, known=close[rows])

    def misfits(self, behaviour: Behaviour, as_wide_as: Behaviour | None = None) -> Array:
        """`[rows, pairs]`. `as_wide_as` lends its tolerance."""
        due, tolerance = behaviour.table(self.positions, self.dtype)
        if as_wide_as is not None:
            tolerance = as_wide_as.table(self.positions, self.dtype)[1]
        return self.known & ~agrees(self.values, due, tolerance + self.blur * abs(behaviour.m))

    def fits(self, behaviour: Behaviour, as_wide_as: Behaviour | None = None) -> bool:
        return not self.misfits(behaviour, as_wide_as).any()

    def bracket(self, behaviour: Behaviour) -> Bracket | None:
        """None if no position from 0 up misfits."""
        at = self.positions
        wrong = at[self.misfits(behaviour) & (at >= 0)]
        if not wrong.size:
            return None
        return Bracket(int(at[at < wrong.min()].max(initial=-1)), int(wrong.min()))

    @cached_property
    def noise(self) -> float:
        """What an entry is typically off by."""
        narrow = 0.0 if self.narrow is None else NARROW[self.narrow].roundoff
        return 4 * EPS + 2 * FORMATS[self.dtype].roundoff + narrow + self.blur

    @cached_property
    def magnitude(self) -> float | None:
        """The length of the entries of the fastest pairs."""
        source = self.near if self.near.known.any() else self
        lengths = np.where(source.known, np.abs(source.values), np.nan)[:, :4]
        lengths = np.sort(lengths[np.isfinite(lengths)])
        return float(lengths[len(lengths) // 2]) if lengths.size else None

    @cached_property
    def lengths(self) -> Floats:
        """Those of the finite entries near position 0, or else of every one."""
        source = self.near if self.near.known.any() else self
        return np.asarray(np.abs(source.values[source.known & np.isfinite(source.values)]))

    def has_length(self, length: float) -> bool:
        return bool(np.allclose(self.lengths, length, 4 * self.noise, 0))

    @cached_property
    def is_steady(self) -> Array:
        """For each pair, whether its rate holds from each position to the next.

        Near position 0 only, if there are rows there: a fault in the positions may lie beyond.
        """
        source = self.near if self.near.known.any() else self
        (rates, error), order = self.rates, np.argsort(source.positions, axis=0, kind="stable")
        at, values, known = (
            np.take_along_axis(array, order, 0)
            for array in (source.positions, source.values, source.known)
        )
        steps, turns = np.diff(at, axis=0), np.angle(values[1:] * values[:-1].conj())
        allowed = 4 * (self.noise + error * steps + _ANGLE_ROUNDINGS * EPS * np.abs(rates * at[1:]))
        strays = known[1:] & known[:-1] & (np.abs(wrapped(turns - rates * steps)) > allowed)
        return np.asarray(~strays.any(axis=0))

    @cached_property
    def rates(self) -> Rates:
        """Read each pair's turn between its two lowest positions, and refine it at farther ones.

        A row counts only if it bears out those before it, so a fault far out does no harm.
        """
        usable = self.known & np.isfinite(self.values) & (self.values != 0)
        order = np.argsort(np.where(usable, np.abs(self.positions), np.inf), axis=0, kind="stable")
        at, values, usable = (
            np.take_along_axis(array, order, 0) for array in (self.positions, self.values, usable)
        )
        rate, error = np.zeros(at.shape[1]), np.full(at.shape[1], np.inf)
        floor = FORMATS["float16"].smallest if "float16" in (self.dtype, self.narrow) else 0
        for row in range(1, len(at)):
            steps, phase = at[row] - at[0], np.angle(values[row] * values[0].conj())
            turn = wrapped(phase - rate * steps)
            noise = np.full(len(rate), self.noise)
            if self.from_basis:
                swing = np.abs(rate * steps + turn) + 2 * np.abs(np.angle(values[0]))
                noise = noise * np.minimum(swing, 1) + floor
            angle = np.abs((rate + np.where(np.isinf(error), turn / steps, 0)) * at[row])
            noise = 2 * noise + _ANGLE_ROUNDINGS * EPS * angle
            first = np.isinf(error) & (np.abs(steps) <= _SURE_STEP)
            borne_out = np.isfinite(error) & (np.abs(turn) <= noise + error * np.abs(steps))
            better = (noise < error * np.abs(steps)) & (error * np.abs(steps) < 1)
            taken = usable[row] & (steps != 0) & (first | (borne_out & better))
            rate = np.where(taken, rate + turn / steps, rate)
            error = np.where(taken, noise / np.abs(steps), error)
        return Rates(np.where(np.isinf(error), np.nan, rate), error)

    def rates_from_zero(self, due: Floats) -> Iterator[Rates]:
        """For positions that are far out: each pair's phase at the nearest, over that position.

        Whole turns go unseen. So the first reading has only the pairs that are `due` to turn by
        little, and the second supposes that every pair is within half a turn of what is due.
        """
        usable = self.known & np.isfinite(self.values) & (self.positions != 0)
        row = np.where(usable, np.abs(self.positions), np.inf).argmin(axis=0)[None]
        at, values, usable = (
            np.take_along_axis(array, row, 0)[0] for array in (self.positions, self.values, usable)
        )
        rates = np.where(usable, due + wrapped(np.angle(values) - due * at) / at, np.nan)
        error = self.noise / np.abs(at) + _ANGLE_ROUNDINGS * EPS * np.abs(due)
        yield Rates(np.where(np.abs(due * at) < 1, rates, np.nan), error)
        yield Rates(rates, error)


def wrapped(angles: Floats) -> Floats:
    """Without whole turns: from −π to π."""
    return (angles + np.pi) % (2 * np.pi) - np.pi


def ladder(highest: int, wanted: Array) -> Positions:
    """Both sides of each power of two, positions with many bits set, and some of `wanted`."""
    powers = 2 ** np.arange(1, max(highest, 2).bit_length())
    rungs = {0, highest, *(powers - 1), *powers, *(powers + 1), *(powers * 0.7071).astype(int) | 1}
    chosen = {int(rung) for rung in rungs if rung <= highest}
    chosen.update(np.minimum(wanted.ravel()[:_MOST_WANTED], highest).tolist())
    return np.array(sorted(chosen, key=abs))


def measure_matrices(meter: Meter, spec: RopeSpec, positions: Array) -> tuple[Floats, Positions]:
    """`[output, input, rows, pairs]` under the wiring of `spec`, and the positions as read."""
    columns = []
    for channels in spec.channels():
        x = np.zeros((positions.shape[-1], spec.head_dim))
        x[:, channels] = 1
        y, read = meter.rows(x, positions)
        columns.append([y[:, part] for part in spec.channels(output=True)])
    return np.array(columns).swapaxes(0, 1), read


def _entries_of(matrices: Floats, form: str, spec: RopeSpec) -> Array:
    rows = (matrices[0, 0] - 1j * matrices[0, 1], matrices[1, 1] + 1j * matrices[1, 0])
    if form != "crossed":
        return np.asarray(rows[FORMS[form].row])
    values: Array = np.empty_like(rows[0])
    for row, entry in zip(rows, entries(form, spec), strict=True):
        values[:, entry] = row
    return values


def possible_forms(meter: Meter, matrices: Floats, spec: RopeSpec) -> list[str]:
    """The forms that can give these matrices. If a rotation can, no other is offered."""
    size = np.nan_to_num(np.abs(matrices), posinf=0).max(initial=1)
    noise = FORMATS[meter.dtype].roundoff + 2 * EPS + fusion_error(meter.spec, meter.dtype)
    tolerance = np.array(8 * size**2 * noise)
    possible = []
    for name, form in FORMS.items():
        values = _entries_of(matrices, name, spec)
        first, second = (values[:, entry] for entry in entries(name, spec))
        due = [form.combine(x0, x1, first, second) for x0, x1 in np.eye(2)]
        if agrees(matrices, np.array(due).swapaxes(0, 1), tolerance).all():
            possible.append(name)
    if "rotation" in possible:
        return ["rotation"]
    # Entries that are not finite would agree with any form.
    return possible if np.isfinite(matrices).all() else []


def table_from_basis(
    meter: Meter, matrices: Floats, given: Positions, read: Positions, form: str, spec: RopeSpec
) -> Table:
    values = _entries_of(matrices, form, spec)
    positions = np.broadcast_to(first_axis(read)[:, None], values.shape)
    known = np.ones(values.shape, bool)
    dtype, blur = meter.dtype, fusion_error(meter.spec, meter.dtype)
    return Table(
        given, positions, values, known, dtype, True, blur, _narrow_type(values, dtype, blur)
    )


def measure_table(meter: Meter, behaviour: Behaviour, positions: Positions) -> Table:
    """Under the wiring and the form of `behaviour`."""
    matrices, read = measure_matrices(meter, behaviour.spec, positions)
    return table_from_basis(meter, matrices, positions, read, behaviour.form, behaviour.spec)


def _narrow_type(values: Array, dtype: str, blur: float = 0) -> str | None:
    """`blur` is what each value may be off by from the entry that the port holds."""
    parts = np.concatenate((values.real, values.imag), axis=None)
    parts = parts[np.isfinite(parts) & (np.abs(parts) >= 1e5 * blur)]
    if len(np.unique(rounded(np.abs(parts), "float16"))) < _FEW_VALUES:
        return None
    largest = np.abs(parts).max()
    for name, form in NARROW.items():
        # The magnitude may be applied after the table is read.
        for scaled in (parts, parts / largest):
            held = np.abs(rounded(scaled, name) - scaled) <= 4 * EPS * np.abs(scaled) + blur
            if form.precision < FORMATS[dtype].precision and held.all():
                return name
    return None


def table_from_outputs(behaviour: Behaviour, observations: Sequence[Observation]) -> Table:
    """The table that the values of observations of one spec and type show, taken together."""
    rows = zip(*(_shown_entries(behaviour, seen) for seen in observations), strict=True)
    given, positions, values, sizes = map(np.concatenate, rows)
    dtype, known = observations[0].dtype, sizes > 0
    blur = fusion_error(behaviour.model, dtype) + max(seen.input_error for seen in observations)
    if (noise := max(seen.input_noise for seen in observations)) and known.any():
        least = np.quantile(sizes[known], _SHORTEST_PAIRS)
        known, blur = sizes >= least, blur + noise / least
    narrow = _narrow_type(values[known], dtype, 8 * FORMATS[dtype].roundoff + blur)
    return Table(given, positions, values, known, dtype, False, blur, narrow)


def _shown_entries(behaviour: Behaviour, seen: Observation) -> tuple[Array, Array, Array, Array]:
    """The first three fields of a `Table`, and the length of the input that shows each entry."""
    spec, tokens, form = behaviour.spec, sample(seen), FORMATS[seen.dtype]
    name = next(name for name in seen.before if name not in (behaviour.still, behaviour.ignored))
    given, result = (side[name][tokens].astype(np.float64) for side in (seen.before, seen.after))
    before, after = gains(behaviour, name, given, seen.positions[..., tokens])
    x = _as_complex(given * before, spec.channels())
    y = _as_complex(result / after, spec.channels(output=True))
    # Clear of the subnormals and of overflow, by 8 bits.
    usable = (np.abs(x) > 256 * form.smallest_normal) & (np.abs(x) < form.largest / 256)
    lengths = np.where(usable, np.abs(x), 0)
    head = lengths.argmax(axis=1)[:, None]
    values, sizes = (np.take_along_axis(array, head, 1)[:, 0] for array in (y / x, lengths))
    read = READINGS[behaviour.reading](seen.positions)[..., tokens]
    positions = np.broadcast_to(oracle.pair_positions(spec, read), values.shape)
    return first_axis(seen.positions)[tokens], positions, values, sizes


def _as_complex(x: Floats, channels: tuple[slice, slice]) -> Array:
    return np.asarray(x[..., channels[0]] + 1j * x[..., channels[1]])
