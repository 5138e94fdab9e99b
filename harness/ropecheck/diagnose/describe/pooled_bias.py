"""Faults in 16-bit outputs that no single element shows, but the judge's pooled evidence does."""

from collections.abc import Iterator

import msgspec
import numpy as np

from ropecheck import oracle
from ropecheck.cases.observation import Observation
from ropecheck.core.arrays import FORMATS
from ropecheck.diagnose.describe.table_differences import describe_ratios
from ropecheck.diagnose.describe.wording import spans
from ropecheck.diagnose.findings.unknown import unexplained
from ropecheck.diagnose.hypothesis.guess import roundest
from ropecheck.diagnose.search.causes.magnitude import wrong_magnitude
from ropecheck.judge.bias import fit_drifts, fit_gain, pooled_bias
from ropecheck.results import Finding

# A pooled gain is known to about this share of the type's roundoff.
_GAIN_PRECISION = 0.05
_POOLED = "Each element is within rounding; their mean is not"


def explain_bias(seen: Observation) -> Iterator[Finding]:
    biased = [name for name in seen.after if pooled_bias(seen, name)]
    if not biased:
        return
    gain = fit_gain(seen, biased[0])
    if gain is not None and gain.score > 1:
        precision = _GAIN_PRECISION * FORMATS[seen.dtype].roundoff
        value = roundest(oracle.magnitude(seen.spec) * (1 + gain.size), precision)[0]
        named = wrong_magnitude(seen.spec, value, "the pairs, on average,").finding
        assert named is not None
        yield msgspec.structs.replace(named, message=f"{named.message}. {_POOLED}")
    drifts = [drift for drift in fit_drifts(seen, biased[0]) if drift.score > 1]
    parts = []
    for how, sign in (("too fast", 1), ("too slowly", -1)):
        if alike := [drift for drift in drifts if drift.size * sign > 0]:
            pairs = spans("pair", [drift.pair or 0 for drift in alike])
            amount = describe_ratios(np.array([1 + drift.size for drift in alike]))
            parts.append(f"{pairs} {'turns' if len(alike) == 1 else 'turn'} {amount} {how}")
    if parts:
        yield unexplained(f"the frequencies are wrong: {'; '.join(parts)}. {_POOLED}")
