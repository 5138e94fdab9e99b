"""`Table`: the cosine and sine that a port applies to each pair at each of some positions."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ropecheck.core.arrays import FORMATS, Array, Floats, Positions
from ropecheck.diagnose.hypothesis.behaviour import NARROW, Behaviour
from ropecheck.diagnose.hypothesis.prediction import agrees
from ropecheck.judge.turning import ANGLE_ROUNDINGS, Rates, recover_rates, wrapped
from ropecheck.oracle.drift import EPS

# Every type holds a position up to here, and every table has a row for it.
NEAR = 64


class Bracket(NamedTuple):
    """`bad` is the lowest wrong position, and `good` the highest tried below it, or else −1."""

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
        """The entries at small positions, which a short table or a narrow type cannot affect."""
        close = (self.positions >= 0) & (self.positions <= NEAR) & self.known
        rows = close.any(axis=1)
        given, positions, values = self.given[rows], self.positions[rows], self.values[rows]
        return replace(self, given=given, positions=positions, values=values, known=close[rows])

    def misfits(self, behaviour: Behaviour, as_wide_as: Behaviour | None = None) -> Array:
        """A mask of the wrong entries, `[rows, pairs]`. `as_wide_as` supplies the tolerance."""
        due, tolerance = behaviour.table(self.positions, self.dtype)
        if as_wide_as is not None:
            tolerance = as_wide_as.table(self.positions, self.dtype)[1]
        return self.known & ~agrees(self.values, due, tolerance + self.blur * abs(behaviour.m))

    def fits(self, behaviour: Behaviour, as_wide_as: Behaviour | None = None) -> bool:
        return not self.misfits(behaviour, as_wide_as).any()

    def bracket(self, behaviour: Behaviour) -> Bracket | None:
        """Where the table first departs from `behaviour`; None if not at any position from 0 up."""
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
        """The lengths of the finite entries near position 0, or of all if none is near."""
        source = self.near if self.near.known.any() else self
        return np.asarray(np.abs(source.values[source.known & np.isfinite(source.values)]))

    @cached_property
    def distinct_positions(self) -> int:
        """How many different positions other than 0 it has."""
        return len(np.unique(self.positions[self.known & (self.positions != 0)]))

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
        allowed = 4 * (self.noise + error * steps + ANGLE_ROUNDINGS * EPS * np.abs(rates * at[1:]))
        strays = known[1:] & known[:-1] & (np.abs(wrapped(turns - rates * steps)) > allowed)
        return np.asarray(~strays.any(axis=0))

    @cached_property
    def rates(self) -> Rates:
        floor = FORMATS["float16"].smallest if "float16" in (self.dtype, self.narrow) else 0
        basis_floor = floor if self.from_basis else None
        return recover_rates(
            self.positions, self.values, self.known, self.noise, basis_floor=basis_floor
        )

    def rates_from_zero(self, due: Floats) -> Iterator[Rates]:
        """Estimate rates without small positions, as each pair's phase divided by its position.

        Whole turns go unseen. So the first reading has only the pairs that are `due` to turn by
        little, and the second supposes that every pair is within half a turn of what is due.
        """
        usable = self.known & np.isfinite(self.values) & (self.positions != 0)
        row = np.where(usable, np.abs(self.positions), np.inf).argmin(axis=0)[None]
        at, values, usable = (
            np.take_along_axis(array, row, 0)[0] for array in (self.positions, self.values, usable)
        )
        rates = np.where(usable, due + wrapped(np.angle(values) - due * at) / at, np.nan)
        error = self.noise / np.abs(at) + ANGLE_ROUNDINGS * EPS * np.abs(due)
        yield Rates(np.where(np.abs(due * at) < 1, rates, np.nan), error)
        yield Rates(rates, error)
