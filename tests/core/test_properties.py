"""What any rotary embedding does, shown for the reference and for the port."""

import drawn
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rope_ports
from ropecheck import compare, oracle, reference
from ropecheck.core.arrays import same_bits
from ropecheck.judge.channels import unrotated_channels
from ropecheck.reference import Plan

SIDES = pytest.mark.parametrize("rotate", [reference.rotate, rope_ports.port], ids=["c", "python"])
FINITE = drawn.cases(
    drawn.specs(plain_layout=True), st.sampled_from(["normal", "cancel"]), st.just("float32")
)


def block(x, spec):
    return x[..., spec.rotary_offset : spec.rotary_offset + spec.rotary_dim].astype(np.float64)


@SIDES
@given(FINITE)
def test_position_0_only_scales(rotate, case):
    out, _ = rotate(case.q, case.k, np.zeros_like(case.positions), case.spec)
    scaled = case.q * np.float32(Plan(case.spec).mscale)
    assert np.array_equal(block(out, case.spec), block(scaled, case.spec))


@SIDES
@given(FINITE)
def test_a_pair_keeps_its_length(rotate, case):
    out, _ = rotate(case.q, case.k, case.positions, case.spec)
    before, after = (np.hypot(*(x[..., c] for c in case.spec.channels())) for x in (case.q, out))
    np.testing.assert_allclose(after, before * oracle.magnitude(case.spec), rtol=1e-6)


@SIDES
@given(FINITE)
def test_all_heads_turn_alike(rotate, case):
    q, k = rotate(case.k.repeat(3, axis=1), case.k, case.positions, case.spec)
    assert same_bits(q, k.repeat(3, axis=1))


@SIDES
@given(FINITE, *[st.integers(-500, 500)] * 3)
def test_a_score_depends_only_on_the_distance(rotate, case, of_q, of_k, shift):
    q, k, spec = case.q[:1, :1], case.k[:1], case.spec

    def score(shift):
        turned_q, _ = rotate(q, k, np.array([of_q + shift]), spec)
        _, turned_k = rotate(q, k, np.array([of_k + shift]), spec)
        return np.vdot(block(turned_q, spec), block(turned_k, spec))

    size = np.linalg.norm(q) * np.linalg.norm(k) * oracle.magnitude(spec) ** 2
    # Four angles below 1024 radians are each rounded by at most 2^-15.
    assert abs(score(shift) - score(0)) <= size * 2e-4


@SIDES
@given(drawn.cases(drawn.specs()))
def test_other_channels_come_back_bit_for_bit(rotate, case):
    for out, x in zip(
        rotate(case.q, case.k, case.positions, case.spec), (case.q, case.k), strict=True
    ):
        assert out.dtype == x.dtype
        assert all(same_bits(out[..., c], x[..., c]) for c in unrotated_channels(case.spec))


@given(drawn.calls())
def test_the_port_equals_the_reference(call):
    for got, expected in zip(rope_ports.port(*call), reference.rotate(*call), strict=True):
        assert compare(got, expected).max == 0
