"""The bound of an operation with a norm or a query scale, worked by hand on one head."""

import math

import numpy as np
import pytest

from ropecheck import oracle
from ropecheck.core.profile import Profile
from ropecheck.core.scalings import Linear, Yarn
from ropecheck.core.spec import Norm, QueryScale, RopeSpec

EPS = 2.0**-24
# One pair of length 5 between two other channels. At position 0 it is only doubled.
HEAD = np.array([1.0, 3, -4, 2])
SPEC = RopeSpec(head_dim=4, rotary_dim=2, rotary_offset=1, scaling=Yarn(1, 64, attention_factor=2))
IN_BLOCK = np.array([0, 1, 1, 0])
GAIN = 1 + IN_BLOCK
WEIGHT = np.array([0.125, -2, 0.5, 3])
# A type and profile; what a store loses, and the least that it keeps; the same between steps.
ARITHMETIC = pytest.mark.parametrize(
    ("dtype", "words", "store", "step"),
    [
        ("float32", "narrow,truncate", (0, 2.0**-150), (0, 2.0**-150)),
        ("float16", "rounded", (2.0**-11, 2.0**-25), (0, 2.0**-150)),
        ("float16", "narrow-tables", (2.0**-11, 2.0**-25), (0, 2.0**-150)),
        ("float16", "narrow", (2.0**-11, 2.0**-25), (2.0**-11, 2.0**-25)),
        ("float16", "narrow-mscale,truncate", (2.0**-10, 2.0**-24), (2.0**-10, 2.0**-24)),
        ("float16", "narrow,ftz", (2.0**-11, 2.0**-14), (2.0**-11, 2.0**-14)),
    ],
)


def close(expected):
    return pytest.approx(expected, rel=1e-9, abs=0)


def bound(spec, head=HEAD, position=0, dtype="float32", words="rounded", name="q", **options):
    x = np.array([[head]], dtype)
    profile = Profile.parse(words)
    return oracle.output_bound(spec, name, x, np.array([position]), profile, **options)[0, 0]


def with_norm(order, spec=SPEC):
    return spec.replace(norm=Norm(order, 0.5, tuple(WEIGHT), (1, 1, 1, 1)))


def stored(value, error, store):
    share, lost = store
    return error + (abs(value) + error) * share + lost


def rotated(value, error, dtype, words):
    """The error after the rotation at position 0."""
    rounding = oracle.rounding_budget(SPEC, dtype, Profile.parse(words))
    length, carried = (2 * math.hypot(*part[1:3]) for part in (value, error))
    in_block = carried + (length + carried) * rounding.length + rounding.floor
    return np.where(IN_BLOCK, in_block, error)


def normalised(value, error, words, step):
    share, lost = step
    error = error + (lost if "ftz" in words else 0)
    scale = (np.mean(value**2) + 0.5) ** -0.5
    moved = np.mean(error**2) ** 0.5 * scale
    # Half of head_dim + 4, and 6.
    relative = (10 * EPS + 2 * share + moved / (1 - moved)) * (1 + 3 * share)
    value, error = value * scale * WEIGHT, error * scale * abs(WEIGHT)
    floor = lost * (1 + np.maximum(scale, abs(WEIGHT)))
    return value, error + (abs(value) + error) * relative + floor


@ARITHMETIC
def test_a_norm_before(dtype, words, store, step):
    value, error = normalised(HEAD, np.zeros(4), words, step)
    expected = stored(value * GAIN, rotated(value, error, dtype, words), store)
    assert bound(with_norm("before"), dtype=dtype, words=words) == close(expected)


@ARITHMETIC
def test_a_norm_after(dtype, words, store, step):
    error = stored(HEAD * GAIN, rotated(HEAD, np.zeros(4), dtype, words), step)
    expected = stored(*normalised(HEAD * GAIN, error, words, step), store)
    assert bound(with_norm("after"), dtype=dtype, words=words) == close(expected)


@ARITHMETIC
def test_a_query_scale(dtype, words, store, step):
    spec = SPEC.replace(query_scale=QueryScale(2, 1, offset=1))
    factor = 1 + 2 * math.log(2)
    error = factor * stored(HEAD * GAIN, rotated(HEAD, np.zeros(4), dtype, words), step)
    of_factor = store[0] if "narrow" in words else 0
    size = factor * np.array([1, 10, 10, 2])
    error += (size + error) * (7 * EPS + of_factor + step[0]) + 2**0.5 * step[1]
    expected = stored(HEAD * GAIN * factor, error, store)
    assert bound(spec, dtype=dtype, words=words) == close(expected)


def test_far_out_a_position_may_be_counted_into_the_next_length():
    spec = SPEC.replace(query_scale=QueryScale(0.1, 2**21))
    sure, doubted = 7 * EPS, 0.1 * math.log(6 / 5)
    factor = 1 + 0.1 * math.log(5)
    for position, most in ((5 * 2**21 - 1, doubted), (5 * 2**21 - 2, 0), (2**23 + 2, 0)):
        assert bound(spec, position=position)[0] == close(factor * sure + most)
    assert bound(spec, position=2**23)[0] == close(factor * sure + 0.1 * math.log(5 / 4))
    assert bound(spec, position=2**23 - 1)[0] == close((1 + 0.1 * math.log(4)) * sure)


TURNING = SPEC.replace(scaling=Linear(3))
STEADY = 5 * 10 * EPS


def test_an_angle_counts_unless_the_tables_were_given_and_is_not_doubled_when_shared():
    of_angle = 5 * 1000 * 3 * EPS
    assert bound(TURNING, position=3000)[1] == close(STEADY + of_angle)
    assert bound(TURNING, position=3000, shared=True)[1] == close(2 * STEADY + of_angle)
    tables = np.ones((1, 1)), np.zeros((1, 1))
    assert bound(TURNING, position=3000, tables=tables)[1] == close(STEADY)


def test_an_angle_is_carried_through_what_follows_but_does_not_move_a_norm():
    spec = with_norm("after", TURNING).replace(query_scale=QueryScale(0.1, 2**30))
    near, far = (bound(spec, position=position) for position in (0, 3_000_000))
    of_angle = 5 * 3e6 * EPS * abs(WEIGHT) / math.sqrt(30 / 4 + 0.5) * IN_BLOCK
    assert far - near == pytest.approx(of_angle, rel=1e-5, abs=1e-15)


@pytest.mark.parametrize(
    ("order", "pair", "of_norm"),
    [
        ("before", math.hypot(3 * 2, 4 * 0.5), 2),
        # The pair's errors, 2 of its length and 1 of each value, also move the mean square.
        ("after", 5 * 2, 2 + math.hypot(10 + 3, 10 + 4) / 2 / math.sqrt(8)),
    ],
)
def test_later_roundings_act_on_what_an_angle_has_moved(order, pair, of_norm):
    spec = with_norm(order, TURNING).replace(query_scale=QueryScale(0.1, 2**30))
    at = round(3 * math.tau * 1000)  # whole turns, very nearly
    options = {"position": at, "dtype": "float16", "words": "narrow"}
    tables = oracle.exact_tables(spec, np.array([at]))
    of_angle = bound(spec, **options)[1] - bound(spec, **options, tables=tables)[1]
    growth = of_angle / (pair / math.sqrt(8) * at * EPS) - 1
    # Each stage's store, and the query's factor and its product.
    later = {"before": 2, "after": 3}[order] + 2
    # The first store's share of the angle moves the mean square too, which adds less than 1.
    assert 0 < growth / 2.0**-11 - (of_norm + later) < 1


def test_only_the_products_with_shared_frequencies_count():
    spec = RopeSpec(head_dim=4, rotary_dim=4)
    expected = math.hypot(3, 2) * (2 * 10 + 3 * 5) * EPS
    assert bound(spec, position=500, shared=True)[1] == close(expected)


def test_given_tables_decide_the_values_that_are_stored():
    quarter_turn = np.zeros((1, 1)), np.full((1, 1), 2.0)
    turned = bound(SPEC, dtype="float16", tables=quarter_turn)
    assert turned[1:3] == close(bound(SPEC, dtype="float16")[2:0:-1])


def test_a_bound_goes_where_its_pair_goes():
    spec = RopeSpec(head_dim=4, rotary_dim=4, pairing="interleaved", output_pairing="half")
    lengths = np.array([math.hypot(1, 3), math.hypot(4, 2)] * 2)
    assert bound(spec) == close(lengths * 10 * EPS)


def test_each_head_has_a_norm_of_its_own():
    spec, at = with_norm("after"), np.zeros(3, np.int64)
    heads = np.array([HEAD, 1e20 * HEAD], np.float32)
    together = oracle.output_bound(spec, "q", np.array([heads] * 3), at, Profile())
    assert together[2, 0] == close(bound(spec))
    assert np.isinf(together[:, 1]).all()


def test_channels_that_nothing_touches_must_not_move():
    spec = SPEC.replace(query_scale=QueryScale(0.1, 8))
    assert (bound(spec, name="k") < 1e-100).tolist() == [True, False, False, True]
    assert bound(spec, name="k").min() > 0
    assert bound(SPEC.replace(rotary_offset=0))[2:].max() < 1e-100
    assert bound(SPEC.replace(rotary_offset=2))[2:].min() > 1e-100


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("spec", "head", "options", "checked"),
    [
        (TURNING, HEAD, {"position": 2**23 - 2**10}, [1, 1, 1, 1]),
        (TURNING, HEAD, {"position": 2**23}, [1, 0, 0, 1]),
        (SPEC, [1, 0, 0, 2], {}, [1, 1, 1, 1]),
        (with_norm("before"), -HEAD, {}, [1, 1, 1, 1]),
        (SPEC, [1, 32704, 800, 2], {"dtype": "float16"}, [1, 1, 1, 1]),
        (SPEC, [np.inf, np.nan, 1, 2], {}, [0, 0, 0, 1]),
        (SPEC, [1, 32720, 0, 2], {"dtype": "float16"}, [1, 0, 1, 1]),
        (SPEC, [1, 32704, 0, 2], {"dtype": "float16"}, [1, 1, 1, 1]),
        (SPEC, [1, 32752, 0, 2], {"dtype": "float16"}, [1, 0, 0, 1]),
        (with_norm("before"), [1, 1, 1, np.inf], {}, [0, 0, 0, 0]),
        (with_norm("before"), [1.2e19, 1, 1, 1], {}, [1, 1, 1, 1]),
        (with_norm("before"), [1.4e19, 1, 1, 1], {}, [0, 0, 0, 0]),
        (with_norm("after"), [1, 40000, 0, 2], {"dtype": "float16"}, [1, 1, 1, 1]),
        (with_norm("after"), [1, 40000, 0, 2], {"dtype": "float16", "words": "narrow"}, [0] * 4),
    ],
)
def test_what_rounding_or_overflow_can_hide_is_unchecked(spec, head, options, checked):
    assert np.isfinite(bound(spec, head, **options)).tolist() == checked
