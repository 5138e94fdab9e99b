"""`Yardstick`: how the elements of one tensor are scored. `Scores`: what comes of it."""

from typing import Literal, NamedTuple

import numpy as np

from ropecheck import oracle
from ropecheck.cases.observation import Observation
from ropecheck.core.arrays import Array, Floats
from ropecheck.core.profile import ROUNDED, Profile
from ropecheck.oracle.budget import Rounding

# In place of a score, where the budget can check nothing. Every score is larger.
UNCHECKED = -1.0


class Yardstick(NamedTuple):
    """
    Attributes:
        metric: a contract's, or `shared`: the distance from `target` as a share of what two
            correct evaluations with the same frequencies can differ by.
        profile: sets the budget.
        target: a reference's output, which every metric but `budget` needs.
    """

    metric: Literal["ulp", "pair-ulp", "budget", "shared"]
    limit: float = 1
    profile: Profile = ROUNDED
    target: Array | None = None

    @property
    def budget_profile(self) -> Profile | None:
        """None for the metrics that count ULPs, which have no budget."""
        return self.profile if self.metric in ("budget", "shared") else None

    def take(self, tokens: slice | Array) -> "Yardstick":
        return self if self.target is None else self._replace(target=self.target[tokens])

    def rounding(self, observation: Observation) -> Rounding:
        """What rounding can cost, and with it what is not known of the input."""
        spec = observation.spec
        own = oracle.rounding_budget(spec, observation.dtype, self.profile)
        return own._replace(
            length=own.length + observation.input_error,
            floor=own.floor + observation.input_noise * oracle.magnitude(spec),
        )


class Scores(NamedTuple):
    """
    Attributes:
        by_token: each token's largest score, `[tokens]`.
        cells: each pair's largest score in each row of tokens, `[rows, pairs]`.
        over, unchecked: counts of elements.
        any_checked: whether the budget checks any pair.
        pair_ulp: under `budget`, the largest distance of a checked pair from the exact result, in
            ULP of its length.
    """

    yardstick: Yardstick
    by_token: Floats
    cells: Floats
    over: int
    unchecked: int
    any_checked: bool
    pair_ulp: float

    @property
    def largest(self) -> float:
        return max(float(self.by_token.max()), 0.0)

    def worst_tokens(self, count: int) -> Array:
        """The indices of the tokens with the largest scores above 0, the largest first."""
        left = self.by_token.copy()
        found: list[np.intp] = []
        while len(found) < count and left[token := left.argmax()] > 0:
            found.append(token)
            left[token] = 0
        return np.array(found, np.int64)
