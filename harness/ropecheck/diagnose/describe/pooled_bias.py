"""Describing small faults in 16-bit outputs, which show only in the mean of many elements."""

from collections.abc import Iterator, Sequence

import msgspec
import numpy as np

from ropecheck import oracle
from ropecheck.cases.observation import Observation
from ropecheck.core.arrays import FORMATS
from ropecheck.core.profile import Profile
from ropecheck.diagnose.describe.table_differences import describe_ratios
from ropecheck.diagnose.describe.wording import spans
from ropecheck.diagnose.findings.unknown import Description, unexplained
from ropecheck.diagnose.hypothesis.behaviour import Behaviour
from ropecheck.diagnose.hypothesis.guess import roundest
from ropecheck.diagnose.measure.table import Table
from ropecheck.diagnose.search.causes.magnitude import wrong_magnitude
from ropecheck.judge.bias import Bias, fit_drifts, fit_gain, fit_pair_gains, pooled_bias
from ropecheck.results import Finding

# A pooled gain is known to about this share of the type's roundoff.
_GAIN_PRECISION = 0.05
_POOLED = "Each element is within rounding; their mean is not"


def explain_bias(seen: Observation, table: Table, profile: Profile) -> Iterator[Finding]:
    """Describe a mean gain or drift. A drift is reported only if it also fits `table`."""
    biased = [name for name in seen.after if pooled_bias(seen, name, profile)]
    # The fits below need an exact input.
    if not biased or seen.repeats is not None:
        return
    gain = fit_gain(seen, biased[0], profile)
    if gain is not None and gain.score > 1:
        precision = _GAIN_PRECISION * FORMATS[seen.dtype].roundoff
        value = roundest(oracle.magnitude(seen.spec) * (1 + gain.size), precision)[0]
        named = wrong_magnitude(seen.spec, value, "the pairs, on average,").finding
        assert named is not None
        yield msgspec.structs.replace(named, message=f"{named.message}. {_POOLED}")
    elif gains := [each for each in fit_pair_gains(seen, biased[0], profile) if each.score > 1]:
        text = _describe_biases(gains, ("is", "are"), ("too long", "too short"))
        yield unexplained(Description(f"the magnitude is wrong: {text}. {_POOLED}", "magnitude"))
    drifts = [drift for drift in fit_drifts(seen, biased[0], profile) if drift.score > 1]
    if drifts and _fits_drifts(seen, table, drifts):
        text = _describe_biases(drifts, ("turns", "turn"), ("too fast", "too slowly"))
        yield unexplained(
            Description(f"the frequencies are wrong: {text}. {_POOLED}", "frequencies")
        )


def _describe_biases(biases: Sequence[Bias], verbs: tuple[str, str], ways: tuple[str, str]) -> str:
    """`verbs` are the singular and the plural, and `ways` are for a size above and below 0."""
    parts = []
    for how, sign in zip(ways, (1, -1), strict=True):
        if alike := [bias for bias in biases if bias.size * sign > 0]:
            pairs = spans("pair", [bias.pair or 0 for bias in alike])
            amount = describe_ratios(np.array([1 + bias.size for bias in alike]))
            parts.append(f"{pairs} {verbs[len(alike) > 1]} {amount} {how}")
    return "; ".join(parts)


def _fits_drifts(seen: Observation, table: Table, drifts: Sequence[Bias]) -> bool:
    """Whether frequencies that are off by these drifts give the table."""
    correct = Behaviour.correct(seen.spec, iterated=True)
    sizes, errors = np.zeros((2, seen.spec.pairs))
    for drift in drifts:
        sizes[drift.pair or 0], errors[drift.pair or 0] = drift.size, abs(drift.size) / drift.score
    due, tolerance = correct.table(table.positions, table.dtype)
    angles = table.positions * correct.rates()[0]
    miss = np.abs(table.values - due * np.exp(1j * angles * sizes))
    allowed = tolerance + correct.m * (table.blur + np.abs(angles) * errors)
    return bool((miss <= allowed)[table.known].all())
