"""Reading the ramp of YaRN or Llama 3 back from measured rates. The values are only candidates."""

import math
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy as np

from ropecheck import oracle
from ropecheck.core.arrays import Array, Floats
from ropecheck.core.scalings import Llama3, Yarn
from ropecheck.diagnose.describe.table_differences import unaliased
from ropecheck.diagnose.hypothesis.behaviour import Behaviour
from ropecheck.diagnose.hypothesis.guess import roundest
from ropecheck.diagnose.measure.table import Table
from ropecheck.judge.turning import Rates
from ropecheck.oracle.drift import EPS

# A value that only one pair shows must be known to this many more digits than it has.
_SPARE_DIGITS = 1.5
# The errors are worst cases, so a value is also tried as if they were this many times smaller.
_OPTIMISM = (1, 8, 64)


def measured_rates(behaviour: Behaviour, table: Table) -> Rates:
    """With their whole turns, or NaN. A pair with no nearby rows is read from position 0."""
    due = behaviour.rates()[0]
    (rates, error), unsure = unaliased(due, table.rates)
    *_, far = table.rates_from_zero(due)
    unknown = np.isnan(rates)
    rates, error = np.where(unknown, far.values, rates), np.where(unknown, far.error, error)
    rates = np.where(unsure, np.nan, rates)
    return Rates(
        rates * behaviour.spec.direction, error + 2 * EPS * np.fmax(np.abs(rates), np.abs(due))
    )


class Estimate(NamedTuple):
    value: float
    error: float

    def values(self, spare: int, *, whole: bool = False) -> list[tuple[float, int]]:
        """Round values within the error, each with its count of digits.

        Args:
            spare: how many measurements beyond the fitted one will test the value.
            whole: it is a length, so a power of two counts as round.
        """
        value, error = self
        if not (math.isfinite(value) and 0 < error < abs(value) + 1):
            return []
        if abs(value) <= error:
            return [(0.0, 1)] if spare > 0 or error < 10**-_SPARE_DIGITS else []
        fits = [roundest(value, error / abs(value) / each) for each in _OPTIMISM]
        if whole and value > 1 and abs((power := 2 ** round(math.log2(value))) - value) <= error:
            fits.insert(0, (power, 1))
        known = math.log10(abs(value) / error)
        return [fit for fit in dict.fromkeys(fits) if spare > 0 or fit[1] + _SPARE_DIGITS <= known]


class Ramp(NamedTuple):
    """How far along the ramp each pair was found to be. Every array is `[pairs]`.

    Attributes:
        x: what the ramp is linear in: the pair's index for YaRN, and its turns in the original
            context for Llama 3.
        share, error: 0 before the ramp's start and 1 past its end, as `x` rises.
        plain, slow: the frequencies that it blends.
    """

    x: Floats
    share: Floats
    error: Floats
    plain: Floats
    slow: Floats
    rates: Rates

    @classmethod
    def measure(cls, behaviour: Behaviour, table: Table) -> "Ramp":
        spec, scaling = behaviour.spec, behaviour.spec.scaling
        assert isinstance(scaling, Yarn | Llama3)
        plain = oracle.frequencies(spec.replace(scaling=None))
        slow = plain / scaling.factor
        x = scaling.original_max_position * plain / math.tau
        if isinstance(scaling, Yarn):
            x = np.arange(spec.pairs, dtype=np.float64)
            if scaling.formula == "scaled-base":
                slow = plain * scaling.factor ** -(x / spec.pairs)
        rates = measured_rates(behaviour, table)
        kept = (rates.values - slow) / (plain - slow)
        share = 1 - kept if isinstance(scaling, Yarn) else kept
        return cls(x, share, 2 * rates.error / np.abs(plain - slow), plain, slow, rates)

    @property
    def inside(self) -> Array:
        """The pairs that are clearly on the ramp."""
        return np.flatnonzero((self.share > self.error) & (self.share < 1 - self.error))

    def step(self) -> tuple[float, float] | None:
        """If no pair is on the ramp: the values of `x` between which it lies."""
        known = self.error < 0.5
        if len(self.inside) or not known.any():
            return None
        before, after = (self.x[known & side] for side in (self.share < 0.5, self.share > 0.5))
        least, most = self.x.min(), self.x.max()
        return before.max(initial=least / 2 if least else -1), after.min(initial=2 * most + 1)

    def _best(self, values: Floats, errors: Floats) -> Estimate:
        if not len(inside := self.inside):
            return Estimate(math.nan, math.nan)
        best = inside[np.abs(errors[inside]).argmin()]
        return Estimate(float(values[best]), float(abs(errors[best])))

    def end_given(self, start: float) -> Estimate:
        width = (self.x - start) / self.share
        return self._best(start + width, width * self.error / self.share)

    def start_given(self, end: float) -> Estimate:
        width = (end - self.x) / (1 - self.share)
        return self._best(end - width, width * self.error / (1 - self.share))

    def stretch_given(self, start: float, end: float) -> Estimate:
        """The factor on `x` that leaves both ends as they are."""
        width = end - start
        return self._best((start + self.share * width) / self.x, width * self.error / self.x)

    def both_ends(self) -> Iterator[tuple[tuple[float, float], int]]:
        """From the line through the pairs on the ramp, with the digits of both together."""
        inside = self.inside
        if len(inside) < 2:
            return
        x, weights = self.x[inside], 1 / self.error[inside]
        design = np.column_stack((x, np.ones(len(x)))) * weights[:, None]
        solver = np.linalg.pinv(design)
        slope, intercept = solver @ (self.share[inside] * weights)
        ends = [(share - intercept) / slope for share in (0, 1)]
        starts, stops = (
            Estimate(end, float(np.abs([end, 1] @ solver).sum() / abs(slope))).values(len(x) - 2)
            for end in ends
        )
        for (start, start_digits), (stop, stop_digits) in product(starts, stops):
            yield (start, stop), start_digits + stop_digits

    def weights(self, kept: Floats) -> Iterator[tuple[tuple[float, float], int]]:
        """Factors on the plain and the slow frequencies. `kept` is each pair's right blend."""
        parts = np.column_stack((kept * self.plain, (1 - kept) * self.slow))
        usable = np.isfinite(self.rates.values) & (self.rates.error > 0)
        rates, error, parts = self.rates.values[usable], self.rates.error[usable], parts[usable]
        for free in ([0], [1], [0, 1]):
            spare = np.count_nonzero(parts[:, free].any(axis=1)) - len(free)
            if spare < 0:
                continue
            solver = np.linalg.pinv(parts[:, free] / error[:, None])
            changes = solver @ ((rates - parts.sum(axis=1)) / error)
            fits = [[(1.0, 0)], [(1.0, 0)]]
            for index, change, row in zip(free, changes, solver, strict=True):
                estimate = Estimate(1 + float(change), float(np.abs(row).sum()))
                fits[index] = [fit for fit in estimate.values(int(spare)) if fit[0] != 1]
            for (plain, plain_digits), (slow, slow_digits) in product(*fits):
                yield (plain, slow), plain_digits + slow_digits
