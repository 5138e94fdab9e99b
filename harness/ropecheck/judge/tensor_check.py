"""`TensorCheck`: the one rule for whether a tensor has a fault, and whether it holds a contract."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ropecheck.cases.observation import Observation
from ropecheck.core.arrays import Array
from ropecheck.core.contract import Contract
from ropecheck.core.profile import Profile
from ropecheck.judge.bias import Bias, pooled_bias, unresolved_elements
from ropecheck.judge.channels import damaged_elements
from ropecheck.judge.heatmap import Rows
from ropecheck.judge.judgement import OracleDistance
from ropecheck.judge.rounding import score_as_rounding
from ropecheck.judge.scores import score_tensor
from ropecheck.judge.stored import before_storing
from ropecheck.judge.ulp import UlpSummary, compare
from ropecheck.judge.yardstick import UNCHECKED, Scores, Yardstick
from ropecheck.reference import Plan


@dataclass(eq=False)
class TensorCheck:
    """One output tensor against one contract. Each figure is computed when it is first needed.

    Attributes:
        rows: how the heat map groups the tokens, if one is wanted.
        given_reference: the reference's output. By default the installed reference computes it.
        pool: whether to look for a bias.
        is_installed: `given_reference` is the installed reference's.
    """

    observation: Observation
    name: str
    contract: Contract
    profile: Profile
    rows: Rows | None = None
    given_reference: Array | None = None
    pool: bool = True
    is_installed: bool = False

    @cached_property
    def holds(self) -> bool:
        """A fault fails every contract, however loose, and even if the reference shares it."""
        return not self.contract_scores.over and not self.has_fault

    @cached_property
    def has_fault(self) -> bool:
        return self.damaged is not None or self.rounding_scores.over > 0 or self.bias is not None

    @cached_property
    def expected(self) -> Array:
        if self.given_reference is not None:
            return self.given_reference
        seen = self.observation
        plan = Plan(seen.spec, self.profile, seen.dtype)
        return plan.rotate_tensor(self.name, seen.before[self.name], seen.positions)

    @cached_property
    def ulps(self) -> UlpSummary:
        """The distances from the reference."""
        seen = before_storing(self.observation, self.name, self.expected)
        return compare(seen.after[self.name], self.expected)

    @cached_property
    def damaged(self) -> Array | None:
        return damaged_elements(self.observation, self.name)

    @cached_property
    def budget_scores(self) -> Scores:
        """Against the oracle, in the budget of the profile."""
        limit = self.contract.limit if self.contract.metric == "budget" else 1
        return self._score(Yardstick("budget", limit, self.profile))

    @cached_property
    def rounding_scores(self) -> Scores:
        """Against the oracle, in the widest budget that the outputs qualify for."""
        # A report needs the scores in the plain budget anyway, and they often settle it.
        if self.rows is not None and self.budget_scores.largest <= 1:
            return self.budget_scores._replace(over=0)
        return score_as_rounding(self.observation, self.name, self.profile, self.rows)

    @cached_property
    def contract_scores(self) -> Scores:
        metric = self.contract.metric
        if metric == "budget":
            return self.budget_scores
        if metric == "rounding":
            return self.rounding_scores
        yardstick = Yardstick(metric, self.contract.limit, self.profile, self.expected)
        if self.rows is not None and self.ulps.max == 0:
            return _all_zero(yardstick, self.rows, self.observation.spec.pairs)
        return self._score(yardstick)

    @cached_property
    def bias(self) -> Bias | None:
        """It is sought only if no single element shows a fault."""
        if not self.pool or self.rounding_scores.over or self._is_the_references_output:
            return None
        return pooled_bias(self.observation, self.name, self.profile)

    @property
    def _is_the_references_output(self) -> bool:
        """The installed reference has no bias."""
        return self.is_installed and self.ulps.max == 0

    @cached_property
    def beyond_pooling(self) -> int:
        """The elements that pooling cannot check in place of the budget."""
        if self.observation.repeats is None or not self.budget_scores.unchecked:
            return self.observation.after[self.name].size
        return unresolved_elements(self.observation, self.name)

    def distance(self) -> OracleDistance:
        rounding = max(self.rounding_scores.largest, self.bias.score if self.bias else 0)
        is_pooled = self.beyond_pooling < self.observation.after[self.name].size
        return OracleDistance(
            pair_ulp=self.budget_scores.pair_ulp,
            budget=self.budget_scores.largest,
            rounding=rounding if self.damaged is None else math.inf,
            any_checked=self.budget_scores.any_checked or is_pooled,
        )

    def _score(self, yardstick: Yardstick) -> Scores:
        return score_tensor(self.observation, self.name, yardstick, self.rows)


def _all_zero(yardstick: Yardstick, rows: Rows, pairs: int) -> Scores:
    """The scores of outputs that equal the reference's, without a pass over them."""
    cells = np.full((len(rows.spans), pairs), UNCHECKED)
    cells[np.flatnonzero(np.bincount(rows.of_tokens))] = 0
    return Scores(yardstick, np.zeros(len(rows.of_tokens)), cells, 0, 0, True, 0.0)
