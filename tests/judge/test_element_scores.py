"""Each element's score, worked by hand, in the numpy definition and in the C scorer."""

import math

import numpy as np
import pytest
from outputs import normal

from ropecheck import RopeSpec, oracle
from ropecheck.cases.observation import Observation
from ropecheck.core.arrays import numpy_dtype
from ropecheck.core.profile import ROUNDED, Profile
from ropecheck.core.scalings import Linear, Yarn
from ropecheck.core.spec import Norm, QueryScale
from ropecheck.judge.heatmap import rows_for
from ropecheck.judge.scores import score_tensor
from ropecheck.judge.yardstick import UNCHECKED, Yardstick
from ropecheck.reference import BEST_ISA

pytestmark = pytest.mark.filterwarnings("error")
EPS, V = 2.0**-24, 2.0**-8
PAIR = RopeSpec(head_dim=2, rotary_dim=2)
DOUBLED = PAIR.replace(scaling=Yarn(1, 64, attention_factor=2))
# Its angle may be off by ε for each position.
THIRD = PAIR.replace(scaling=Linear(3))
FAST = Profile(math="fast-sine")
NAN, INF = math.nan, math.inf


@pytest.fixture(params=[None, BEST_ISA], ids=["definition", "c"])
def isa(request):
    return request.param


@pytest.fixture
def score(isa):
    """The scores of one head `x` that came out as `got`."""

    def scored(x, got, spec=PAIR, at=0, dtype="float32", target=None, known=None, **yardstick):
        def tensor(head):
            return np.array([[head]], np.float32).astype(numpy_dtype(dtype))

        observation = Observation(
            spec=spec,
            positions=np.array([at]),
            before={"q": tensor(x)},
            after={"q": tensor(got)},
            **known or {},
        )
        yardstick = {"metric": "budget", "target": target and tensor(target)} | yardstick
        return score_tensor(observation, "q", Yardstick(**yardstick), isa=isa)

    return scored


def close(expected):
    return pytest.approx(expected, rel=1e-9, abs=0)


def test_an_error_is_a_share_of_the_bound_and_the_limit_itself_holds(score):
    for limit, error, over in ((1, 10, 0), (1, 11, 1), (2, 20, 0), (2, 21, 1)):
        found = score([4, 0], [4, -4 * error * EPS], limit=limit)
        assert (found.largest, found.pair_ulp) == close((error / 10, error / 2))
        assert (found.over, found.unchecked, found.any_checked) == (over, 0, True)


def test_a_bound_has_the_pairs_length_the_value_the_angle_and_the_floor(score):
    at, size = 3 * 2**14, 2.0**-125
    exact = 5 * size * np.exp(1j * (2**14 + math.atan2(4, 3)))
    rounding = oracle.rounding_budget(THIRD, "bfloat16", ROUNDED)
    steady, of_angle = 5 * size * rounding.length + rounding.floor, 5 * size * at * EPS * (1 + V)
    x, options = [3 * size, 4 * size], {"spec": THIRD, "at": at, "dtype": "bfloat16"}
    expected = [abs(due) / (steady + of_angle + V * abs(due)) for due in (exact.real, exact.imag)]
    assert score(x, [0, 0], **options).largest == close(max(expected))
    # Two evaluations round twice, and share one angle.
    shared = score(x, [-size, 0], target=[-2 * size, 0], metric="shared", **options)
    assert shared.largest == close(size / (2 * steady + of_angle + 2 * V * 2 * size))


def test_shared_frequencies_leave_only_their_last_products(score):
    spec, target = RopeSpec(head_dim=4, rotary_dim=4), [0, 1, 0, 0]
    found = score(target, [0, 1, 0, 1], spec, 500, target=target, metric="shared")
    assert found.largest == close(1 / (2 * 10 + 3 * 5) / EPS)


def test_what_is_not_known_of_the_input_goes_through_the_magnitude(score):
    found = score([3, 4], [7, 8], DOUBLED, known={"input_error": 0.01, "input_noise": 0.02})
    assert found.largest == close(1 / (10 * (13 * EPS + 0.01) + 2 * 0.02))


@pytest.mark.parametrize(("op", "y1"), [("forward", 2), ("backward", -2)])
def test_given_tables_leave_no_room_for_an_angle(score, op, y1):
    tables = np.zeros((1, 1), np.float32), np.full((1, 1), 1, np.float32)
    found = score([2, 0], [1, y1], THIRD.replace(op=op), 2**30, known={"tables": tables})
    assert found.largest == close(1 / (2 * 10 * EPS))


@pytest.mark.parametrize(
    ("x", "options", "is_checked"),
    [
        ([1, 0], {"spec": THIRD, "at": 2**23 - 11}, True),
        ([1, 0], {"spec": THIRD, "at": 2**23 - 10}, True),
        ([1, 0], {"spec": THIRD, "at": 2**23 - 9}, False),
        ([0, 0], {"spec": THIRD, "at": 2**23 - 1}, True),
        ([0, 0], {"spec": THIRD, "at": 2**23}, False),
        ([9.1 * 2.0**-14, 0], {"dtype": "float16", "profile": Profile(flush="on")}, True),
        ([8.9 * 2.0**-14, 0], {"dtype": "float16", "profile": Profile(flush="on")}, False),
        ([65440, 0], {"dtype": "float16"}, True),
        ([65440, 64], {"dtype": "float16"}, False),
        ([NAN, 0], {}, False),
    ],
)
def test_a_lost_angle_a_tiny_pair_and_one_that_may_overflow_are_unchecked(
    score, x, options, is_checked
):
    found = score(x, x, **options)
    assert (found.any_checked, found.unchecked) == (is_checked, 0 if is_checked else 2)
    assert (found.cells[0, 0] == UNCHECKED) == (found.by_token[0] == UNCHECKED) != is_checked
    assert is_checked or found.pair_ulp == found.largest == 0


def test_a_pair_whose_angle_is_lost_must_keep_its_length(score):
    options = {"spec": THIRD, "at": 2**24, "dtype": "bfloat16"}
    allowed = 5 * (math.sqrt(2) * 10 * EPS * (1 + 3 * V) + V)
    assert score([3, 4], [0.25, -5], **options).unchecked == 2
    for length in (5 - 8 * V, 5 + 8 * V):
        found = score([3, 4], [0, length], **options)
        assert (found.largest, found.over, found.unchecked) == (close(8 * V / allowed), 2, 0)


@pytest.mark.parametrize(
    ("x", "got", "over"),
    [
        ([1, 0], [1, NAN], 1),
        ([0, 0], [0, INF], 1),
        ([NAN, 1], [1, 1], 2),
        ([INF, 1], [1, 1], 2),
        ([NAN, 1], [NAN, 1], 0),
        ([3e38, 3e38], [1, 1], 0),
        ([3e38, 3e38], [INF, 1], 0),
    ],
)
def test_a_nan_may_be_neither_made_nor_mended(score, x, got, over):
    found = score(x, got)
    assert (found.over, found.largest) == (over, INF if over else 0)
    assert found.pair_ulp == (INF if over == 1 else 0)


@pytest.mark.parametrize(
    ("x", "got", "target", "ulp", "pair_ulp"),
    [
        ([4, 1], [8, 2 - 6 * EPS], [8, 2], 3, 3 / 8),
        ([0, 0], [0, 3 * 2.0**-149], [0, 0], 3, 3),
        ([INF, 0], [NAN, 2.0**127], [NAN, 2.0**127 + 2.0**104], 1, 1),
        ([1, 0], [2, INF], [2, 0], INF, INF),
    ],
)
def test_ulps_are_of_the_value_or_of_the_pairs_length(score, x, got, target, ulp, pair_ulp):
    for metric, expected in (("ulp", ulp), ("pair-ulp", pair_ulp)):
        found = score(x, got, DOUBLED, target=target, metric=metric)
        assert (found.largest, found.unchecked, found.any_checked) == (expected, 0, True)


def test_channels_outside_the_block_are_not_scored(score):
    spec = RopeSpec(head_dim=5, rotary_dim=2, rotary_offset=1)
    found = score([1, 3, 4, 1, NAN], [2, 3, 4, 2, 2], spec, limit=0)
    assert (found.largest, found.over, found.unchecked, found.pair_ulp) == (0, 0, 0, 0)
    found = score([1, NAN, 4, 1, 1], [1, NAN, 4, 1, 1], spec)
    assert (found.unchecked, found.any_checked, found.by_token[0]) == (2, False, UNCHECKED)


def test_a_pair_is_scored_where_it_is_written(score):
    spec = RopeSpec(head_dim=4, rotary_dim=4, pairing="interleaved", output_pairing="half")
    at = 100
    exact = oracle.exact_rotation(spec, np.array([[[3.0, 4, 6, 8]]]), np.array([at]))[0, 0]
    found = score([3, 4, 6, 8], exact + np.array([0, 0.5, 0.5, 0]), spec, at)
    lengths, of_angles = np.array([5, 10]), oracle.angle_budget(spec, np.array([at]))[0]
    assert found.cells[0] == pytest.approx(0.5 / lengths / (10 * EPS + of_angles), rel=1e-5)
    options = {"spec": spec, "at": 2**30 + 64}
    assert score([3, 4, 6, 8], [0, 10, 5, 0], **options).unchecked == 4


@pytest.mark.parametrize("heads", [2, 9000])
def test_tokens_rows_and_heads_each_keep_their_largest_score(isa, heads):
    spec, positions = RopeSpec(head_dim=4, rotary_dim=4, axes=(1, 1)), [[7, 3, 7, 9], [0] * 4]
    x = np.tile(np.float32([1, 1, 0, 0]), (4, heads, 1))
    x[3] = NAN
    got = x.copy()
    got[0, 0, 2], got[0, 1, 3], got[1, 1, 2], got[2, 0, 2] = np.array([40, 20, 5, 30]) * EPS
    observation = Observation(
        spec=spec, positions=np.array(positions), before={"k": x}, after={"k": got}
    )
    rows = rows_for(observation.positions)
    found = score_tensor(observation, "k", Yardstick("budget"), rows, isa)
    assert found.by_token == close([4, 0.5, 3, UNCHECKED])
    assert found.cells == close(np.array([[0.5, 0], [4, 2], [UNCHECKED] * 2]))
    assert found[3:] == (3, 4 * heads, True, 20)
    assert found.worst_tokens(9).tolist() == [0, 2, 1]
    assert found.worst_tokens(2).tolist() == [0, 2]
    assert score_tensor(observation, "k", Yardstick("budget"), isa=isa).cells.tolist() == [[4, 2]]


@pytest.mark.parametrize("changes", [{}, {"direction": -1}, {"op": "backward"}])
def test_the_c_scorer_knows_an_angle_as_well_as_the_definition_at_the_last_position(changes):
    # This pair's angle is its position exactly, so the bound is at its least.
    spec, positions = PAIR.replace(**changes), 2**31 - 128 * np.arange(1, 65)
    x = normal(64, 1, spec)
    got = oracle.exact_rotation(spec, x, positions).astype(np.float32)
    observation = Observation(spec=spec, positions=positions, before={"k": x}, after={"k": got})
    defined, in_c = (score_tensor(observation, "k", Yardstick("budget"), isa=i) for i in (None, 0))
    assert in_c.by_token == pytest.approx(defined.by_token, abs=1e-5)
    assert 0 < in_c.largest < 0.1


WIDE = RopeSpec(head_dim=6, rotary_dim=4, pairing="interleaved", output_pairing="half")
# The mean square of this head, with eps, is 4. So it comes out as `NORMED_HEAD`.
NORMED = WIDE.replace(norm=Norm("before", 0.5, (8,) * 6, (1,) * 6))
HEAD, NORMED_HEAD = [0, 4, 0, 0, -2, 1], [0, 0, 16, 0, -8, 4]


@pytest.mark.parametrize(("channel", "length"), [(0, 16), (4, 8)])
@pytest.mark.parametrize("metric", ["budget", "shared"])
def test_a_fused_tensor_has_the_oracles_bound_and_what_is_not_known(score, channel, length, metric):
    got = np.array(NORMED_HEAD) - np.eye(6)[channel]
    known = {"input_error": 1e-6, "input_noise": 2e-6}
    target = NORMED_HEAD if metric == "shared" else None
    found = score(HEAD, got, NORMED, target=target, known=known, metric=metric, profile=FAST)
    x, at = np.array([[HEAD]], np.float32), np.array([0])
    bound = oracle.output_bound(NORMED, "q", x, at, FAST, metric == "shared")[0, 0, channel]
    assert found.largest == close(1 / (bound + 1e-6 * length + 2e-6))
    assert (found.over, found.pair_ulp) == (1, 2**23 / length)


def test_a_fused_tensor_is_turned_by_given_tables_and_unchecked_where_it_has_no_bound(score):
    spec = THIRD.replace(query_scale=QueryScale(0, 1))
    tables = np.zeros((1, 1), np.float32), np.ones((1, 1), np.float32)
    given = score([1, 0], [34 * EPS, 1], spec, 2**30, known={"tables": tables})
    assert given.largest == pytest.approx(34 / (10 + 7), rel=1e-5)
    lost = score([1, 0], [NAN, 1], spec, 2**30)
    assert (lost.over, lost.unchecked, lost.any_checked) == (0, 2, False)
