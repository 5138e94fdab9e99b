"""Calls of a model's size, and their score against the oracle."""

import drawn
import numpy as np

from ropecheck import RopeSpec, oracle
from ropecheck.core.arrays import numpy_dtype
from ropecheck.core.profile import ROUNDED
from ropecheck.core.scalings import Yarn

PLAIN = RopeSpec(head_dim=128, rotary_dim=128, theta=1e4)
YARN = PLAIN.replace(scaling=Yarn(32, 4096))
WEIGHTS = [tuple(row) for row in np.random.default_rng(1).integers(16, 128, (2, 128)) / 64]
POSITIONS = np.concatenate([np.arange(32), np.arange(32) * 4099 + 50])


def call_of(spec, dtype="float32", size=1.0):
    values = np.random.default_rng(0).standard_normal((2, len(POSITIONS), 2, spec.head_dim))
    return drawn.Call(*(values * size).astype(numpy_dtype(dtype)), POSITIONS, spec)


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
