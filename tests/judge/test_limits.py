"""Where a verdict turns, and the figures that come with it."""

import math
from dataclasses import replace

import numpy as np
import pytest
from outputs import FAR, PLAIN, YARN, changed, emulating, exact, normal, observe, with_gain

import rope_ports
from rope_ports import production
from ropecheck import RopeSpec
from ropecheck.core.arrays import UNWRITTEN_BYTE, bits
from ropecheck.core.contract import BUDGET, PAIR_ULP, ROUNDING, ULP, Contract
from ropecheck.core.profile import Profile
from ropecheck.core.spec import QueryScale
from ropecheck.judge import holds, is_rounding, judge, merged
from ropecheck.judge.bias import Bias
from ropecheck.judge.channels import damaged_elements, unrotated_channels
from ropecheck.judge.heatmap import rows_for
from ropecheck.judge.tensor_check import TensorCheck
from ropecheck.judge.yardstick import UNCHECKED

pytestmark = pytest.mark.filterwarnings("error")
EPS = 2.0**-24
# R of the plain budget, and of the one that `rounding` grants.
PLAIN_R, GRANTED_R = 10, 10 + 8 * math.sqrt(2) + 4 * math.pi
PAIR = RopeSpec(head_dim=2, rotary_dim=2)
PARTIAL = RopeSpec(head_dim=4, rotary_dim=2, rotary_offset=1)


def off_by(error, size=1):
    """The pair (size, 0) at position 0, whose second member comes out as `error`."""
    observation = observe(exact, PAIR, [0], x=np.float32([[[size, 0]]]))
    return changed(observation, (0, 0, 1), lambda _: error)


def moved_by_ulps(observation, ulps):
    return changed(observation, (0, 0, 0), lambda y: (bits(np.array(y)) + ulps).view(np.float32))


@pytest.mark.parametrize(
    ("error", "verdict", "rounding"),
    [
        (PLAIN_R, "match", 1),
        (1.01 * PLAIN_R, "rounding", 1.01 * PLAIN_R / GRANTED_R),
        (0.99 * GRANTED_R, "rounding", 0.99),
        (1.01 * GRANTED_R, "fault", 1.01),
    ],
)
def test_a_verdict_turns_at_the_plain_budget_and_at_the_granted_one(error, verdict, rounding):
    observation = off_by(error * EPS)
    found = judge(observation, BUDGET)
    assert (found.verdict, found.port.rounding) == (verdict, pytest.approx(rounding))
    assert holds(observation, BUDGET) == (verdict == "match")
    granted = judge(observation, ROUNDING)
    assert granted.holds == is_rounding(observation) == (not granted.over) == (verdict != "fault")
    blame = judge(off_by(0), ULP, expected=observation.after).blame
    assert blame == ("reference" if verdict == "fault" else None)


def test_a_score_of_exactly_1_is_no_fault_of_either_side():
    at_limit = off_by(PLAIN_R * EPS)
    assert judge(at_limit, ROUNDING).holds
    found = judge(off_by(0), ULP, expected=at_limit.after)
    assert replace(found, reference=found.reference._replace(rounding=1)).blame is None


def test_the_limit_of_another_contract_leaves_the_budgets_figures_alone():
    observation = off_by(2 * GRANTED_R * EPS)
    figures = [judge(observation, each).port for each in (ROUNDING, ULP, Contract("budget", 99))]
    assert figures[0] == figures[1] == figures[2]


def test_each_side_has_figures_of_its_own_from_a_difference_of_one_ulp():
    found = judge(moved_by_ulps(off_by(0), 1), ULP)
    assert (found.score, found.port.pair_ulp, found.reference.pair_ulp) == (1, 1, 0)
    assert (found.damaged, found.unwritten) == (0, 0)
    assert isinstance(found.scored, int)


def test_a_port_that_equals_the_reference_scores_0_against_it_but_not_against_the_oracle():
    observation, spans = observe(rope_ports.port, positions=[1, 9]), ((0, 3), (4, 7), (8, 11))
    found = judge(observation, ULP, spans=spans)
    assert (found.over, found.unchecked, found.leads) == (0, 0, ())
    assert found.cells.tolist() == [[0] * 32, [UNCHECKED] * 32, [0] * 32]
    assert judge(observation, BUDGET).score == found.port.budget > 0


def test_the_budget_of_a_fused_tensor_is_against_the_oracle_too():
    spec = PLAIN.replace(query_scale=QueryScale(0.1, 64))
    x = normal(len(FAR), 1, spec)
    q, _ = rope_ports.port(x, x, FAR, spec)
    observation = replace(observe(exact, spec, x=x), before={"q": x}, after={"q": q})
    assert holds(observation, BUDGET)
    assert not holds(observation, Contract("budget", 0.01))


@pytest.mark.parametrize(
    ("contract", "error", "size", "held"),
    [
        (Contract("ulp", 4.5), 4, 2.0**-126, True),
        (Contract("ulp", 4.5), 5, 2.0**-126, False),
        (ULP, 5, 1, False),
        (PAIR_ULP, 5, 1, True),
        (PAIR_ULP, 5, 2.0**-126, False),
    ],
)
def test_holds_counts_ulps_as_the_judge_does(contract, error, size, held):
    observation = off_by(error * 2.0**-149, size)
    assert holds(observation, contract) == judge(observation, contract).holds == held


def test_holds_allows_for_an_inexact_input_outside_the_block_as_the_judge_does():
    observation = moved_by_ulps(observe(rope_ports.port, PARTIAL, [5]), 99)
    inexact = replace(observation, input_error=1e-3)
    assert holds(inexact, ULP)
    assert judge(inexact, ULP).holds


def test_damage_to_one_tensor_of_two_is_enough():
    right = observe(rope_ports.port, PARTIAL, [5])
    x, y, damaged = right.before["k"], right.after["k"], moved_by_ulps(right, 1).after["k"]
    both = replace(right, before={"q": x, "k": x}, after={"q": y, "k": damaged})
    assert not holds(both, BUDGET)


def test_the_channels_outside_the_block():
    assert unrotated_channels(PARTIAL) == [slice(0, 1), slice(3, 4)]
    assert unrotated_channels(PAIR) == []


@pytest.mark.parametrize(("got", "is_damage"), [(-5.5, False), (-2.5, False), (-5.6, True)])
def test_an_inexact_channel_may_move_by_its_noise_and_a_share_of_its_size(got, is_damage):
    observation = observe(exact, PARTIAL, [0], x=np.full((1, 1, 4), -4, np.float32))
    moved = replace(changed(observation, (0, 0, 0), lambda _: got), input_error=0.25)
    assert (damaged_elements(replace(moved, input_noise=0.5), "k") is not None) == is_damage


def test_an_exact_channel_keeps_even_the_sign_of_its_zero():
    observation = observe(exact, PARTIAL, [0], x=np.zeros((1, 1, 4), np.float32))
    assert judge(changed(observation, (0, 0, 0), np.negative), ULP).damaged == 1


@pytest.mark.parametrize(("ulps", "unwritten"), [(30, 0), (40, 1)])
def test_poison_is_unwritten_only_where_rounding_cannot_have_given_it(ulps, unwritten):
    poison = np.frombuffer(bytes([UNWRITTEN_BYTE]) * 4, np.float32)[0]
    x = np.float32([[[poison, 0]]])
    near = observe(exact, PAIR, [0], x=np.float32([[[poison * (1 + ulps * EPS), 0]]]))
    assert judge(replace(near, after={"k": x}), ULP).unwritten == unwritten


def test_a_bias_is_sought_only_where_no_element_shows_the_fault():
    biased = observe(with_gain(1.004), positions=FAR[:16], dtype="bfloat16", heads=8)
    assert judge(biased, ROUNDING).bias
    x = biased.before["k"].astype(float)
    length = math.hypot(x[0, 0, 31], x[0, 0, 63])
    found = judge(changed(biased, (0, 0, 31), lambda y: y + 0.018 * length), ROUNDING)
    assert (found.bias, 1 < found.score < 2) == (None, True)


def test_a_references_bias_is_not_sought_without_pooling():
    options = {"positions": FAR[:16], "dtype": "bfloat16", "heads": 8}
    right, biased = observe(exact, **options), observe(with_gain(1.004), **options)
    for pool, blame in ((True, "reference"), (False, None)):
        assert judge(right, Contract("ulp", 0), expected=biased.after, pool=pool).blame == blame


def test_a_bias_that_the_port_shares_with_a_users_reference_is_a_fault():
    biased = observe(with_gain(1.004), positions=FAR[:16], dtype="bfloat16", heads=8)
    assert judge(biased, Contract("ulp", 0), expected=biased.after).blame == "port"


def test_input_that_is_not_finite_raises_no_warning():
    x = np.float32([[[np.inf, np.inf, 1, 1]]])
    observation = changed(observe(exact, PARTIAL, [1], x=x), (0, 0, 3), np.negative)
    assert judge(replace(observation, input_error=1e-3), ROUNDING).damaged == 1


def test_declared_truncation_needs_no_evidence():
    x = normal(1, 1, PAIR, "bfloat16")
    x[:] = 1, 0
    observation = changed(observe(exact, PAIR, [0], x=x), (0, 0, 1), lambda _: 3 * 2.0**-8)
    assert not is_rounding(observation)
    assert is_rounding(observation, Profile(store="truncate"))


@pytest.mark.parametrize(("error", "is_granted"), [(3.9, True), (4.2, False), (7.9, False)])
def test_a_truncated_magnitude_has_to_be_declared(error, is_granted):
    x = normal(1, 1, PAIR, "bfloat16")
    x[:] = 1, 0
    # The magnitude is 1.34657, which is stored too short.
    observation = observe(exact, PAIR.replace(scaling=YARN.scaling), [0], x=x)
    moved = changed(observation, (0, 0, 1), lambda _: error * 2.0**-8 * 1.34657)
    assert is_rounding(moved) == is_granted
    assert is_rounding(moved, Profile(store="truncate"))


def test_a_ratios_errors_are_known_behind_a_fast_sine():
    port = emulating(frequency="pow-ratio", step_ulps=1, math="fast-sine")
    assert is_rounding(observe(port, RopeSpec(head_dim=256, rotary_dim=256), heads=1))


def test_the_budget_of_a_ratio_is_not_granted_to_a_port_that_needs_none():
    spec = RopeSpec(head_dim=128, rotary_dim=128)
    observation = observe(production.ggml_vulkan, spec, heads=16)
    widened = judge(observation, BUDGET, Profile(math="fast-sine"))
    assert judge(observation, BUDGET).score > 1 >= widened.score
    assert judge(observation, ROUNDING).score == widened.score


def test_merging_adds_the_counts_and_keeps_the_nearest_failure_and_the_gravest_bias():
    base = judge(off_by(0), BUDGET)
    blind = base.port._replace(any_checked=False)
    gain, drift = Bias("gain", 0.01, 2), Bias("drift", 0.001, 3, 0)
    a = replace(base, unchecked=1, unwritten=2, first_failing=-7, bias=gain, port=blind)
    b = replace(base, unchecked=4, unwritten=8, first_failing=5, bias=drift)
    for both in (merged(a, b), merged(b, a)):
        assert (both.unchecked, both.unwritten, both.first_failing, both.bias) == (5, 10, 5, drift)
        assert both.port.any_checked
    assert (merged(base, base).first_failing, merged(base, base).bias) == (None, None)


def test_breaking_a_budget_below_1_is_no_fault():
    found = judge(off_by(PLAIN_R / 2 * EPS), Contract("budget", 0.25))
    assert (found.over, found.holds, found.verdict, found.unwritten) == (1, False, "rounding", 0)
    check = TensorCheck(
        off_by(PLAIN_R / 2 * EPS), "k", found.contract, Profile(), rows_for(np.zeros(1))
    )
    assert not check.has_fault


def test_input_that_is_not_finite_raises_no_warning_without_a_report_either():
    observation = observe(exact, PARTIAL, [1], x=np.float32([[[np.inf, np.inf, 1, 1]]]))
    assert not is_rounding(replace(changed(observation, (0, 0, 3), np.negative), input_error=1e-3))


def test_a_merged_judgement_holds_only_if_both_parts_do():
    right, wrong = (judge(off_by(error), BUDGET) for error in (0, 1))
    assert [merged(a, b).holds for a, b in ((right, wrong), (wrong, right), (right, right))] == [
        False,
        False,
        True,
    ]
