"""The oracle against mpmath, on a spec for each branch and edge of its formulas."""

import decimal

import in_mpmath
import numpy as np
import pytest

from ropecheck import oracle
from ropecheck.core.scalings import DynamicNTK, Linear, Llama3, LongRope, Proportional, Yarn
from ropecheck.core.spec import Norm, QueryScale, RopeSpec
from ropecheck.oracle.frequencies import effective_theta, ramp_ends

PLAIN = RopeSpec(head_dim=11, rotary_dim=8, rotary_offset=1, theta=1e4, seq_len=65)
TABLES = (1, 2, 3, 4), (5, 6, 0.5, 7)
WEIGHTS = tuple(np.arange(11) / 4 - 1), tuple(np.arange(11) / 8 + 0.5)
CROSSED = {"pairing": "interleaved", "output_pairing": "half", "scaling": Yarn(3, 4096)}
SPECS = {
    "plain": {},
    "reversed": {"direction": -1},
    "linear": {"scaling": Linear(3)},
    "proportional": {"scaling": Proportional(0.7, 3)},
    "dynamic-short": {"scaling": DynamicNTK(3, 100)},
    "dynamic-long": {"scaling": DynamicNTK(3, 64)},
    "dynamic-one-pair": {"scaling": DynamicNTK(3, 64), "rotary_dim": 2},
    "llama3": {"scaling": Llama3(3, 4096, 2, 10)},
    "llama3-step": {"scaling": Llama3(3, 4096, 10, 10)},
    "yarn": {"scaling": Yarn(3, 4096)},
    "yarn-shrinking": {"scaling": Yarn(0.5, 4096)},
    "yarn-rounded-outwards": {"scaling": Yarn(3, 4096, 13, 3)},
    "yarn-clamped": {"scaling": Yarn(3, 4096, 1e4, 1e-6)},
    "yarn-untruncated": {"scaling": Yarn(3, 4096, truncate=False)},
    "yarn-step": {"scaling": Yarn(3, 4096, 6.525, 6.525, truncate=False)},
    "yarn-scaled-base": {"scaling": Yarn(3, 4096, formula="scaled-base")},
    "yarn-stated": {"scaling": Yarn(3, 4096, attention_factor=1.5, mscale=2, mscale_all_dim=3)},
    "yarn-lone-mscale": {"scaling": Yarn(3, 4096, mscale=2)},
    "yarn-two-mscales": {"scaling": Yarn(3, 4096, mscale=2, mscale_all_dim=3)},
    "longrope-short": {"scaling": LongRope(*TABLES, 65, 4, 1.5, 1.1, 1.3)},
    "longrope-long": {"scaling": LongRope(*TABLES, 64, 4, 1.5, 1.1, 1.3)},
    "longrope-stated": {"scaling": LongRope(*TABLES, 64, 4, 1.5, short_mscale=1.1)},
    "longrope-derived": {"scaling": LongRope(*TABLES, 64, 4)},
    "longrope-shrinking": {"scaling": LongRope(*TABLES, 64, 0.5)},
    "ladders": {"axes": (1, 1, 0, 0), "exponents": (0, 0.5, -0.1, 0.3)},
    "crossed": CROSSED,
    "backward": CROSSED | {"op": "backward"},
    "shift": CROSSED | {"op": "shift"},
    "norm-before": CROSSED | {"norm": Norm("before", 0.25, *WEIGHTS)},
    "norm-after": CROSSED | {"norm": Norm("after", 0.25, *WEIGHTS)},
    "query-scale": {"query_scale": QueryScale(0.1, 8)},
    "query-scale-offset": {"query_scale": QueryScale(0.3, 8, offset=1)},
    "query-scale-of-1": {"query_scale": QueryScale(0.3, 1)},
}
POSITIONS = np.array([7, 8, -9, 2**31 - 1]), np.array([0.3, -1234.567, 9.5, 2.0**30], np.float32)
X = np.random.default_rng(0).standard_normal((4, 2, 11)).astype(np.float32)


@pytest.mark.parametrize("changes", SPECS.values(), ids=SPECS)
def test_the_oracle_agrees_with_mpmath(changes):
    spec = PLAIN.replace(**changes)
    for name, positions in zip("qk", POSITIONS, strict=True):
        at = np.array([positions, positions[::-1]]) if spec.axes else positions
        got = oracle.exact_output(spec, name, X, at)
        for token in range(len(X)):
            position = at[..., token].reshape(-1).tolist()
            exact = in_mpmath.operated(spec, name, X[token, 1].tolist(), position)
            assert np.abs(got[token, 1] - exact).max() < 1e-12


def test_a_coarse_decimal_context_of_the_callers_changes_nothing():
    # No other test has these specs, so nothing about them is cached.
    for scaling in (DynamicNTK(3.7, 61), Yarn(3.7, 4093, truncate=False)):
        spec = PLAIN.replace(theta=12345, scaling=scaling)
        with decimal.localcontext(prec=3):
            found = [float(effective_theta(spec)), *map(float, ramp_ends(spec, Yarn(2, 4093)))]
            frequencies, magnitude = oracle.frequencies(spec), oracle.magnitude(spec)
        assert found == [float(effective_theta(spec)), *map(float, ramp_ends(spec, Yarn(2, 4093)))]
        assert frequencies.tolist() == [float(in_mpmath.frequency(spec, i)) for i in range(4)]
        assert magnitude == float(in_mpmath.magnitude(spec))


def test_tables_that_a_port_was_given_count_as_exact():
    quarter_turn = np.zeros((4, 4), np.float32), np.ones((4, 4), np.float32)
    got = oracle.exact_output(PLAIN, "q", X, POSITIONS[0], tables=quarter_turn)
    assert np.array_equal(got[..., 1:9], np.concatenate([-X[..., 5:9], X[..., 1:5]], axis=-1))


def test_a_backward_kernel_is_handed_the_forward_tables():
    forward, backward = (
        oracle.exact_tables(PLAIN.replace(op=op), POSITIONS[0]) for op in ("forward", "backward")
    )
    assert np.array_equal(forward, backward)


@pytest.mark.filterwarnings("error")
def test_input_that_is_not_finite_raises_no_warning():
    x, normed = np.full_like(X, np.inf), PLAIN.replace(**SPECS["norm-before"])
    assert not np.isfinite(oracle.exact_rotation(PLAIN, x, POSITIONS[0])).any()
    assert np.isnan(oracle.exact_output(normed, "q", x, POSITIONS[0])).all()
