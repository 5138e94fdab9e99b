"""`Table`: the cosine and sine that a port applies to each pair at each of some positions."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ropecheck import oracle
from ropecheck.arrays import FORMATS, Array, Floats, Positions
from ropecheck.diagnose.behaviour import NARROW, READINGS, Behaviour, agrees, rounded
from ropecheck.diagnose.evidence import sample
from ropecheck.diagnose.forms import FORMS, entries
from ropecheck.diagnose.meter import Meter
from ropecheck.observation import Observation
from ropecheck.oracle.budget import EPS
from ropecheck.spec import RopeSpec

# Every type holds a position up to here, and every table has a row for it.
NEAR = 64


class Rates(NamedTuple):
    """Signed radians per position, and their uncertainty. NaN where there is no measurement."""

    values: Floats
    error: Floats


@dataclass(frozen=True, eq=False)
class Table:
    """`values` is complex `[rows, pairs]`, and NaN where the port's result was not finite.

    Attributes:
        given: the position on the first axis that was passed for each row.
        positions: as the port read them, `[rows, pairs]`.
        known: False where the input could not show the entry.
        from_basis: the values are the port's own, so a small sine has all its digits.
        narrow: the type that holds every entry, if one narrower than the data does.
    """

    given: Positions
    positions: Positions
    values: Array
    known: Array
    dtype: str
    from_basis: bool
    narrow: str | None = None

    @cached_property
    def near(self) -> "Table":
        """The entries that no fault in the positions can touch, an offset aside."""
        close = (self.positions >= 0) & (self.positions <= NEAR) & self.known
        rows = close.any(axis=1)
        given, positions, values = self.given[rows], self.positions[rows], self.values[rows]
        return replace(self, given=given, positions=positions, values=values, known=close[rows])

    def misfits(self, behaviour: Behaviour) -> Array:
        """`[rows, pairs]`."""
        return self.known & ~agrees(self.values, *behaviour.table(self.positions, self.dtype))

    def fits(self, behaviour: Behaviour) -> bool:
        return not self.misfits(behaviour).any()

    @cached_property
    def noise(self) -> float:
        """What an entry is typically off by."""
        narrow = 0.0 if self.narrow is None else NARROW[self.narrow].roundoff
        return 4 * EPS + 2 * FORMATS[self.dtype].roundoff + narrow

    @cached_property
    def magnitude(self) -> float | None:
        """The length of the entries of the fastest pairs."""
        source = self.near if self.near.known.any() else self
        lengths = np.where(source.known, np.abs(source.values), np.nan)[:, :4]
        lengths = np.sort(lengths[np.isfinite(lengths)])
        return float(lengths[len(lengths) // 2]) if lengths.size else None

    @cached_property
    def rates(self) -> Rates:
        """Read each pair's turn between its two lowest positions, and refine it at farther ones.

        A row counts only if it bears out those before it, so a fault far out does no harm.
        """
        usable = self.known & np.isfinite(self.values) & (self.values != 0)
        order = np.argsort(np.where(usable, np.abs(self.positions), 2**40), axis=0, kind="stable")
        at, values, usable = (
            np.take_along_axis(array, order, 0) for array in (self.positions, self.values, usable)
        )
        rate, error = np.zeros(at.shape[1]), np.full(at.shape[1], np.inf)
        for row in range(1, len(at)):
            steps, phase = at[row] - at[0], np.angle(values[row] * values[0].conj())
            turn = (phase - rate * steps + np.pi) % (2 * np.pi) - np.pi
            noise = np.full(len(rate), self.noise)
            if self.from_basis:
                swing = np.abs(rate * steps + turn) + 2 * np.abs(np.angle(values[0]))
                floor = FORMATS["float16"].smallest * ("float16" in (self.dtype, self.narrow))
                noise = noise * np.minimum(swing, 1) + floor
            noise = 2 * noise + 2 * EPS * np.abs(rate * at[row])
            first = np.isinf(error) & (np.abs(steps) <= 3)
            borne_out = np.isfinite(error) & (np.abs(turn) <= noise + error * np.abs(steps))
            better = (noise < error * np.abs(steps)) & (error * np.abs(steps) < 1)
            taken = usable[row] & (steps != 0) & (first | (borne_out & better))
            rate = np.where(taken, rate + turn / steps, rate)
            error = np.where(taken, noise / np.abs(steps), error)
        return Rates(np.where(np.isinf(error), np.nan, rate), error)


def ladder(highest: int, wanted: Array) -> Positions:
    """Both sides of each power of two, positions with many bits set, and some of `wanted`."""
    powers = 2 ** np.arange(1, max(highest, 2).bit_length())
    rungs = {0, highest, *(powers - 1), *powers, *(powers + 1), *(powers * 0.7071).astype(int) | 1}
    chosen = {int(rung) for rung in rungs if rung <= highest} | set(wanted.ravel()[:24].tolist())
    return np.array(sorted(chosen, key=abs), np.int64)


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


def forms_of(matrices: Floats, spec: RopeSpec, dtype: str) -> list[str]:
    """The forms that can give these matrices. If a rotation can, no other is offered."""
    size = np.nan_to_num(np.abs(matrices), posinf=0).max(initial=1)
    tolerance = np.array(8 * size**2 * (FORMATS[dtype].roundoff + 2 * EPS))
    possible = []
    for name, form in FORMS.items():
        values = _entries_of(matrices, name, spec)
        first, second = (values[:, entry] for entry in entries(name, spec))
        due = [form.combine(x0, x1, first, second) for x0, x1 in np.eye(2)]
        if agrees(matrices, np.array(due).swapaxes(0, 1), tolerance).all():
            possible.append(name)
    return ["rotation"] if "rotation" in possible else possible


def table_of(
    matrices: Floats, given: Positions, read: Positions, form: str, spec: RopeSpec, dtype: str
) -> Table:
    values = _entries_of(matrices, form, spec)
    positions = np.broadcast_to(np.atleast_2d(read)[0][:, None], values.shape)
    known = np.ones(values.shape, bool)
    return Table(given, positions, values, known, dtype, True, _narrow_type(values, dtype))


def _narrow_type(values: Array, dtype: str, blur: float = 0) -> str | None:
    """`blur` is what each value may be off by from the entry that the port holds."""
    parts = np.concatenate((values.real, values.imag), axis=None)
    parts = parts[np.isfinite(parts) & (np.abs(parts) >= 1e5 * blur)]
    if len(set(np.abs(parts).tolist())) < 8:  # too few to tell from chance
        return None
    largest = np.abs(parts).max()
    for name, form in NARROW.items():
        # The magnitude may be applied after the table is read.
        for scaled in (parts, parts / largest):
            held = np.abs(rounded(scaled, name) - scaled) <= 4 * EPS * np.abs(scaled) + blur
            if form.precision < FORMATS[dtype].precision and held.all():
                return name
    return None


def table_from_case(behaviour: Behaviour, seen: Observation) -> Table:
    """The table that a case's own values show, for a port that takes no new call."""
    spec, case, tokens = behaviour.spec, seen.case, sample(seen.case)
    tensor = int("q" in (behaviour.still, behaviour.ignored))
    given, result = (
        side[tensor][tokens].astype(np.float64) for side in ((case.q, case.k), seen.got)
    )
    x, y = (
        array[..., channels[0]] + 1j * array[..., channels[1]]
        for array, channels in ((given, spec.channels()), (result, spec.channels(output=True)))
    )
    form = FORMATS[case.dtype]
    usable = (np.abs(x) > 2.0 ** (form.min_exponent + 8)) & (np.abs(x) < form.largest / 256)
    head = np.where(usable, np.abs(x), 0).argmax(axis=1)[:, None]
    values, known = (np.take_along_axis(array, head, 1)[:, 0] for array in (y / x, usable))
    read = READINGS[behaviour.reading](case.positions)[..., tokens]
    positions = np.broadcast_to(oracle.pair_positions(spec, read), values.shape)
    first_axis = np.atleast_2d(case.positions)[0, tokens]
    narrow = _narrow_type(np.where(known, values, np.nan), case.dtype, 8 * form.roundoff)
    return Table(first_axis, positions, values, known, case.dtype, False, narrow)
