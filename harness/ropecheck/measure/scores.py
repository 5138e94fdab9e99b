"""Each rotated element's score under each metric, for a block of tokens."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ropecheck import oracle
from ropecheck.arrays import FORMATS, Array, Floats
from ropecheck.contract import Metric
from ropecheck.measure.trial import Trial
from ropecheck.measure.ulp import UNBOUNDED_ULP, ulp_distance
from ropecheck.oracle.budget import Method
from ropecheck.profile import Profile

Mask = NDArray[np.bool_]


class Scores(NamedTuple):
    """`values` is `[2, tokens, heads, pairs]` and never NaN; `checked` is None if all pairs are."""

    values: Floats
    checked: Mask | None = None


class Block:
    """q's heads and then k's, with the two members of each pair along a first axis.

    Use it under `np.errstate(all="ignore")`: non-finite input is part of the job.
    """

    def __init__(self, trial: Trial) -> None:
        self.trial = trial
        self.spec = trial.case.spec
        self._format = FORMATS[trial.case.dtype]
        self.inputs = np.concatenate((trial.case.q, trial.case.k), axis=1)
        self.outputs = np.concatenate(trial.got, axis=1)
        self.references = np.concatenate(trial.expected, axis=1)

    def _members(self, array: Array, *, output: bool = True) -> Floats:
        return np.array(
            [array[..., part] for part in self.spec.channels(output=output)], np.float64
        )

    @cached_property
    def x(self) -> Floats:
        return self._members(self.inputs, output=False)

    @cached_property
    def got(self) -> Floats:
        return self._members(self.outputs)

    @cached_property
    def expected(self) -> Floats:
        return self._members(self.references)

    @cached_property
    def ulps(self) -> NDArray[np.uint32]:
        """`[tokens, heads, head_dim]`."""
        return ulp_distance(self.outputs, self.references)

    @cached_property
    def exact(self) -> Floats:
        """A port that was given tables answers only for the rotation, so they count as exact."""
        tables = self.trial.tables or oracle.exact_tables(self.spec, self.trial.case.positions)
        return np.array(oracle.turn(*self.x, *(table[:, None] for table in tables)))

    @cached_property
    def length(self) -> Floats:
        """m·|pair|, `[tokens, heads, pairs]`."""
        return _length(self.x) * oracle.magnitude(self.spec)

    @cached_property
    def pair_ulp(self) -> Floats:
        """The spacing of the case's type at each pair's length."""
        form = self._format
        length = np.clip(np.nan_to_num(self.length), 2.0**form.min_exponent, form.largest)
        spacing: Floats = np.ldexp(1.0, np.frexp(length)[1] - form.precision)
        return spacing

    def scores(self, metric: Metric, profile: Profile) -> Scores:
        if metric == "budget":
            return self.budget(self.got, profile)
        ulps = self._members(self.ulps)
        values = ulps
        if metric == "pair-ulp":
            values = np.where(ulps == 0, 0, np.abs(self.got - self.expected) / self.pair_ulp)
        return Scores(np.where(ulps == UNBOUNDED_ULP, np.inf, values))

    def budget(self, values: Floats, profile: Profile, *, shared: bool = False) -> Scores:
        """The distance of `values` from the oracle, as a share of the budget.

        With `shared` it is the distance from the reference instead, and no difference in the
        unscaled frequencies is allowed for.
        """
        rounding = oracle.rounding_budget(self.spec, self.trial.case.dtype, profile)
        method: Method = "shared" if shared else "iterated" if profile.is_iterated else "direct"
        angle = oracle.angle_budget(self.spec, self.trial.case.positions, method)[:, None]
        if self.trial.tables is not None:
            angle = np.zeros_like(angle)
        length, sides = self.length, 2 if shared else 1
        steady = sides * (length * rounding.length + rounding.floor)
        bound = steady + length * angle * (1 + rounding.value)
        final = sides * rounding.value

        in_range = length * (1 + 2 * (rounding.length + rounding.value)) <= self._format.largest
        # A zero pair stays zero at any angle, so it shows nothing where others show nothing.
        checked = in_range & (angle < 0.5) & ((bound <= length / 2) | (length == 0))
        target = self.expected if shared else self.exact
        scores = np.abs(values - target) / (bound + final * np.abs(target))
        if not checked.all():
            # The angle is lost, but a rotation still keeps the length, and cannot mend a NaN.
            kept = np.abs(_length(values) - length) / (2**0.5 * steady + final * length)
            mended = ~np.isfinite(length) & np.isfinite(values).all(axis=0)
            otherwise = np.where(
                in_range, np.where(kept <= 1, 0, kept), np.where(mended, np.inf, 0)
            )
            scores = np.where(checked, scores, otherwise)
        return Scores(np.where(np.isnan(scores), np.inf, scores), checked)


def _length(members: Floats) -> Floats:
    # Any float32 can be squared in float64, so this needs none of hypot's slow care.
    length: Floats = np.sqrt(members[0] * members[0] + members[1] * members[1])
    return length
