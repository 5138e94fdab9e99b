"""Explaining faults that a case shows, but small probes with ordinary values do not."""

from bisect import bisect_left
from dataclasses import replace

import numpy as np

from ropecheck import oracle
from ropecheck.cases.observation import Observation
from ropecheck.core.arrays import Array
from ropecheck.core.profile import Profile
from ropecheck.diagnose.describe.outputs import describe_misfits
from ropecheck.diagnose.evidence import some_tokens
from ropecheck.diagnose.experiments.addressing import lanes, padding
from ropecheck.diagnose.experiments.dependence import large_call
from ropecheck.diagnose.experiments.prober import Prober
from ropecheck.diagnose.findings.calls import TOKEN_DEPENDENT
from ropecheck.diagnose.findings.conventions import SCORES_KEPT
from ropecheck.diagnose.findings.precision import QUANTISED
from ropecheck.diagnose.findings.tensors import VALUE_DEPENDENT
from ropecheck.diagnose.findings.unknown import unexplained
from ropecheck.diagnose.findings.width import PASSED_CHANNELS
from ropecheck.diagnose.hypothesis.behaviour import Behaviour
from ropecheck.diagnose.hypothesis.prediction import misfits, predicts, sample
from ropecheck.diagnose.measure.tabulation import probe_positions
from ropecheck.judge import is_rounding
from ropecheck.judge.channels import damaged_elements
from ropecheck.judge.quantised import quantised_format
from ropecheck.results import Finding

_FEW, _VARIED_VALUES = 8, 32
# Outputs are far from right if one of values near 1 is off by this much.
_FAR = 0.5
# No step of a rotation overflows on smaller inputs, in any type.
_MODERATE = 1000
# A norm's outputs for two sizes of input differ by less than this share, from its eps and rounding.
_SAME_SIZE = 0.02


def explain_leftover(
    prober: Prober, behaviour: Behaviour, seen: Observation, tokens: Array
) -> Finding:
    """Find what sets `tokens` apart, given that `behaviour` fits the probes but not them."""
    case, spec = seen.case, seen.spec
    wrong = np.hstack([*misfits(behaviour, seen, tokens).values()])
    channels = np.flatnonzero(wrong.any(axis=(0, 1))) - spec.rotary_offset
    if spec.rotary_dim <= channels[0] and channels[-1] < lanes(spec) and not spec.is_fused:
        return padding(spec, "into channels that are not rotated")
    described = unexplained(describe_misfits(behaviour, seen, tokens))
    if behaviour.reading != "given":
        return described
    few = some_tokens(case, tokens[:_FEW])
    alone = prober.port.observe(few, thorough=False)
    if few.tokens < case.tokens and not alone.failure and predicts(behaviour, alone):
        detail = (
            f"of {case.tokens:,} tokens, the first wrong one has index "
            f"{_find_first(behaviour, seen, int(tokens[0])):,}, and it is right in a call of "
            f"{few.tokens}"
        )
        if case.tokens > 2 * _FEW:
            return large_call(detail)
        message = f"gives results that depend on the other tokens of the call: {detail}"
        return TOKEN_DEPENDENT.finding(message)
    q, k = (prober.values(*x.shape[:2]).astype(x.dtype) for x in (few.q, few.k))
    tame = prober.port.observe(replace(few, q=q, k=k), thorough=False)
    if tame.failure or not predicts(behaviour, tame):
        return described
    token, head, channel = np.argwhere(wrong)[0]
    value = np.concatenate((case.q[tokens[token]], case.k[tokens[token]]))[head, channel]
    # On ordinary values, the probe may just have been too small to show what the case does.
    sizes = np.abs(np.hstack((few.q, few.k)).astype(np.float64))
    if (sizes < _MODERATE).all() and np.median(sizes) > 1 / _MODERATE:
        return described
    return VALUE_DEPENDENT.finding(
        f"is right on values near 1, but not on this case's, such as {float(value):.4g} in "
        f"channel {channel}"
    )


def _find_first(behaviour: Behaviour, seen: Observation, wrong: int) -> int:
    """Bisect for the first wrong token, since only a sample of a large call was checked."""

    def is_wrong(token: int) -> bool:
        return any(mask.any() for mask in misfits(behaviour, seen, np.array([token])).values())

    return bisect_left(range(wrong), True, key=is_wrong)


def check_stray_nonfinite(seen: Observation, tokens: Array) -> Finding | None:
    """Find outputs that are right except for a NaN or an infinity in some heads.

    A bad table would spoil every head, and extreme inputs could overflow.
    """
    correct = Behaviour.correct(seen.spec)
    given, got = (
        np.hstack([x[tokens].astype(np.float64) for x in side.values()])
        for side in (seen.before, seen.after)
    )
    lost = ~np.isfinite(got)
    if (lost == lost[:, :1]).all() or not (np.abs(given) < _MODERATE).all():
        return None
    if (np.hstack([*misfits(correct, seen, tokens).values()]) & ~lost).any():
        return None
    return unexplained(describe_misfits(correct, seen, tokens))


def check_passed_channels(seen: Observation) -> Finding | None:
    """Find unrotated channels that keep their value, but not their bits."""
    if all(damaged_elements(seen, name) is None for name in seen.after):
        return None
    return PASSED_CHANNELS.finding(
        "changes bits of the channels that are not rotated, such as the sign of a zero or the "
        "payload of a NaN"
    )


def check_undeclared_norm(prober: Prober) -> Finding | None:
    """Detect a fused norm: the outputs do not grow with the inputs."""
    if prober.spec.norm is not None:
        return None
    x = prober.values(1, 1)
    plain, scaled = (prober.result(prober.ask(each, np.array([1])))[0] for each in (x, -4 * x))
    if not np.linalg.norm(plain + scaled) < _SAME_SIZE * np.linalg.norm(plain):
        return None
    return VALUE_DEPENDENT.finding(
        "gives results of the same size for inputs four times as large, as a fused RMSNorm does",
        "If a norm is fused with the rotation, declare it: --norm before or --norm after",
    )


def check_kept_scores(prober: Prober, description: str) -> Finding | None:
    """Detect a convention: the outputs are far from right, but q·k is unchanged."""
    if prober.spec.is_fused or prober.spec.op != "forward":
        return None
    positions = probe_positions(prober.highest, np.arange(2))[: prober.call_tokens]
    q, k = np.split(prober.values(len(positions), 2), 2, axis=1)
    case = replace(prober.case(q, positions), k=prober.case(k, positions).k)
    got = [x[:, 0].astype(np.float64) for x in prober.port.call(case).got]
    due = [oracle.exact_rotation(case.spec, x, case.positions)[:, 0] for x in (case.q, case.k)]
    honest = Behaviour.correct(case.spec, iterated=True)
    lost = honest.table(oracle.pair_positions(case.spec, case.positions), case.dtype)[1]
    # No pair is longer than √2, and each loses at most its tolerance on either side.
    tolerance = 2 * max(honest.m, 1) * (lost.sum(axis=1)[:, None] + lost.sum(axis=1))
    kept = np.abs(got[0] @ got[1].T - due[0] @ due[1].T) <= tolerance
    if not (kept.all() and np.abs(got[0] - due[0])[0].max() > _FAR):
        return None
    return SCORES_KEPT.finding(
        f"gives other outputs than the model's, but leaves q·k unchanged: {description}"
    )


def check_quantised(seen: Observation, profile: Profile) -> Finding | None:
    """Detect keys that were stored in 8 bits or fewer, although no format was declared."""
    dense, given = seen.by_way()["dense"], seen.before.get("k")
    # Sparse inputs, such as those of a shrunk case, give outputs that lie on a grid by chance.
    if given is None or len(np.unique(given[sample(seen)].astype(np.float32))) < _VARIED_VALUES:
        return None
    if (name := quantised_format(dense, profile)) is None:
        return None
    is_right = is_rounding(replace(dense, stored_as=name), profile)
    rotation = "this rotation is right" if is_right else "this rotation is still wrong"
    return QUANTISED.finding(
        f"gives keys that look quantised to {name}. Allowing for that, {rotation}",
        f"If k is stored in that format, declare it: --stored-as {name}",
    )
