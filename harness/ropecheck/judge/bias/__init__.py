"""Faults that hide inside a 16-bit budget, and show once tokens and heads are pooled.

Rounding is noise, whose mean falls as samples are added. A wrong magnitude or frequency is bias,
which stays. Dividing a pair's output by its exact value, as complex numbers, gives 1 + error: the
real part of that error is a gain, and the imaginary part a turn in radians.

Sizes here are in units of v, the type's roundoff: 2⁻⁸ for bfloat16 and 2⁻¹¹ for float16.
docs/explanation/contracts.md has the method.
"""

from collections.abc import Sequence

import numpy as np

from ropecheck.cases.observation import Observation
from ropecheck.core.profile import ROUNDED, Profile
from ropecheck.judge.bias.drift import fit_drifts
from ropecheck.judge.bias.gain import fit_gain, is_shortened
from ropecheck.judge.bias.pair_gain import fit_pair_gains
from ropecheck.judge.bias.repeats import fit_repeats, unresolved_elements
from ropecheck.judge.bias.sample import Bias
from ropecheck.judge.channels import is_fused

__all__ = [
    "Bias",
    "fit_drifts",
    "fit_gain",
    "fit_pair_gains",
    "is_shortened",
    "pooled_bias",
    "unresolved_elements",
]


def pooled_bias(observation: Observation, name: str, profile: Profile = ROUNDED) -> Bias | None:
    """The bias that is furthest past what rounding explains, if any is."""
    with np.errstate(all="ignore"):
        fitted = _fit(observation, name, profile)
    faults = [bias for bias in fitted if bias is not None and bias.score > 1]
    return max(faults, key=lambda bias: bias.score, default=None)


def _fit(observation: Observation, name: str, profile: Profile) -> Sequence[Bias | None]:
    if observation.repeats is not None:
        return fit_repeats(observation, name)
    is_plain = not (is_fused(observation.spec, name) or observation.is_quantised(name))
    if observation.dtype == "float32" or not (is_plain and observation.has_exact_input):
        return []
    return [
        fit_gain(observation, name, profile),
        *fit_pair_gains(observation, name, profile),
        *fit_drifts(observation, name, profile),
    ]
