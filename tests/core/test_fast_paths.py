"""Each fast path that this CPU runs, bit for bit against the plain loop that defines it."""

from itertools import product

import drawn
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ropecheck import RopeSpec, compare
from ropecheck._native import lib
from ropecheck.core.arrays import FORMATS, bits, numpy_dtype, same_bits
from ropecheck.core.profile import CHOICES, ROUNDED, Profile
from ropecheck.core.scalings import Yarn
from ropecheck.reference import BEST_ISA, ISA_NAMES, Plan
from ropecheck.reference.batched import pointer

pytestmark = pytest.mark.parametrize("isa", range(BEST_ISA + 1), ids=ISA_NAMES.__getitem__)


def without_nan_bits(x):
    return np.where(x != x, np.array(np.nan, x.dtype), x)


@given(drawn.calls(), st.just(ROUNDED) | drawn.PROFILES)
def test_rotation(isa, call, profile):
    plan = Plan(call.spec, profile, call.q.dtype.name)
    fast = plan.rotate(call.q, call.k, call.positions, isa)
    for name, got, x in zip("qk", fast, (call.q, call.k), strict=True):
        expected = plan.rotate_plain(x, call.positions, name)
        assert same_bits(without_nan_bits(got), without_nan_bits(expected))


@pytest.mark.parametrize("dtype", FORMATS)
def test_every_16_bit_value_under_every_way_to_round(isa, dtype):
    spec = RopeSpec(head_dim=26, rotary_dim=26, scaling=Yarn(8, 64), output_pairing="interleaved")
    every = np.arange(2**16, dtype=np.uint16).view(
        numpy_dtype(dtype.replace("float32", "bfloat16"))
    )
    # Neighbours are of one size, so that neither product of a sum hides the other.
    with np.errstate(invalid="ignore"):
        x = np.resize(every, (40, 64, 26)).astype(numpy_dtype(dtype))
    positions = np.arange(40) ** 3
    for choices in product(*(CHOICES[field] for field in ("flush", "narrow", "store"))):
        flush, narrow, store = choices
        plan = Plan(spec, Profile(flush=flush, narrow=narrow, store=store), dtype)
        fast, _ = plan.rotate(x, x[:, :0], positions, isa)
        assert compare(fast, plan.rotate_plain(x, positions)).max == 0, choices


@pytest.mark.parametrize("math", [lib.RC_MATH_ROUNDED, lib.RC_MATH_FAST_SINE])
def test_cos_and_sin(isa, math):
    random = np.random.default_rng(0)
    any_finite = random.integers(0, 0x7F800000, 100_000, np.uint32).view(np.float32)
    usual = random.uniform(0, 2**20, 1_000_000).astype(np.float32)
    near_axes = (np.arange(200_000) * (np.pi / 2)).astype(np.float32)
    angles = np.concatenate([any_finite, usual, near_axes])
    angles = np.concatenate([angles, -angles])
    cos, sin = np.empty((2, len(angles)), np.float32)
    at, *tables = (pointer(array, "float") for array in (angles, cos, sin))
    lib.rc_cos_sin_fast(isa, math, at, len(angles), *tables)
    if math == lib.RC_MATH_FAST_SINE:
        turns = angles * np.float32(1 / (2 * np.pi))
        angles = (turns - np.rint(turns)).astype(np.float64) * (2 * np.pi)
    assert same_bits(cos, np.cos(angles, dtype=np.float64).astype(np.float32))
    assert same_bits(sin, np.sin(angles, dtype=np.float64).astype(np.float32))


@given(
    dtype=drawn.DTYPES,
    size=st.sampled_from([0, 1, 1023, 1024, 1025, 5000]),
    spread=st.sampled_from([0, 1, 4, 5, 300]),
    strays=st.sampled_from([0, 1, 40]),
    scale=st.sampled_from([1, 0]),
    limit=st.sampled_from([0, 3, 4, 5, 2**32 - 2]),
    seed=st.integers(0, 99),
)
def test_comparison(isa, dtype, size, spread, strays, scale, limit, seed):
    random = np.random.default_rng(seed)
    a = (random.standard_normal(size) * scale).astype(numpy_dtype(dtype))
    b = a.copy()
    bits(b)[:] += random.integers(0, spread + 1, size, bits(b).dtype)
    special = np.array([np.nan, np.inf, -np.inf, 0.0, -0.0, -1.0]).astype(a.dtype)
    for x in (a, b) if size else ():
        x[random.integers(0, size, strays)] = random.choice(special, strays)
    assert compare(a, b, limit, isa=isa) == compare(a, b, limit, isa=None)


@pytest.mark.parametrize("apart", range(6))
def test_a_block_that_is_all_in_one_bin(isa, apart):
    a = np.ones(4096, np.float32)
    b = (bits(a) + apart).view(np.float32)
    assert compare(a, b, isa=isa).histogram[apart] == 4096
