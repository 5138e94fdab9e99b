"""The reference, the port and the oracle, each against mpmath and the published YaRN figures."""

import drawn
import in_mpmath
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rope_ports
from ropecheck import RopeSpec, oracle, reference
from ropecheck.cases.recipe import Recipe
from ropecheck.core.scalings import Yarn
from ropecheck.reference import Plan, interfaces

SIDES = pytest.mark.parametrize("side", [interfaces, rope_ports], ids=["c", "python"])
# DeepSeek-V3: pair, published, scaled-base.
YARN_TABLE = [
    (10, 5.6234133e-02, 5.6234133e-02),
    (11, 3.9006927e-02, 3.9838574e-02),
    (16, 5.5000000e-03, 6.1143718e-03),
    (23, 3.3338036e-05, 9.4084782e-05),
    (31, 3.3338036e-06, 3.7411436e-06),
]


def each_pair(case, out):
    """Of q's first head: (pair, position, x0, x1), and the two results in `out`."""
    spec = case.spec
    for token in range(case.tokens):
        x = [case.q[token, 0, part].tolist() for part in spec.channels()]
        y = [out[token, 0, part].tolist() for part in spec.channels(output=True)]
        for pair in range(spec.pairs):
            at = case.positions[spec.axes[pair], token] if spec.axes else case.positions[token]
            yield (pair, int(at), x[0][pair], x[1][pair]), (y[0][pair], y[1][pair])


@pytest.mark.parametrize("rotate", [reference.rotate, rope_ports.port], ids=["c", "python"])
@pytest.mark.parametrize(("width", "theta"), [(6, 1e4), (80, 1e6), (128, 5e5), (256, 1e7)])
@pytest.mark.parametrize("inputs", ["normal", "cancel"])
def test_every_bit_is_that_of_the_definition(rotate, width, theta, inputs):
    spec = RopeSpec(head_dim=width, rotary_dim=width, theta=theta)
    positions = (0, 1, -3, 4097, 131071, 2**24 + 1, 2**31 - 1)
    case = Recipe(name="x", spec=spec, positions=positions, inputs=inputs).build()
    out, _ = rotate(case.q, case.k, case.positions, spec)
    for arguments, got in each_pair(case, out):
        assert got == in_mpmath.rotated_step_by_step(spec, *arguments)


@given(drawn.calls(st.just("normal"), st.just("float32")), st.sampled_from("qk"))
def test_the_oracle_is_exact_for_any_operation_and_position(call, name):
    out = oracle.exact_output(call.spec, name, call.q, call.positions)
    position = call.positions[..., -1].reshape(-1).tolist()
    exact = in_mpmath.operated(call.spec, name, call.q[-1, 0].tolist(), position)
    assert out[-1, 0].tolist() == pytest.approx(exact, rel=0, abs=1e-10)


@pytest.mark.parametrize("scaling", [None, Yarn(40, 4096, truncate=False)])
def test_the_oracle_is_exact_at_the_last_position(scaling):
    spec = RopeSpec(head_dim=96, rotary_dim=96, scaling=scaling)
    case = Recipe(name="x", spec=spec, positions=(2**31 - 1, 1 - 2**31, 2**31 - 2)).build()
    for arguments, got in each_pair(case, oracle.exact_rotation(spec, case.q, case.positions)):
        exact = in_mpmath.rotated(spec, *arguments)
        assert got == pytest.approx([float(y) for y in exact], rel=0, abs=1e-11)


@given(drawn.specs())
def test_the_reference_has_the_frequencies_of_every_scaling(spec):
    plan = Plan(spec)
    exact = [float(in_mpmath.frequency(spec, pair)) for pair in range(spec.pairs)]
    assert plan.inv_freq == pytest.approx(exact, rel=5e-5, abs=0)
    assert plan.mscale == pytest.approx(float(in_mpmath.magnitude(spec)), rel=5e-7)


@SIDES
def test_the_yarn_table(side):
    published = side.compute_yarn_inv_freq(64, 1e4, 40, 4096, 32, 1)
    scaled_base = side.compute_yarn_inv_freq(64, 1e4, 40, 4096, 32, 1, formula="scaled-base")
    for pair, *row in YARN_TABLE:
        assert [published[pair], scaled_base[pair]] == pytest.approx(row, rel=2e-7, abs=0)
    assert np.count_nonzero(published != scaled_base) == 21
    assert (scaled_base / published).max() == pytest.approx(2.82, abs=0.005)


@SIDES
def test_the_yarn_helpers(side):
    assert side.yarn_find_correction_dim(32, 64, 1e4, 4096) == pytest.approx(10.4722, abs=1e-4)
    assert side.yarn_find_correction_range(32, 1, 64, 1e4, 4096) == (10, 23)
    assert side.yarn_find_correction_range(1e5, 1e-5, 64, 1e4, 4096) == (0, 63)
    assert side.yarn_linear_ramp_mask(1, 3, 5).tolist() == [0, 0, 0.5, 1, 1]
    assert side.yarn_linear_ramp_mask(1, 1, 4).tolist() == [0, 0, 1, 1]
    assert side.yarn_get_mscale(1, 5) == side.yarn_get_mscale(0.5, 5) == 1
    assert side.yarn_get_mscale(64, 1) == pytest.approx(1.4159, abs=1e-4)
    assert side.yarn_get_mscale_full(40, 1, 1) == 1
    assert side.yarn_get_mscale_full(16, 1, 0) == pytest.approx(1.2773, abs=1e-4)


@SIDES
def test_the_yarn_formulas_agree_at_factor_1(side):
    tables = [
        side.compute_yarn_inv_freq(64, 1e4, 1, 4096, formula=formula).tolist()
        for formula in ("published", "scaled-base")
    ]
    assert tables[0] == tables[1]
