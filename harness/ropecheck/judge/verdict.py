"""From an observation to its judgement, one named tensor at a time."""

from dataclasses import replace
from functools import reduce

import numpy as np

from ropecheck.cases.observation import Observation, Tensors
from ropecheck.core.arrays import Array, bits, unwritten_bits
from ropecheck.core.contract import ROUNDING, Contract
from ropecheck.core.profile import ROUNDED, Profile
from ropecheck.judge.channels import is_fused
from ropecheck.judge.elements import WORST_KEPT, find_worst_tokens
from ropecheck.judge.heatmap import Rows, Spans, rows_for
from ropecheck.judge.judgement import Judgement, merged
from ropecheck.judge.rounding import first_failing_position, nearest_to_zero
from ropecheck.judge.tensor_check import TensorCheck
from ropecheck.judge.ulp import compare
from ropecheck.reference import Plan


def judge(
    observation: Observation,
    contract: Contract,
    profile: Profile = ROUNDED,
    *,
    expected: Tensors | None = None,
    spans: Spans | None = None,
    pool: bool = True,
) -> Judgement:
    """Check an observation, which has no `failure`, against a contract.

    If the call was made in several ways, the worst result counts.

    Args:
        profile: the reference's arithmetic, which also sets the budget.
        expected: the outputs of a reference other than the installed one.
        spans: the rows of the heat map, for judgements that will be merged.
        pool: whether to look for a bias. Of many calls with the same values, a few are enough.
    """
    rows = rows_for(observation.reported_positions, spans)
    outputs = expected or reference_outputs(observation, profile)
    judgements = []
    with np.errstate(all="ignore"):
        for way, call in observation.by_way().items():
            checks = (
                TensorCheck(call, name, contract, profile, rows, outputs[name], pool, not expected)
                for name in call.after
            )
            # The installed reference has no bias to look for.
            of_tensors = (_judgement(check, rows, pool and bool(expected)) for check in checks)
            judgements.append(replace(reduce(merged, of_tensors), way=way))
    return max(judgements, key=lambda each: (each.verdict == "fault", not each.holds, each.score))


def holds(observation: Observation, contract: Contract, profile: Profile = ROUNDED) -> bool:
    """`judge(…).holds` for the dense call, computing only the figures that decide it."""
    with np.errstate(all="ignore"):
        checks = (TensorCheck(observation, name, contract, profile) for name in observation.after)
        return all(check.holds for check in checks)


def is_rounding(observation: Observation, profile: Profile = ROUNDED) -> bool:
    """Whether a correct kernel's rounding could have given the outputs of the dense call."""
    return holds(observation, ROUNDING, profile)


def reference_outputs(observation: Observation, profile: Profile) -> Tensors:
    """What the installed reference makes of the observation's inputs."""
    plan = Plan(observation.spec, profile, observation.dtype)
    before, positions = observation.before, observation.positions
    if len(before) == 1:
        return {name: plan.rotate_tensor(name, x, positions) for name, x in before.items()}
    return dict(zip("qk", plan.rotate(before["q"], before["k"], positions), strict=True))


def _judgement(port: TensorCheck, rows: Rows, pool_reference: bool) -> Judgement:
    observation, name, expected = port.observation, port.name, port.expected
    spec, got, ulps = observation.spec, observation.after[name], port.ulps
    reference = port
    if ulps.max > 0 or observation.is_quantised(name):
        as_reference = replace(observation, after={name: expected}, stored_as=None)
        reference = TensorCheck(as_reference, name, ROUNDING, port.profile, pool=pool_reference)

    scores = ranked = port.contract_scores
    first_failing = first_failing_position(observation, name, scores)
    if port.damaged is not None:
        spoiled = port.damaged.any(axis=(1, 2))
        firsts = [first_failing, nearest_to_zero(observation.reported_positions[..., spoiled])]
        first_failing = min((first for first in firsts if first is not None), key=abs)
        ranked = scores._replace(by_token=np.where(spoiled, np.inf, scores.by_token))
    elif port.bias and port.bias.token is not None:
        first_failing = nearest_to_zero(observation.reported_positions[..., [port.bias.token]])
    elif port.has_fault and not scores.over:
        # The contract is too loose to show the fault, so point to where the budget shows it.
        first_failing = first_failing_position(observation, name, port.rounding_scores)
        ranked = port.rounding_scores
    distance = port.distance()
    scored_channels = spec.head_dim if is_fused(spec, name) else spec.rotary_dim
    bias_score = port.bias.score if port.bias and port.contract == ROUNDING else 0
    return Judgement(
        contract=port.contract,
        holds=port.holds,
        elements=got.size,
        scored=got.size // spec.head_dim * scored_channels,
        over=scores.over,
        unchecked=min(scores.unchecked, port.beyond_pooling),
        damaged=0 if port.damaged is None else int(np.count_nonzero(port.damaged)),
        unwritten=_count_unwritten(got, expected) if port.has_fault else 0,
        max_ulp=ulps.max,
        histogram=ulps.histogram,
        score=max(scores.largest, bias_score),
        first_failing=first_failing,
        port=distance,
        reference=distance if reference is port else reference.distance(),
        bias=port.bias,
        spans=rows.spans,
        cells=scores.cells,
        leads=find_worst_tokens(observation, name, expected, ranked, WORST_KEPT),
    )


def _count_unwritten(got: Array, expected: Array) -> int:
    poisoned = bits(got) == unwritten_bits(got)
    if not poisoned.any():
        return 0
    return compare(got[poisoned], expected[poisoned]).over
