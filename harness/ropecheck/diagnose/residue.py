"""What a case shows that the probes, which are small and tame, do not."""

from dataclasses import replace

import numpy as np

from ropecheck import oracle
from ropecheck.arrays import Array, bits
from ropecheck.diagnose.behaviour import Behaviour, misfits
from ropecheck.diagnose.dependence import large_call
from ropecheck.diagnose.evidence import some_tokens, unpredicted
from ropecheck.diagnose.guess import spans
from ropecheck.diagnose.meter import Meter
from ropecheck.diagnose.misreads import lanes, padding
from ropecheck.diagnose.table import ladder
from ropecheck.judge.channels import unrotated_channels
from ropecheck.observation import Observation
from ropecheck.results import Finding

_FEW = 8


def unexplained(description: str) -> Finding:
    return Finding(
        id="unexplained", message=f"is wrong in a way that is unexplained: {description}"
    )


def of_residue(
    meter: Meter | None, behaviour: Behaviour, seen: Observation, tokens: Array
) -> Finding:
    """`behaviour` gets `tokens` wrong. Without a meter they can only be described."""
    case, spec = seen.case, seen.case.spec
    wrong = misfits(behaviour, case, seen.got, tokens)
    channels = np.flatnonzero(wrong.any(axis=(0, 1))) - spec.rotary_offset
    if spec.rotary_dim <= channels[0] and channels[-1] < lanes(spec):
        return padding(spec, "into channels that are not rotated")
    position = np.atleast_2d(case.positions)[0, tokens[0]]
    where = spans("channel", (channels + spec.rotary_offset).tolist())
    where += f", first at position {position}"
    if meter is None or behaviour.reading != "given":
        return unexplained(f"the wrong outputs are in {where}")
    few = some_tokens(case, tokens[:_FEW])
    alone = meter.port.observe(few, thorough=False)
    if few.tokens < case.tokens and not alone.failure and not unpredicted(behaviour, alone).size:
        first = _first(behaviour, seen, int(tokens[0]))
        detail = (
            f"in one of {case.tokens:,} tokens the first wrong one has index {first:,}, and it is "
            f"right in a call of {few.tokens}"
        )
        if case.tokens > 2 * _FEW:
            return large_call(detail)
        message = f"gives results that depend on the other tokens of the call: {detail}"
        return Finding(id="token-dependent", message=message)
    q, k = (meter.values(*x.shape[:2]).astype(x.dtype) for x in (few.q, few.k))
    tame = meter.port.observe(replace(few, q=q, k=k), thorough=False)
    if tame.failure or unpredicted(behaviour, tame).size:
        return unexplained(f"it is right on basis vectors, but not on other input, in {where}")
    token, head, channel = np.argwhere(wrong)[0]
    value = np.concatenate((case.q[tokens[token]], case.k[tokens[token]]))[head, channel]
    return Finding(
        id="value-dependent",
        message=f"is right on values near 1, but not on this case's, such as {float(value):.4g} "
        f"in channel {channel}",
        fix="Look for a clamp, an overflow, or a step in a narrower type.",
    )


def _first(behaviour: Behaviour, seen: Observation, bad: int) -> int:
    """In a large call only a sample of the tokens was looked at."""
    good = -1
    while bad - good > 1:
        middle = (good + bad) // 2
        wrong = misfits(behaviour, seen.case, seen.got, np.array([middle])).any()
        good, bad = (good, middle) if wrong else (middle, bad)
    return bad


def of_passed_channels(seen: Observation) -> Finding | None:
    """Values that come back equal, but not bit for bit."""
    for given, result in zip((seen.case.q, seen.case.k), seen.got, strict=True):
        for part in unrotated_channels(seen.case.spec):
            if (bits(given[..., part]) != bits(result[..., part])).any():
                return Finding(
                    id="passed-channels",
                    message="changes bits of the channels that are not rotated, such as the sign "
                    "of a zero or the payload of a NaN",
                    fix="Copy those channels; do not convert them, or multiply them by 1 and 0.",
                )
    return None


def of_kept_scores(meter: Meter, description: str) -> Finding | None:
    """Outputs that are far from right, but give every product of a query and a key its due."""
    positions = ladder(meter.highest, np.arange(2))
    q, k = np.split(meter.values(len(positions), 2), 2, axis=1)
    case = replace(meter.case(q, positions), k=meter.case(k, positions).k)
    output = meter.port.call(case)
    got = [x[:, 0].astype(np.float64) for x in output.got]
    due = [oracle.exact_rotation(case.spec, x, case.positions)[:, 0] for x in (case.q, case.k)]
    honest = Behaviour(spec=case.spec, iterated=True)
    lost = honest.table(oracle.pair_positions(case.spec, case.positions), case.dtype)[1]
    # No pair is longer than √2, and each loses at most its tolerance on either side.
    tolerance = 2 * max(honest.m, 1) * (lost.sum(axis=1)[:, None] + lost.sum(axis=1))
    kept = np.abs(got[0] @ got[1].T - due[0] @ due[1].T) <= tolerance
    if not (kept.all() and np.abs(got[0] - due[0])[0].max() > 0.5):
        return None
    return Finding(
        id="scores-kept",
        message="gives other outputs than the model's, but leaves q·k unchanged: " + description,
        fix="No flag declares this convention: undo it in the function that wraps the kernel.",
        convention=True,
    )
