"""From an observation to its judgement, one named tensor at a time."""

import math
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import numpy as np

from ropecheck.cases.observation import Observation, Tensors
from ropecheck.core.arrays import Array, bits, unwritten_bits
from ropecheck.core.contract import Contract
from ropecheck.core.profile import ROUNDED, Profile
from ropecheck.judge.bias import Bias, pooled_bias
from ropecheck.judge.channels import damaged_elements, is_fused
from ropecheck.judge.elements import WORST_KEPT, leads_among
from ropecheck.judge.heatmap import Rows, Spans, rows_for
from ropecheck.judge.judgement import Farthest, Judgement, merged
from ropecheck.judge.rounding import (
    first_failing_position,
    is_rounding,
    nearest_to_zero,
    score_as_rounding,
)
from ropecheck.judge.scores import score_tensor
from ropecheck.judge.ulp import compare
from ropecheck.judge.yardstick import UNCHECKED, Scores, Yardstick
from ropecheck.reference import Plan


class _Terms(NamedTuple):
    contract: Contract
    profile: Profile
    rows: Rows
    pool: bool


class _Side(NamedTuple):
    """The port's outputs, or the reference's, against the oracle."""

    budget: Scores
    rounding: Scores
    bias: Bias | None
    damaged: Array | None

    def farthest(self) -> Farthest:
        rounding = max(self.rounding.largest, self.bias.score if self.bias else 0)
        return Farthest(
            pair_ulp=self.budget.pair_ulp,
            budget=self.budget.largest,
            rounding=rounding if self.damaged is None else math.inf,
            any_checked=self.budget.any_checked,
        )


def judge(
    observation: Observation,
    contract: Contract,
    profile: Profile = ROUNDED,
    *,
    expected: Tensors | None = None,
    spans: Spans | None = None,
    pool: bool = True,
) -> Judgement:
    """Hold an observation, which has no `failure`, to a contract.

    Of the ways in which the call was made, the gravest counts.

    Args:
        profile: the reference's arithmetic, which also sets the budget.
        expected: the outputs of a reference other than the installed one.
        spans: the rows of the heat map, for judgements that will be merged.
        pool: whether to look for a bias. Of many calls with the same values, a few are enough.
    """
    terms = _Terms(contract, profile, rows_for(observation.positions, spans), pool)
    outputs = expected or reference_outputs(observation, profile)
    judgements = []
    with np.errstate(all="ignore"):
        for way, call in observation.by_way().items():
            of_tensors = (
                _judge_tensor(call, name, outputs[name], terms, trusted=expected is None)
                for name in call.after
            )
            judgements.append(replace(reduce(merged, of_tensors), way=way))
    return max(judgements, key=lambda each: (each.verdict == "fault", not each.holds, each.score))


def holds(observation: Observation, contract: Contract, profile: Profile = ROUNDED) -> bool:
    """What `judge(…).holds` is for the dense call, without the other figures."""
    if contract.metric == "rounding":
        return is_rounding(observation, profile)
    if any(damaged_elements(observation, name) is not None for name in observation.after):
        return False
    if contract.metric == "budget":
        yardstick = Yardstick("budget", contract.limit, profile)
        return not any(score_tensor(observation, n, yardstick).over for n in observation.after)
    for name, expected in reference_outputs(observation, profile).items():
        if contract.metric == "ulp" and observation.has_exact_input:
            over = compare(observation.after[name], expected, math.floor(contract.limit)).over
        else:
            yardstick = Yardstick(contract.metric, contract.limit, profile, expected)
            over = score_tensor(observation, name, yardstick).over
        if over:
            return False
    return True


def reference_outputs(observation: Observation, profile: Profile) -> Tensors:
    """What the installed reference makes of the observation's inputs."""
    plan = Plan(observation.spec, profile, observation.dtype)
    before, positions = observation.before, observation.positions
    if len(before) == 1:
        return {name: plan.rotate_tensor(name, x, positions) for name, x in before.items()}
    return dict(zip("qk", plan.rotate(before["q"], before["k"], positions), strict=True))


def _judge_tensor(
    observation: Observation, name: str, expected: Array, terms: _Terms, *, trusted: bool
) -> Judgement:
    """`trusted` says that `expected` is the installed reference's, which has no bias to find."""
    spec, got, contract = observation.spec, observation.after[name], terms.contract
    ulps = compare(got, expected)
    limit = contract.limit if contract.metric == "budget" else 1
    port = _measure_side(observation, name, terms, limit)
    reference = port
    if ulps.max > 0:
        as_reference = replace(observation, after={name: expected})
        pool = terms.pool and not trusted
        reference = _measure_side(as_reference, name, terms._replace(pool=pool), 1)

    if contract.metric == "budget":
        scores = port.budget
    elif contract.metric == "rounding":
        scores = port.rounding
    else:
        yardstick = Yardstick(contract.metric, contract.limit, terms.profile, expected)
        if ulps.max == 0:
            scores = _all_zero(yardstick, terms.rows, spec.pairs)
        else:
            scores = score_tensor(observation, name, yardstick, terms.rows)

    first_failing = first_failing_position(observation, name, scores)
    if port.damaged is not None:
        spoiled = port.damaged.any(axis=(1, 2))
        firsts = [first_failing, nearest_to_zero(observation.positions[..., spoiled])]
        first_failing = min((first for first in firsts if first is not None), key=abs)
        scores_to_rank = scores._replace(by_token=np.where(spoiled, np.inf, scores.by_token))
    else:
        scores_to_rank = scores
    farthest = port.farthest()
    scored_channels = spec.head_dim if is_fused(spec, name) else spec.rotary_dim
    bias_score = port.bias.score if port.bias and contract.metric == "rounding" else 0
    return Judgement(
        contract=contract,
        elements=got.size,
        scored=got.size // spec.head_dim * scored_channels,
        over=scores.over,
        unchecked=scores.unchecked,
        damaged=0 if port.damaged is None else int(np.count_nonzero(port.damaged)),
        unwritten=_count_unwritten(got, expected) if farthest.rounding > 1 else 0,
        max_ulp=ulps.max,
        histogram=ulps.histogram,
        score=max(scores.largest, bias_score),
        first_failing=first_failing,
        port=farthest,
        reference=reference.farthest(),
        bias=port.bias,
        spans=terms.rows.spans,
        cells=scores.cells,
        leads=leads_among(observation, name, expected, scores_to_rank, WORST_KEPT),
    )


def _measure_side(observation: Observation, name: str, terms: _Terms, limit: float) -> _Side:
    yardstick = Yardstick("budget", limit, terms.profile)
    budget = score_tensor(observation, name, yardstick, terms.rows)
    rounding = budget
    if budget.largest > 1:
        rounding = score_as_rounding(observation, name, terms.profile, terms.rows)
    can_show_bias = terms.pool and rounding.largest <= 1
    bias = pooled_bias(observation, name) if can_show_bias else None
    return _Side(budget, rounding, bias, damaged_elements(observation, name))


def _all_zero(yardstick: Yardstick, rows: Rows, pairs: int) -> Scores:
    cells = np.full((len(rows.spans), pairs), UNCHECKED)
    cells[np.flatnonzero(np.bincount(rows.of_tokens))] = 0
    return Scores(yardstick, np.zeros(len(rows.of_tokens)), cells, 0, 0, True, 0.0)


def _count_unwritten(got: Array, expected: Array) -> int:
    poisoned = bits(got) == unwritten_bits(got)
    if not poisoned.any():
        return 0
    return compare(got[poisoned], expected[poisoned]).over
