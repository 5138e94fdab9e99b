"""Honest arithmetic stays inside the budget of its profile, and other arithmetic does not."""

import drawn
import numpy as np
from hypothesis import given

from ropecheck import oracle, reference
from ropecheck.profile import ROUNDED


def score(call, outputs, profile=ROUNDED):
    """The largest error as a share of its bound, among the elements that can be checked."""
    worst = 0
    for name, x, got in zip("qk", (call.q, call.k), outputs, strict=True):
        exact = oracle.exact_output(call.spec, name, x, call.positions)
        bound = oracle.output_bound(call.spec, name, x, call.positions, profile)
        checked = np.isfinite(bound)
        errors = np.abs(got[checked].astype(np.float64) - exact[checked])
        worst = np.max(errors / bound[checked], initial=worst)
    return worst


@given(drawn.calls(), drawn.PROFILES)
def test_the_reference_holds_the_budget_of_its_own_profile(call, profile):
    assert score(call, reference.rotate(*call, profile), profile) <= 1
