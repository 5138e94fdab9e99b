"""Every term of the error budget, worked by hand on small specs, so that none can move unseen."""

import math

import numpy as np
import pytest

from ropecheck import oracle
from ropecheck.core.profile import ROUNDED, Profile
from ropecheck.core.scalings import DynamicNTK, Linear, Llama3, LongRope, Proportional, Yarn
from ropecheck.core.spec import RopeSpec
from ropecheck.oracle.budget import narrowing

EPS = 2.0**-24
PLAIN = RopeSpec(head_dim=8, rotary_dim=8, theta=1e4)
PAIR = np.arange(4)
E = PAIR / 4
G = 1e4**-E
SPREAD = E * math.log(1e4)
# K of the plain frequencies, and of any that two evaluations share.
DIRECT = np.where(PAIR > 0, 3 * SPREAD + 6, 0)
SHARED = np.where(PAIR > 0, 3, 0)
DOUBLED = PLAIN.replace(scaling=Yarn(1, 64, attention_factor=2))
LONGROPE = LongRope((1, 2, 3, 4), (5, 6, 0.5, 7), 64, attention_factor=0.5)


def close(expected):
    return pytest.approx(expected, rel=1e-9, abs=0)


def rounding(spec, dtype="float32", words="rounded"):
    return tuple(oracle.rounding_budget(spec, dtype, Profile.parse(words)))


def drift(spec, words="rounded", shared=False):
    return oracle.angle_drift(spec, Profile.parse(words), shared)[1]


def count(spec, words="rounded", shared=False):
    """K."""
    return drift(spec, words, shared) / oracle.frequencies(spec) / EPS


# The rotation


def of_scale(growth):
    return 1 + 6 * growth / (1 + growth)


@pytest.mark.parametrize(
    ("scaling", "of_magnitude"),
    [
        (None, 0),
        (Linear(3), 0),
        (LONGROPE, 6),
        (Yarn(0.5, 64), 2 + 1),
        (Yarn(math.e, 64), 2 + of_scale(0.1)),
        (Yarn(math.e, 64, mscale=3), 2 + of_scale(0.1)),
        (Yarn(math.e**2, 64, mscale=3, mscale_all_dim=2), 2 + of_scale(0.6) + of_scale(0.4)),
    ],
)
def test_r_is_10_and_the_magnitude_counts_twice_in_a_shift(scaling, of_magnitude):
    spec = PLAIN.replace(scaling=scaling, seq_len=1)
    for op, times in (("forward", 1), ("backward", 1), ("shift", 2)):
        assert rounding(spec.replace(op=op))[:2] == close(((10 + times * of_magnitude) * EPS, 0))


def test_a_fast_sine_adds_its_absolute_error_and_the_way_back_to_radians():
    assert rounding(PLAIN, words="fast-sine")[0] == close((10 + 8 * 2**0.5 + 4 * math.pi) * EPS)


def test_the_floor_in_float32():
    assert rounding(PLAIN.replace(scaling=LONGROPE, seq_len=1))[2] == 2 * 2.0**-149
    assert rounding(DOUBLED)[2] == 4 * 2.0**-149
    assert rounding(DOUBLED, words="ftz")[2] == 6 * 2.0**-126


def test_storing_float32_loses_only_among_the_subnormals():
    assert narrowing("float32", Profile(store="truncate")) == (0, 2.0**-150)


@pytest.mark.parametrize("words", ["narrow-mscale,truncate", "libm,fma,f64-mscale,exp-log"])
def test_other_words_leave_float32_alone(words):
    assert rounding(DOUBLED, words=words) == rounding(DOUBLED)


V, SMALLEST, NORMAL = 2.0**-11, 2.0**-24, 2.0**-14


@pytest.mark.parametrize(
    ("spec", "words", "v", "narrow", "floor"),
    [
        (DOUBLED, "rounded", V, 0, 1.5 * SMALLEST),
        (DOUBLED, "truncate", 2 * V, 0, 3 * SMALLEST),
        (DOUBLED, "narrow-tables", V, V + SMALLEST / 2, 1.5 * SMALLEST),
        (DOUBLED, "narrow", V, 2 * V + SMALLEST / 2, 1.5 * SMALLEST),
        (DOUBLED, "narrow,truncate", 2 * V, 4 * V + SMALLEST, 3 * SMALLEST),
        (DOUBLED, "narrow-mscale", V, 4 * V + SMALLEST / 2, 2.25 * SMALLEST),
        (PLAIN, "narrow-mscale", V, 2 * V + SMALLEST, 1.5 * SMALLEST),
        (DOUBLED, "ftz", V, 0, 6 * NORMAL + 1.5 * SMALLEST),
        (DOUBLED, "ftz-narrow", V, 0, 6 * NORMAL + 1.5 * SMALLEST),
        (DOUBLED, "narrow-mscale,ftz", V, 4 * V + 0.75 * NORMAL, 7.5 * NORMAL + 1.5 * SMALLEST),
        (DOUBLED.replace(op="shift"), "narrow", V, 3 * V + SMALLEST, 1.5 * SMALLEST),
        (PLAIN.replace(op="shift"), "narrow", V, 2 * V + SMALLEST, 1.5 * SMALLEST),
    ],
)
def test_float16(spec, words, v, narrow, floor):
    length = (rounding(spec)[0] + narrow) * (1 + 3 * v)
    assert rounding(spec, "float16", words) == close((length, v, floor))


# The angle


def test_the_direct_forms():
    assert count(PLAIN) == close(DIRECT)
    assert count(PLAIN, shared=True) == close(SHARED)
    assert oracle.angle_drift(PLAIN, ROUNDED)[1] == close(G * DIRECT * EPS)
    thirds = math.log(1e4) * np.array([1, 2]) / 3
    assert count(PLAIN.replace(rotary_dim=6)) == close([0, *(4 * thirds + 6)])


def test_a_theta_that_is_no_float32_adds_its_exponent():
    spec = PLAIN.replace(theta=10000.1)
    assert count(spec)[2] == close(1.5 * math.log(10000.1) + 6 + 0.5)
    assert count(spec, shared=True) == close(SHARED)


def test_a_fast_sine_adds_3_to_every_pair():
    assert count(PLAIN, "fast-sine") == close(DIRECT + 3)
    assert count(PLAIN, "fast-sine", shared=True) == close(SHARED + 3)


@pytest.mark.parametrize(
    ("words", "each", "once"), [("iterated", 3, 0), ("iterated-freq", 3, 0), ("pow-ratio", 2, 5)]
)
def test_a_ratio_costs_more_with_every_pair(words, each, once):
    spec = RopeSpec(head_dim=128, rotary_dim=128, theta=2)
    pair = np.arange(1, 64)
    spread = pair / 64 * math.log(2)
    expected = np.maximum(3 * spread + 6, each * pair + once + spread)
    assert count(spec, words) == close([0, *expected])
    assert count(spec, words, shared=True) == close([0, *[3] * 63])


def test_fast_math_costs_only_a_ratio_that_goes_through_pow():
    spec = RopeSpec(head_dim=128, rotary_dim=128, theta=2)
    pair = np.arange(1, 64)
    added = count(spec, "pow-ratio,fast-sine") - count(spec, "pow-ratio")
    assert added[1:] == close(3 + pair * 2.0**-22 * math.log(2) / EPS + pair / 64 * math.log(2))
    assert count(spec, "iterated,fast-sine") == close(count(spec, "iterated") + 3)


def test_exponents_are_rounded_whatever_the_width():
    spec = PLAIN.replace(theta=10000.1, exponents=(-0.25, 0, 0.5, 0))
    of_quarter = math.log(10000.1) + 0.25
    assert count(spec) == close([of_quarter + 6, 0, 2 * of_quarter + 6, 0])


def test_with_exponents_each_axis_has_a_ladder_of_its_own():
    rung = np.arange(16) // 2
    axes = (0, 1) * 8
    spec = RopeSpec(head_dim=32, rotary_dim=32, theta=2, axes=axes)
    ladders = spec.replace(exponents=tuple(1 - (rung + 1) / 16))
    spread = math.log(2) / 16
    assert count(ladders, "iterated")[-2:] == close([7 * (3 + spread) + 3] * 2)
    assert count(ladders.replace(axes=None), "iterated")[-1] == close(15 * 3 + 7 * spread + 3)
    assert count(spec, "iterated")[-1] == close(15 * (3 + spread))


@pytest.mark.parametrize(
    ("scaling", "seq_len", "added"),
    [
        (Linear(4), 1, 0),
        (Linear(3), 1, 3),
        (Proportional(1, 3), 1, 3),
        (LONGROPE, 64, [0, 0, 3, 0]),
        (LONGROPE, 65, [3, 3, 0, 3]),
        (DynamicNTK(3, 64), 64, 0),
    ],
)
def test_a_divisor_adds_3_unless_it_is_a_power_of_two(scaling, seq_len, added):
    assert count(PLAIN.replace(scaling=scaling, seq_len=seq_len)) == close(DIRECT + added)


def test_dynamic_ntk_adds_the_error_of_its_theta():
    spec = PLAIN.replace(theta=10000.1, scaling=DynamicNTK(3, 64), seq_len=192)
    ratio, stretch = 9, 7
    of_theta = 1 + 8 / 6 * ((4 * ratio + 2 * 3) / stretch + 1 + math.log(stretch)) + 5
    spread = E[1:] * math.log(10000.1 * stretch ** (8 / 6))
    assert count(spec)[1:] == close(3 * spread + 6 + E[1:] * of_theta)
    assert count(spec.replace(rotary_dim=2)) == close([0])


def blend(plain, of_plain, slow, of_slow, least, most):
    """The drift of a pair whose slow term has a weight between `least` and `most`."""
    terms = plain * (1 - least) * of_plain + slow * most * of_slow
    if most == 0:
        return terms * EPS
    weight = max(plain, slow) * (1 if least == 1 else 1 + 4 * most)
    total = 3 * (plain * (1 - least) + slow * most)
    return (terms + weight + total) * EPS + abs(plain - slow) * (most - least)


def blends(factor, weights):
    """Of `PLAIN`'s pairs, for a factor that is no power of two."""
    return [
        blend(g, k, g / factor, k + 3, min(w), max(w))
        for g, k, w in zip(G, DIRECT, weights, strict=True)
    ]


def yarn_between(start, end, factor=3, **options):
    """`PLAIN` under a YaRN whose ramp runs from pair `start` to pair `end`."""
    fast, slow = (4096 / math.tau * 10.0**-pair for pair in (start, end))
    return PLAIN.replace(scaling=Yarn(factor, 4096, fast, slow, **options))


def slack(end):
    return (8 * abs(end) + 4 * 4 / math.log(1e4)) * EPS


@pytest.mark.parametrize("factor", [3, 0.3])
def test_a_ramp_with_whole_ends_has_exact_weights(factor):
    weights = [[0], [0], [0.5], [1]]
    assert drift(yarn_between(1.5, 2.5, factor)) == close(blends(factor, weights))


@pytest.mark.parametrize("factor", [3, 0.3])
def test_an_end_within_rounding_of_a_whole_pair_can_fall_on_either_side(factor):
    weights = [[0], [0, 1 / 3], [1 / 2, 2 / 3], [1]]
    assert drift(yarn_between(1, 2.5, factor)) == close(blends(factor, weights))


def test_a_ramp_is_clamped_to_the_width():
    assert drift(yarn_between(-1.5, 8.5)) == close(blends(3, [[pair / 7] for pair in PAIR]))


def test_an_untruncated_ramp_moves_with_both_ends():
    def weight(pair, way):
        start, end = 0.5 + way * slack(0.5), 2.5 + way * slack(2.5)
        return min(max((pair - start) / (end - start), 0), 1)

    weights = [[weight(pair, -1), weight(pair, 1)] for pair in PAIR]
    assert drift(yarn_between(0.5, 2.5, truncate=False)) == close(blends(3, weights))


def test_equal_ends_move_together():
    end = 1.9995
    weights = [[0], [0], [(2 - end + way * slack(end)) / 0.001 for way in (-1, 1)], [1]]
    assert drift(yarn_between(end, end, truncate=False)) == close(blends(3, weights))


def test_ends_within_rounding_of_each_other_can_also_cross():
    spec = yarn_between(1.5, 1.5 + 1e-8, truncate=False)
    assert drift(spec) == close(blends(3, [[0, 1]] * 4))


def test_a_scaled_base_has_a_power_of_its_own():
    spec = yarn_between(1.5, 2.5, formula="scaled-base")
    slow = 3e4**-0.75
    of_slow = 3 * 0.75 * math.log(3e4) + 6 + 0.75 * 3
    assert drift(spec)[3] == close(blend(G[3], DIRECT[3], slow, of_slow, 1, 1))


def test_llama3_moves_its_weights_with_the_turns():
    turns = 4096 * G[2] / math.tau
    moved = [(10 - turns * (1 + way * (DIRECT[2] + 6) * EPS)) / (10 - 2) for way in (-1, 1)]
    spec = PLAIN.replace(scaling=Llama3(3, 4096, 2, 10))
    assert drift(spec) == close(blends(3, [[0], [0], moved, [1]]))


@pytest.mark.filterwarnings("error")
def test_a_pair_on_the_step_of_llama3_can_fall_on_either_side():
    turns = 4096 * G[2] / math.tau
    spec = PLAIN.replace(scaling=Llama3(3, 4096, turns, turns))
    assert drift(spec) == close(blends(3, [[0], [0], [0, 1], [1]]))


def test_an_angle_drifts_with_its_position_and_takes_on_that_rounding():
    far = 2**25 + 1
    expected = np.array([5 * DIRECT * EPS, far * DIRECT * EPS + 1]) * G
    assert oracle.angle_budget(PLAIN, np.array([-5, far]), ROUNDED) == close(expected)
    shared = oracle.angle_budget(PLAIN, np.array([0.5], np.float32), ROUNDED, shared=True)
    assert shared[0] == close(0.5 * SHARED * EPS * G)


def test_a_coarse_sine_adds_its_error_on_both_members_of_a_pair():
    spec = RopeSpec(head_dim=2, rotary_dim=2)
    fine, coarse = (
        oracle.rounding_budget(spec, "float32", Profile(sine=sine)).length
        for sine in ("fine", "coarse")
    )
    assert coarse - fine == pytest.approx(math.sqrt(2) * 2.0**-11)
