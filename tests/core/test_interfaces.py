"""The named interfaces: C against Python, and each against its own batched entry."""

import drawn
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rope_ports
from ropecheck import RopeSpec, compare, reference
from ropecheck import interface_errors as errors
from ropecheck.core.profile import Profile
from ropecheck.core.scalings import Yarn
from ropecheck.reference import interfaces

BATCHED = {interfaces: reference.rotate, rope_ports: rope_ports.port}
POSITIONS = st.integers(0, 2**31 - 1) | st.integers(0, 4096)


def values(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def assert_all_equal(first, *others):
    assert [compare(first.ravel(), other.ravel()).max for other in others] == [0] * len(others)


@given(POSITIONS, st.sampled_from([(32, 2, 256, 64), (16, 2, 256, 64), (3, 1, 6, 6)]), drawn.THETAS)
def test_apply_rotary_emb(pos, sizes, theta):
    heads, kv_heads, head_dim, rotary_dim = sizes
    spec = RopeSpec(head_dim=head_dim, rotary_dim=rotary_dim, theta=theta)
    q, k = values(1, heads, head_dim), values(1, kv_heads, head_dim)
    results = []
    for side, batched in BATCHED.items():
        flat = q.flatten(), k.flatten()
        side.apply_rotary_emb(pos, *flat, *sizes, theta)
        results += [np.concatenate(flat), np.hstack(batched(q, k, np.array([pos]), spec))]
    assert_all_equal(*results)


@given(POSITIONS, st.floats(1, 64), st.sampled_from(["published", "scaled-base"]), st.booleans())
def test_apply_rotary_emb_yarn(pos, factor, formula, truncate):
    options = {"formula": formula, "truncate": truncate}
    scaling = Yarn(factor, 4096, mscale=1, mscale_all_dim=0.707, **options)
    spec, x = RopeSpec(head_dim=64, rotary_dim=64, scaling=scaling), values(1, 5, 64)
    results = []
    for side, batched in BATCHED.items():
        inv_freq = side.compute_yarn_inv_freq(64, 1e4, factor, 4096, 32, 1, **options)
        heads = x[0].copy()
        side.apply_rotary_emb_yarn(
            pos, heads, 64, inv_freq, side.yarn_get_mscale_full(factor, 1, 0.707)
        )
        results += [heads, batched(x, x, np.array([pos]), spec)[0]]
    assert_all_equal(*results)


@given(st.sampled_from([2, 6, 64, 80]), st.integers(1, 300), drawn.THETAS)
def test_cached_rope(d_head, seq_len, base):
    x = values(seq_len, 2, d_head)
    spec = RopeSpec(head_dim=d_head, rotary_dim=d_head, pairing="interleaved", theta=base)
    results = [reference.rotate(x, x, np.arange(seq_len), spec, Profile.parse("neg-pow"))[0]]
    for side in BATCHED:
        rope = side.Rope(side.RopeConfig(d_head, 300, base))
        assert (rope.d_head, rope.max_seq_len) == (d_head, 300)
        results.append(rope.apply(x, seq_len, 2))
    assert_all_equal(*results)
    assert_all_equal(x, values(seq_len, 2, d_head))


def plain(pos=1, q=16, k=8, rotary_dim=4, theta=1e4):
    return lambda side, x: side.apply_rotary_emb(pos, x[:q], x[-k:], 2, 1, 8, rotary_dim, theta)


def yarn(pos=1, size=16, rotary_dim=8, table=4):
    return lambda side, x: side.apply_rotary_emb_yarn(pos, x[:size], rotary_dim, values(table), 1)


def cached(d_head=4, max_seq_len=3, base=1e4, size=16, seq_len=2, n_heads=2):
    return lambda side, x: side.Rope(side.RopeConfig(d_head, max_seq_len, base)).apply(
        x[:size], seq_len, n_heads
    )


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (plain(pos=-1), errors.NegativePosition, "is -1; expected 0"),
        (plain(q=15), errors.QLength, "15 values; expected 16"),
        (plain(k=9), errors.KLength, "9 values; expected 8"),
        (plain(rotary_dim=3), errors.BadRotaryDim, "is 3"),
        (plain(rotary_dim=10), errors.BadRotaryDim, "is 10"),
        (plain(theta=0.0), errors.BadBase, "is 0"),
        (yarn(pos=-7), errors.NegativePosition, "is -7"),
        (yarn(size=12), errors.XMultiple, "12 values; expected a multiple of rotary_dim, 8"),
        (yarn(table=3), errors.TableLength, "3 entries; expected 4"),
        (yarn(rotary_dim=0), errors.BadRotaryDim, "is 0"),
        (yarn(rotary_dim=1), errors.BadRotaryDim, "is 1"),
        (cached(d_head=0), errors.BadRotaryDim, "is 0"),
        (cached(d_head=5), errors.BadRotaryDim, "is 5"),
        (cached(max_seq_len=0), errors.BadMaxSeqLen, "is 0"),
        (cached(base=1.0), errors.BadBase, "is 1"),
        (cached(base=np.inf), errors.BadBase, "is inf"),
        (cached(base=np.nan), errors.BadBase, "is nan"),
        (cached(seq_len=0), errors.EmptyInput, "is 0"),
        (cached(n_heads=0), errors.EmptyInput, "is 0"),
        (cached(seq_len=4), errors.SeqTooLong, "is 4; expected at most max_seq_len, 3"),
        (cached(size=15), errors.XLength, "15 values; expected 16"),
    ],
)
@pytest.mark.parametrize("side", BATCHED, ids=["c", "python"])
def test_an_error_says_what_came_and_changes_nothing(side, call, error, text):
    x = values(32)
    with pytest.raises(error, match=text):
        call(side, x)
    assert_all_equal(x, values(32))


@pytest.mark.parametrize("side", BATCHED, ids=["c", "python"])
@pytest.mark.parametrize("x", [values(64)[::2], np.ones(32)], ids=["strided", "float64"])
def test_an_array_that_cannot_be_changed_in_place_is_refused(side, x):
    with pytest.raises(TypeError):
        plain()(side, x)
