"""Every term of a bias's limit, worked by hand on outputs that have chosen errors and no others."""

import math
from dataclasses import replace

import numpy as np
import pytest

from ropecheck import RopeSpec, oracle
from ropecheck.cases.observation import Observation
from ropecheck.core.arrays import bits, numpy_dtype
from ropecheck.core.profile import ROUNDED, Profile
from ropecheck.core.scalings import Yarn
from ropecheck.core.spec import Norm
from ropecheck.judge.bias import fit_drifts, fit_gain, fit_pair_gains, is_shortened, pooled_bias

pytestmark = pytest.mark.filterwarnings("error")
V = 2.0**-8
# One pair, whose angle is its position.
PAIR = RopeSpec(head_dim=2, rotary_dim=2, pairing="interleaved")
BIN = math.pi / 2 / 256
# One in each of 64 bins, and in every quadrant.
ANGLES = (np.arange(64) + 0.5) * BIN + np.arange(64) % 4 * math.pi / 2
SIGNS = np.resize([1, -1], 64)


def close(expected):
    return pytest.approx(expected, rel=1e-3)


def times(m, **changes):
    return PAIR.replace(scaling=Yarn(1, 64, attention_factor=m), **changes)


def turned(positions, errors=0, x=1, spec=PAIR, dtype="bfloat16", heads=1):
    """Pairs `x` that come out times 1 + `errors`, in float32 so that no rounding is added.

    Both are complex, and each is `[tokens]` or `[tokens, heads, pairs]`.
    """
    positions = np.asarray(positions, np.float32)
    shape = (positions.shape[-1], heads, spec.pairs)
    x, errors = (
        np.broadcast_to(np.reshape(each, (-1, 1, 1)) if np.ndim(each) < 3 else each, shape)
        for each in (x, errors)
    )
    before = np.array(x, np.complex64, order="C").view(np.float32).astype(numpy_dtype(dtype))
    exact = oracle.exact_rotation(spec, before, positions).view(np.complex128)
    after = (exact * (1 + errors)).astype(np.complex64).view(np.float32)
    return Observation(spec=spec, positions=positions, before={"k": before}, after={"k": after})


def gain_of(*arguments, **options):
    return fit_gain(turned(*arguments, **options), "k")


# A gain


def test_a_gain_is_held_to_a_tenth_of_v_and_seven_standard_errors_of_64_angles():
    errors = 2 * V + SIGNS * V / 2
    fitted = gain_of(ANGLES, errors)
    assert (fitted.size, fitted.score) == close((2 * V, 2 / (0.1 + 7 * 0.5 / 8)))
    assert gain_of(ANGLES[1:], errors[1:]) is None


@pytest.mark.parametrize(("gain", "is_fault"), [(0.099, False), (0.101, True)])
def test_a_bias_is_a_fault_from_a_score_of_1(gain, is_fault):
    assert (pooled_bias(turned(ANGLES, gain * V), "k") is not None) == is_fault


def test_all_pairs_in_a_bin_of_angles_are_one_sample():
    edges = np.concatenate([ANGLES - 0.45 * BIN, ANGLES + 0.45 * BIN + math.pi / 2])
    assert gain_of(edges, V + np.repeat([V, -V], 64)).score == close(10)
    crowded = np.concatenate([ANGLES, np.full(99, ANGLES[0])])
    assert gain_of(crowded, (crowded == ANGLES[0]) * 64 * V).size == close(V)


def test_float16s_floor_adds_to_the_limit_and_pairs_near_its_ends_are_left_out():
    options = {"errors": 2.0**-9, "spec": times(2), "dtype": "float16"}
    floor = 7.5 * 2.0**-14 + 1.5 * 2.0**-24
    assert gain_of(ANGLES, x=0.5, **options).score == close(2.0**-9 / (0.1 * 2.0**-11 + floor))
    assert gain_of(ANGLES, x=0.46, **options) is None
    assert gain_of(ANGLES, x=16368, **options)
    assert gain_of(ANGLES, x=16384, **options) is None


def test_an_angle_that_may_be_so_far_off_as_to_shorten_a_pair_is_left_out():
    last = math.sqrt(2 * 0.025 * V) / (3 * 2.0**-24)
    assert gain_of(np.arange(200) + round(last) - 201, V)
    assert gain_of(np.arange(200) + round(last) + 1, V) is None
    # Repeated multiplication loses that much from about pair 17 on.
    wide = RopeSpec(head_dim=128, rotary_dim=128, theta=2, pairing="interleaved")
    errors = np.where(np.arange(64) < 24, V, 9 * V)[None, None]
    assert gain_of(np.arange(16) + 5000, errors, spec=wide).size == close(V)


@pytest.mark.parametrize(("tokens", "mean"), [(255, 1.5), (256, 1)])
def test_a_gain_takes_every_other_token_from_32768_pairs_on(tokens, mean):
    spec = RopeSpec(head_dim=4, rotary_dim=4, pairing="interleaved", exponents=(0, 0))
    errors = np.resize([V, 2 * V], tokens)
    fitted = gain_of((np.arange(tokens) + 0.5) * BIN, errors, spec=spec, heads=64)
    assert fitted.size == pytest.approx(mean * V, rel=2e-3)


# bfloat16 rounds a magnitude of 1.006 up to 1 + 2v, and cuts it to 1.
UP, CUT = (1 + 2 * V) / 1.006 - 1, 1 / 1.006 - 1


@pytest.mark.parametrize(
    ("gain", "excess"),
    [
        (-0.05 * V, 0.05 * V),
        (UP + 0.05 * V, 0.05 * V),
        (UP + V, V),
        (UP / 2, 0),
        (CUT - 2.9 * V, 0),
        (CUT - 4 * V, V),
    ],
)
def test_a_gain_counts_from_what_a_16_bit_magnitude_or_three_truncations_explain(gain, excess):
    assert gain_of(ANGLES, gain, spec=times(1.006)).score == close(excess / (0.1 * V))


@pytest.mark.parametrize(("op", "excess"), [("shift", 0.05 * V), ("forward", 0)])
def test_only_a_shift_divides_by_a_rounded_magnitude(op, excess):
    gain = 1 / (1 + UP) - 1 + 0.05 * V
    assert gain_of(ANGLES, gain, spec=times(1.006, op=op)).score == close(excess / (0.1 * V))


@pytest.mark.parametrize("op", ["forward", "backward"])
@pytest.mark.parametrize(("gain", "excess"), [(UP, UP), (-4 * V, V)])
def test_given_tables_hold_their_magnitude_exactly(gain, excess, op):
    observation = turned(ANGLES, gain, spec=times(1.006, op=op))
    tables = oracle.exact_tables(observation.spec, observation.positions)
    assert fit_gain(replace(observation, tables=tables), "k").score == close(excess / (0.1 * V))


def test_a_gain_is_against_given_tables():
    observation = turned(ANGLES)
    shorter = oracle.exact_tables(times(1 / (1 + V)), observation.positions)
    assert fit_gain(replace(observation, tables=shorter), "k").size == close(V)


def is_taken_for_truncation(slope, noises=(0, 0), counts=(64, 128)):
    """Pairs whose larger member lies just above a power of two lose `slope` more than others."""
    of_coarse, of_fine = (
        np.resize(SIGNS, count) * noise for count, noise in zip(counts, noises, strict=True)
    )
    losses = np.concatenate([2 + slope + of_coarse, 2 + of_fine])
    angles = np.concatenate([np.resize(ANGLES, count) for count in counts])
    return gain_of(angles, -losses * V, np.repeat([1.375, 1.5625], counts)).score == 0


def test_truncation_shows_in_a_slope_of_a_tenth_less_seven_standard_errors():
    least = 0.1 - 7 * math.sqrt(0.2**2 / 64 + 0.4**2 / 128)
    assert is_taken_for_truncation(least + 0.001, (0.2, 0.4))
    assert not is_taken_for_truncation(least - 0.001, (0.2, 0.4))


def test_pairs_that_do_not_turn_do_not_rule_truncation_out():
    angles, x = np.append(ANGLES, np.zeros(128)), np.repeat([1, 1.375, 1.5625], 64)
    assert gain_of(angles, (angles > 0) * -2 * V, x).score == 0


@pytest.mark.parametrize("counts", [(63, 128), (128, 63)])
def test_too_few_pairs_cannot_rule_truncation_out(counts):
    assert is_taken_for_truncation(0, counts=counts)


@pytest.mark.parametrize(
    ("loss", "shortened"), [(0.09, False), (0.11, True), (5.9, True), (6.1, False)]
)
def test_pairs_are_shortened_by_between_a_tenth_and_six_v(loss, shortened):
    assert is_shortened(turned(ANGLES, -loss * V), "k") == shortened


def test_shortening_goes_by_the_lengths_of_pairs_that_are_finite_and_were_rounded():
    observation = turned([*ANGLES, *[0] * 999], [*[(1 - V) * 1j - 1] * 64, *[0] * 999])
    observation.after["k"][5] = np.nan
    assert is_shortened(observation, "k")
    observation.after["k"][:64] = np.nan
    assert not is_shortened(observation, "k")


@pytest.mark.parametrize(("length", "shortened"), [(2.0**-3, True), (0.99 * 2.0**-3, False)])
def test_a_pair_that_flushing_could_shorten_as_much_shows_nothing(length, shortened):
    assert is_shortened(turned([0], -(2.0**-11), -length, dtype="float16"), "k") == shortened


def test_a_wild_pair_counts_as_twice_its_length():
    for loss, shortened in ((V, False), (1.2 * V, True)):
        assert is_shortened(turned(np.zeros(256), [*[-loss] * 255, 1e6]), "k") == shortened


def test_shortening_is_read_where_pairs_are_written():
    spec = RopeSpec(head_dim=4, rotary_dim=4, pairing="interleaved", output_pairing="half")
    # The second pair has lost its angle.
    got = np.float32([[[1, 0, 0, 1]]]) * (1 - V)
    assert is_shortened(replace(turned([0], spec=spec), after={"k": got}), "k")


def test_shortening_is_against_given_tables_and_is_never_of_float32():
    observation = turned(ANGLES)
    longer = oracle.exact_tables(times(1 + V), observation.positions)
    assert is_shortened(replace(observation, tables=longer), "k")
    assert not is_shortened(turned(ANGLES, -3 * 2.0**-24, dtype="float32"), "k")


# A drift


def distinct(*shape, seed=0):
    """Pairs that differ from each other in both 16-bit types."""
    steps = np.random.default_rng(seed).choice(128 * 128, shape, replace=False)
    return 1 + steps // 128 / 128 + 1j * (1 + steps % 128 / 128)


def drifts_of(angles, drift=0.01, x=None, **options):
    angles = np.asarray(angles)
    x = distinct(len(angles)) if x is None else x
    return fit_drifts(turned(angles, 1j * drift * angles, x, **options), "k")


def honest_turns(x, angles, dtype):
    """How far these pairs are turned by one rounding, by rounded products, and by truncation."""

    def stored(values):
        return values.astype(np.float32).astype(numpy_dtype(dtype)).astype(float)

    def cut(values):
        spare = {"bfloat16": 0xFFFF, "float16": 0x1FFF}[dtype]
        return (bits(values.astype(np.float32)) & ~np.uint32(spare)).view(np.float32)

    cos, sin = np.cos(angles), np.sin(angles)
    exact = x * (cos + 1j * sin)
    y0, y1 = (
        stored(x.real * cos) - stored(x.imag * sin),
        stored(x.real * sin) + stored(x.imag * cos),
    )
    outputs = [
        stored(exact.real) + 1j * stored(exact.imag),
        stored(y0) + 1j * stored(y1),
        cut(exact.real) + 1j * cut(exact.imag),
    ]
    return [(got / exact).imag for got in outputs]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    ("dtype", "v", "floor"), [("bfloat16", V, 0), ("float16", 2.0**-11, 7.5 * 2.0**-14)]
)
def test_a_drift_is_held_to_tables_angles_inputs_and_seven_standard_errors(dtype, v, floor, seed):
    angles = np.repeat(np.r_[-1.2:-0.3:16j, 1.8:2.9:16j], 2).astype(np.float32).astype(float)
    x, drift, noise = distinct(64, seed=seed), -16 * v, v / 4
    turns = drift * angles + noise * SIGNS
    (fitted,) = fit_drifts(turned(angles, 1j * turns, x, times(2), dtype), "k")

    weight = np.sum(angles**2)
    steady = 3 * v * abs(np.cos(angles) * np.sin(angles)) + 3 * 2.0**-24 * abs(angles)
    steady += oracle.rounding_budget(times(2), "float32", Profile(math="fast-sine")).length
    steady += floor / abs(2 * x)
    of_inputs = max(abs(np.sum(each * angles)) for each in honest_turns(x, angles, dtype))
    limit = (np.sum(steady * abs(angles)) + of_inputs) / weight + 7 * noise / math.sqrt(weight)
    assert (fitted.size, fitted.score) == pytest.approx((drift, -drift / limit), rel=1e-4)


def test_only_pairs_that_are_too_short_are_held_to_truncated_products():
    angles, x = np.full(64, V), distinct(64).real * -0.03 + 1j * distinct(64).imag
    x = turned(angles, x=x).before["k"].astype(float).view(complex).ravel()
    plain, short = (
        fit_drifts(turned(angles, (1 + 0.1j * V) * gain - 1, x), "k")[0] for gain in (1, 1 - V)
    )

    def cut(values):
        return (bits(np.float32(values)) & 0xFFFF0000).view(np.float32).astype(float)

    cos, sin = cut(np.cos(angles)), cut(np.sin(angles))
    y0, y1 = cut(x.real * cos) - cut(x.imag * sin), cut(x.real * sin) + cut(x.imag * cos)
    of_products = ((cut(y0) + 1j * cut(y1)) / (x * np.exp(1j * angles))).imag.mean()
    of_others = max(abs(each.mean()) for each in honest_turns(x, angles, "bfloat16"))
    widening = short.size / short.score - plain.size / plain.score
    assert widening == pytest.approx((abs(of_products) - of_others) / V, rel=1e-2)


@pytest.mark.parametrize(
    ("angle", "is_fitted"),
    [
        (3.9 * V, False),
        (4.1 * V, True),
        (-4.1 * V, True),
        (math.pi / 2 - 3.9 * V, False),
        (math.pi / 2 - 4.1 * V, True),
        (4, True),
        (4.1, False),
    ],
)
def test_a_drift_needs_angles_of_4_radians_at_most_and_4_v_from_any_axis(angle, is_fitted):
    assert bool(drifts_of(np.full(64, angle))) == is_fitted


@pytest.mark.parametrize(
    ("angle", "share", "is_fitted"),
    [(0.26 * V, 0.062, True), (0.24 * V, 0.062, False), (0.26 * V, 0.063, False)],
)
@pytest.mark.parametrize("way", [1, -1, 1j, -1j])
def test_an_input_lopsided_by_16_shows_an_angle_as_much_smaller(angle, share, is_fitted, way):
    x = way * 2.0 ** np.arange(64) * (1 + 1j * share) * (-1) ** np.arange(64)
    # One wider angle keeps the pair among the slow ones, so that each sample is looked at.
    assert bool(drifts_of([*[angle] * 64, 1], x=np.append(x, 1 + 1j))) == is_fitted
    assert bool(drifts_of([angle] * 64, x=x)) == is_fitted


@pytest.mark.parametrize("noisy", ["lopsided", "others"])
def test_of_a_pairs_two_fits_the_higher_score_stays(noisy):
    angles, x = np.repeat([V, 1], 64), np.append(2.0 ** np.arange(64), distinct(64))
    is_noisy = np.repeat([noisy == "lopsided", noisy == "others"], 64)
    drifts = np.where(is_noisy, 0.7 + 19 * np.tile(SIGNS, 2), 0.5)
    (fitted,) = fit_drifts(turned(angles, 1j * drifts * angles, x), "k")
    assert fitted.size == close(0.5)


def test_only_a_pairs_own_usable_samples_count_as_its_noise():
    spec = RopeSpec(head_dim=4, rotary_dim=4, pairing="interleaved", exponents=(0, 0))
    angles, x = np.append(np.ones(64), 0), distinct(65)
    turns = np.outer(0.01j * angles, [1, 1])[:, None]
    turns[64] = 0.5j
    turns[:64, 0, 1] += 0.1j * SIGNS
    quiet, noisy = fit_drifts(turned(angles, turns, x, spec), "k")
    (alone,) = drifts_of(angles[:64], x=x[:64])
    assert noisy.score < quiet.score == close(alone.score)


def test_each_pair_is_held_to_the_rounding_of_its_own_inputs():
    spec = RopeSpec(head_dim=4, rotary_dim=4, pairing="interleaved", exponents=(0, 0))
    x = np.stack([distinct(64, seed=seed) for seed in (0, 1)], axis=-1)
    together = drifts_of(np.ones(64), x=x[:, None], spec=spec)
    apart = [drifts_of(np.ones(64), x=own)[0] for own in x.T]
    assert [each.score for each in together] == close([each.score for each in apart])


def test_a_zero_pair_does_not_hide_a_drift():
    assert pooled_bias(turned(np.ones(65), 0.1j, np.append(distinct(64), 0)), "k").kind == "drift"


def test_the_widest_angle_decides_whether_a_pair_is_slow():
    assert drifts_of([*[1] * 64, 0])
    assert not drifts_of([*[1] * 64, -5])


def test_a_drift_needs_64_inputs_that_differ():
    x = distinct(64)
    assert drifts_of(np.ones(65), x=np.append(x, x[9]))
    assert not drifts_of(np.ones(65), x=np.append(x[1:], [x[9], x[40]]))
    assert drifts_of(np.ones(64), x=np.append(x[:32], -x[:32].conj()))
    for in_one_member in (x.real[0] + 1j * np.arange(1, 65), np.arange(1, 65) + 1j * x.imag[0]):
        assert drifts_of(np.ones(64), x=in_one_member)


@pytest.mark.parametrize(("heads", "used"), [(1365, 3), (1366, 2), (4097, 1)])
def test_a_drift_takes_the_farthest_tokens_that_hold_4096_heads(heads, used):
    positions = np.array([[0, 0, 0], [-3, 1, 2]])
    angles, drifts = positions[1], np.array([0.01, 0.04, 0.02])
    observation = turned(
        positions, 1j * drifts * angles, distinct(3, heads, 1), PAIR.replace(axes=(1,)), heads=heads
    )
    far = [0, 2, 1][:used]
    (fitted,) = fit_drifts(observation, "k")
    assert fitted.size == close(np.average(drifts[far], weights=angles[far] ** 2))


@pytest.mark.parametrize(("gain", "kind"), [(0.2 * V, "drift"), (20 * V, "gain")])
def test_the_bias_with_the_highest_score_is_named(gain, kind):
    angles = (np.arange(64) + 64.5) * BIN
    assert pooled_bias(turned(angles, gain + 0.1j * angles, distinct(64)), "k").kind == kind


def test_a_norm_is_not_taken_for_a_gain():
    spec = PAIR.replace(norm=Norm("before", 1e-6, (1, 1), (1, 1)))
    assert pooled_bias(turned(ANGLES, V, spec=spec), "k") is None


def test_zeros_raise_no_warning():
    assert pooled_bias(turned(ANGLES / 2, x=0), "k") is None
    assert not is_shortened(turned(ANGLES, x=0), "k")


# A gain on single pairs

# Every pair's angle is its position.
FIVE = RopeSpec(head_dim=10, rotary_dim=10, pairing="interleaved", exponents=(0.0,) * 5)
# The first and the last 8 bins that are far enough from an axis.
AWAY = (np.r_[32:40, 216:224] + 0.5) * BIN


def pair_gains(gains, angles=AWAY, noise=0, heads=1, profile=ROUNDED):
    """`gains` and `noise` are in v. The noise changes its sign from token to token."""
    signs = np.resize([1, -1], len(angles))[:, None, None]
    errors = (np.array(gains, float) + signs * noise) * V
    return fit_pair_gains(turned(angles, errors, spec=FIVE, heads=heads), "k", profile)


@pytest.mark.parametrize(("noise", "spread"), [(0.2, 0.3), (0.8, 0.8)])
def test_a_pairs_gain_is_held_to_half_of_v_and_seven_standard_errors(noise, spread):
    fitted = pair_gains([0, 0, -2, 0, 0], noise=noise)[2]
    assert (fitted.kind, fitted.pair) == ("pair-gain", 2)
    assert (fitted.size, fitted.score) == close((-2 * V, 2 / (0.5 + 7 * spread / 4)))


@pytest.mark.parametrize(
    ("gains", "shared"), [([1, 2, 3, 4, 5], 2), ([-5, -4, -3, -2, -1], -2), ([-2, -1, 1, 2, 3], 0)]
)
def test_the_gain_that_pairs_share_is_the_one_nearest_to_0_in_their_middle_half(gains, shared):
    scores = [each.score for each in pair_gains(gains)]
    assert scores == pytest.approx([abs(gain - shared) / 1.025 for gain in gains], abs=1e-3)


@pytest.mark.parametrize("last_bin", [31, 224, 33])
def test_a_pairs_gain_needs_16_bins_that_are_not_next_to_an_axis(last_bin):
    assert pair_gains([0] * 5, np.append(AWAY[:-1], (last_bin + 0.5) * BIN)) == []


def test_a_pairs_gain_is_fitted_to_4_heads_of_128_tokens():
    by_head = np.zeros((1, 5, 5))
    by_head[0, 3:, 0] = 4
    assert pair_gains(by_head, heads=5)[0].size == close(V)
    for tokens, gain in ((128, 1), (129, 0)):
        angles = (np.arange(tokens) + 40.5) * BIN
        by_token = np.resize([0, 2], tokens)[:, None, None]
        assert pair_gains(by_token, angles)[0].size == pytest.approx(gain * V, abs=1e-6)


def test_a_coarse_sine_widens_the_limit_of_a_pairs_gain():
    fitted = pair_gains([2, 0, 0, 0, 0], profile=Profile(sine="coarse"))[0]
    assert fitted.score == close(2 / (1.025 + math.sqrt(2) / 8))


def test_a_pairs_limit_has_the_floor_of_its_own_usable_samples():
    angles, small = np.append(AWAY, AWAY[0]), 2.0**-114
    x = np.ones((17, 1, 5))
    x[:, 0, 0], x[-1] = small, 0
    observation = turned(angles, np.array([[[2, -2, 0, 0, 0]]]) * V, x, FIVE)
    floor = oracle.rounding_budget(FIVE, "bfloat16", Profile(flush="on")).floor / small / V
    with np.errstate(all="ignore"):
        tiny, plain, *_ = fit_pair_gains(observation, "k")
    assert (tiny.score, plain.score) == close((2 / (1.025 + floor), 2 / 1.025))
