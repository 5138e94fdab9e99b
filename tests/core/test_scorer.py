"""The C scorer gives what the numpy definition gives, with every instruction set."""

from dataclasses import replace

import drawn
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ropecheck import RopeSpec, reference
from ropecheck.cases.observation import Observation
from ropecheck.core.arrays import bits, numpy_dtype
from ropecheck.judge.heatmap import rows_for
from ropecheck.judge.scores import score_tensor
from ropecheck.judge.yardstick import Yardstick
from ropecheck.reference import BEST_ISA, Plan

METRICS = st.sampled_from(["ulp", "pair-ulp", "budget", "shared"])


def spoiled(values, seed):
    """A copy with a few elements moved by some ULP, and a few replaced by any bit pattern."""
    random, result = np.random.default_rng(seed), values.copy()
    flat = bits(result).reshape(-1)
    flat[random.integers(flat.size, size=8)] += random.integers(1, 9, 8).astype(flat.dtype)
    anything = random.integers(np.iinfo(flat.dtype).max, size=seed % 3)
    flat[random.integers(flat.size, size=seed % 3)] = anything
    return result


def assert_as_defined(observation, yardstick):
    rows = rows_for(observation.positions)
    defined = score_tensor(observation, "k", yardstick, rows, isa=None)
    portable = score_tensor(observation, "k", yardstick, rows, isa=0)
    for field in ("by_token", "cells"):
        # Both oracles are good to 1e-13 of a pair's length, and the least bound is 6e-7 of it.
        np.testing.assert_allclose(getattr(portable, field), getattr(defined, field), 1e-9, 1e-6)
    counts = ("over", "unchecked", "any_checked")
    assert [getattr(portable, name) for name in counts] == [getattr(defined, n) for n in counts]
    if yardstick.metric == "budget":
        assert portable.pair_ulp == pytest.approx(defined.pair_ulp, rel=1e-9, abs=1e-5)
    for isa in range(1, BEST_ISA + 1):
        fast = score_tensor(observation, "k", yardstick, rows, isa=isa)
        assert np.array_equal(fast.cells, portable.cells)
        assert np.array_equal(fast.by_token, portable.by_token)
        assert fast[3:] == portable[3:]


@settings(max_examples=200)
@given(drawn.calls(), drawn.PROFILES, METRICS, st.integers(0, 99), st.booleans())
def test_the_scorer_follows_the_definition(call, profile, metric, seed, takes_tables):
    spec = call.spec.replace(norm=None)
    expected = reference.rotate(call.q, call.k, call.positions, spec)[1]
    got = spoiled(reference.rotate(call.q, call.k, call.positions, spec, profile)[1], seed)
    observation = Observation(
        spec=spec,
        positions=call.positions,
        before={"k": call.k},
        after={"k": got},
        tables=Plan(spec).tables(call.positions) if takes_tables else None,
        input_error=1e-3 * (seed % 5 == 0),
        input_noise=1e-4 * (seed % 7 == 0),
    )
    target = None if metric == "budget" else expected
    assert_as_defined(observation, Yardstick(metric, 1 + seed % 2, profile, target))


@pytest.mark.parametrize("pairing", ["half", "interleaved"])
@pytest.mark.parametrize("metric", ["ulp", "pair-ulp", "budget", "shared"])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_every_16_bit_value_in_a_head_wider_than_the_scorers_run(pairing, metric, dtype):
    spec = RopeSpec(head_dim=512, rotary_dim=300, rotary_offset=5, pairing=pairing)
    every = np.random.default_rng(0).permutation(np.arange(2**17).astype(np.uint16))
    x = every.view(numpy_dtype(dtype)).reshape(-1, 2, 512)
    positions = np.arange(len(x)) * 1000
    expected = reference.rotate(x, x, positions, spec)[1]
    observation = Observation(spec=spec, positions=positions, before={"k": x})
    yardstick = Yardstick(metric, target=None if metric == "budget" else expected)
    for got in (expected, x, np.roll(x, 1)):
        assert_as_defined(replace(observation, after={"k": got}), yardstick)
