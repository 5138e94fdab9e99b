"""What is a match, what is rounding, what is a fault, and whose."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from outputs import FAR, PLAIN, YARN, changed, emulating, exact, normal, observe

import rope_ports
from rope_ports import production
from rope_ports.production import KERNELS, Kernel
from ropecheck import RopeSpec, oracle, reference
from ropecheck.core.arrays import UNWRITTEN_BYTE, bits
from ropecheck.core.contract import BUDGET, PAIR_ULP, ROUNDING, ULP, Contract
from ropecheck.core.profile import ROUNDED, Profile
from ropecheck.core.spec import Norm, QueryScale
from ropecheck.judge import holds, is_rounding, judge, merged
from ropecheck.judge.advice import advise
from ropecheck.judge.elements import worst_elements
from ropecheck.judge.rounding import first_fault_position

CONTRACTS = [ULP, PAIR_ULP, BUDGET, ROUNDING]
PARTIAL = PLAIN.replace(rotary_dim=32, rotary_offset=8)


def coarse(values):
    """Cut to TF32's 11 bits."""
    return (bits(np.asarray(values, np.float32)) & 0xFFFFE000).view(np.float32)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("name", KERNELS)
def test_production_arithmetic_is_no_fault(name, dtype):
    observation = observe(KERNELS[name], YARN, FAR * 4, dtype, heads=8)
    found = judge(observation, ROUNDING)
    assert (found.verdict, found.blame, found.over) == ("match", None, 0)
    assert 0 < found.score == found.port.rounding <= 1
    assert is_rounding(observation)
    assert first_fault_position(observation) is None


@pytest.mark.parametrize(
    ("name", "dtype", "profile"),
    [
        ("flashinfer", "float32", "fast-sine"),
        ("ggml_vulkan", "float32", "pow-ratio"),
        ("ggml_cpu", "float32", "iterated"),
        ("mlx_lm", "bfloat16", "narrow-mscale"),
        ("shifted_everywhere", "bfloat16", "narrow,truncate"),
    ],
)
def test_a_wider_allowance_is_a_word_and_never_loosens_the_plain_budget(name, dtype, profile):
    spec = YARN if dtype == "bfloat16" else RopeSpec(head_dim=128, rotary_dim=128)
    observation = observe(KERNELS[name], spec, dtype=dtype, heads=16)
    plain = judge(observation, BUDGET)
    assert (plain.verdict, plain.holds) == ("rounding", False)
    assert plain.port.rounding <= 1 < plain.port.budget == plain.score
    assert judge(observation, BUDGET, Profile.parse(profile)).holds


def test_flushed_float16_subnormals_are_rounding():
    x = (normal(len(FAR), 2, PLAIN) * 1e-4).astype(np.float16)
    observation = observe(Kernel(flushes=True), x=x)
    assert judge(observation, BUDGET).verdict == "rounding"
    assert holds(observation, BUDGET, Profile.parse("ftz"))


@pytest.mark.parametrize(
    ("port", "theta"),
    [
        (lambda q, k, *rest: exact(q, coarse(k), *rest), 1),
        (Kernel(sine=lambda angles: (coarse(np.cos(angles)), coarse(np.sin(angles)))), 1),
        (production.flashinfer, 1.0001),
        (production.complex_product, 1.00001),
        (production.ggml_cpu, 1.00001),
    ],
)
def test_what_only_resembles_production_arithmetic_is_a_fault(port, theta):
    observation = observe(port, told=PLAIN.replace(theta=PLAIN.theta * theta))
    for contract in CONTRACTS:
        found = judge(observation, contract)
        assert (found.verdict, found.blame, found.holds) == ("fault", "port", False)
        assert found.port.rounding > 1
        assert not holds(observation, contract)


@pytest.mark.parametrize("formula", ["iterated", "iterated-freq", "pow-ratio"])
@pytest.mark.parametrize(
    ("step_ulps", "explained"), [(-2, False), (-1, True), (1, True), (2, False)]
)
def test_a_ratio_may_be_one_ulp_off(formula, step_ulps, explained):
    spec = RopeSpec(head_dim=256, rotary_dim=256)
    port = emulating(frequency=formula, step_ulps=step_ulps)
    assert is_rounding(observe(port, spec)) == explained


def test_a_ratios_budget_needs_its_errors_on_every_token_unless_it_is_declared():
    spec = RopeSpec(head_dim=256, rotary_dim=256)
    iterated = observe(emulating(frequency="iterated", step_ulps=1), spec, [*FAR, 1000])
    mixed = changed(iterated, -1, lambda _: observe(exact, spec, [*FAR, 1000]).after["k"][-1])
    assert not is_rounding(mixed)
    assert is_rounding(mixed, Profile(frequency="iterated"))


def test_tables_that_a_port_was_given_count_as_exact():
    wrong = PLAIN.replace(theta=1e4)
    given = replace(observe(rope_ports.port, told=wrong), tables=reference.Plan(wrong).tables(FAR))
    assert is_rounding(given)
    drifting = replace(observe(production.ggml_cpu), tables=reference.Plan(PLAIN).tables(FAR))
    assert not is_rounding(drifting)


def test_truncation_is_granted_only_to_pairs_that_are_too_short():
    cut = observe(production.shifted_everywhere, dtype="bfloat16")
    nearest = observe(exact, dtype="bfloat16")
    due = oracle.exact_rotation(PLAIN, cut.before["k"], FAR)
    length = np.hypot(due[0, 0, 31], due[0, 0, 63])
    # Past two roundings of the terms, and within two truncations.
    far = due[0, 0, 31] + 3.6 * 2.0**-8 * length
    assert is_rounding(changed(cut, (0, 0, 31), lambda _: far))
    assert not is_rounding(changed(nearest, (0, 0, 31), lambda _: far))


@pytest.mark.parametrize(("ulps", "over"), [(4, 0), (5, 1)])
def test_the_limit_itself_holds(ulps, over):
    observation = observe(rope_ports.port, positions=[7, 3, 5])
    moved = changed(observation, (2, 1, 40), lambda y: (bits(np.array(y)) + ulps).view(np.float32))
    found = judge(moved, ULP)
    assert (found.over, found.max_ulp, found.score, found.holds) == (over, ulps, ulps, not over)
    assert holds(moved, ULP) == found.holds
    assert found.first_failing == (5 if over else None)
    assert (found.elements, found.scored, sum(found.histogram)) == (384, 384, 384)
    assert found.spans == ((3, 3), (5, 5), (7, 7))
    assert np.argwhere(found.cells).tolist() == [[1, 8]]
    (worst,) = worst_elements(found.leads)
    assert (worst.token, worst.position, worst.head, worst.channel, worst.pair) == (2, 5, 1, 40, 8)
    assert (worst.ulp, worst.score) == (ulps, ulps)


def test_a_budgets_limit_scales_it_but_admits_no_fault():
    observation = observe(exact, told=PLAIN.replace(theta=1.0001e6))
    score = judge(observation, BUDGET).score
    for limit, is_over in ((score * 1.01, False), (score * 0.99, True)):
        found = judge(observation, Contract("budget", limit))
        assert (found.over > 0, found.holds, found.verdict) == (is_over, False, "fault")
        assert not holds(observation, found.contract)


def test_a_wrong_reference_is_blamed_only_where_the_port_is_compared_with_it():
    right = observe(rope_ports.port)
    wrong = observe(rope_ports.port, told=PLAIN.replace(theta=1e4))
    for contract, blame in zip(CONTRACTS, ("reference", "reference", None, None), strict=True):
        found = judge(right, contract, expected=wrong.after)
        assert (found.blame, found.holds) == (blame, blame is None)
        assert found.verdict == ("fault" if blame else "match")
    assert judge(right, Contract("pair-ulp", 10**9), expected=wrong.after).blame is None
    assert judge(wrong, ULP, expected=changed(wrong, 0, np.negative).after).blame == "port"
    assert judge(right, ULP, expected=observe(exact).after).verdict == "rounding"


def test_a_port_that_shares_the_references_fault_fails():
    wrong = observe(rope_ports.port, told=PLAIN.replace(theta=1e4))
    found = judge(wrong, ULP, expected=wrong.after)
    assert (found.holds, found.verdict, found.blame, found.score) == (False, "fault", "port", 0)
    assert found.first_failing == FAR[0]
    assert worst_elements(found.leads)[0].score > 1


def four_ulps_further(observation):
    """Each finite output moved 4 ULP away from the exact result."""
    got = observation.after["k"]
    with np.errstate(all="ignore"):
        due = oracle.exact_output(
            observation.spec, "k", observation.before["k"], observation.positions
        )
    away, largest = np.float32(np.where(got > due, np.inf, -np.inf)), np.finfo(np.float32).max
    moved = got
    for _ in range(4):
        moved = np.nextafter(moved.clip(-largest, largest), away)
    return replace(observation, after={"k": np.where(np.isfinite(moved + 0 * got), moved, got)})


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("words", ["rounded", "fast-sine", "iterated", "pow-ratio,ftz,fma"])
@pytest.mark.parametrize("scale", [1, 1e-44, 1e-38, 1e37, "wide"])
def test_a_float32_port_at_4_ulps_from_the_reference_passes(words, scale):
    profile, generator = Profile.parse(words), np.random.default_rng(0)
    positions = np.concatenate([np.arange(16), 2 ** np.arange(4, 31) - 1])
    if scale == "wide":
        scale = 10 ** generator.uniform(-44, 37, (len(positions), 4, 64))
    x = (normal(len(positions), 4, PLAIN) * scale).astype(np.float32)
    weights = tuple(generator.uniform(0.5, 1.5, 64).astype(np.float16).tolist())
    fused = [
        YARN.replace(norm=Norm(order, 1e-6, weights, weights)) for order in ("before", "after")
    ]
    for spec in (PLAIN, YARN, YARN.replace(op="shift"), *fused):
        port = partial(reference.rotate, profile=profile)
        found = judge(four_ulps_further(observe(port, spec, positions, x=x)), ULP, profile)
        assert (found.max_ulp, found.holds, found.verdict) == (4, True, "match")


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize(("error", "is_admitted"), [(2**-13, True), (2**-11, True), (2**-8, False)])
def test_a_coarse_sine_is_a_fault_unless_it_is_declared(error, is_admitted, dtype):
    def sine(angles):
        return [y + np.float32(error) * np.sign(y) for y in (np.cos(angles), np.sin(angles))]

    observation = observe(Kernel(sine=sine), positions=np.arange(512), dtype=dtype)
    # Metal's error is a quarter of float16's own rounding.
    assert is_rounding(observation) == ((error, dtype) == (2**-13, "float16"))
    for contract in (ROUNDING, BUDGET):
        assert holds(observation, contract, Profile.parse("coarse-sine")) == is_admitted


@pytest.mark.parametrize("contract", CONTRACTS)
@pytest.mark.parametrize("channel", [7, 40])
def test_a_changed_bit_outside_the_block_is_a_fault(contract, channel):
    observation = observe(rope_ports.port, PARTIAL, [4, 9, 6])
    assert judge(observation, contract).holds
    moved = changed(observation, (1, 0, channel), lambda y: np.nextafter(y, np.float32(9)))
    found = judge(moved, contract)
    assert (found.holds, found.verdict, found.damaged, found.over) == (False, "fault", 1, 0)
    assert (found.port.rounding, found.first_failing, found.scored) == (np.inf, 9, 192)
    assert first_fault_position(moved) == 9
    assert not holds(moved, contract)
    worst = worst_elements(found.leads)[0]
    assert (worst.token, worst.channel, worst.pair, worst.score) == (1, channel, None, None)


@pytest.mark.parametrize("known_to", [{"input_error": 1e-3}, {"input_noise": 1e-3}])
def test_an_input_that_is_not_exact_is_allowed_for_and_no_more(known_to):
    observation = observe(exact, PARTIAL, [0], x=np.ones((1, 1, 64), np.float32))
    for size, explained in ((0.9e-3, True), (1.5e-3, False)):
        for channels in (slice(0, 8), slice(8, 40)):
            moved = changed(observation, (..., channels), partial(np.add, size))
            assert not is_rounding(moved)
            assert is_rounding(replace(moved, **known_to)) == explained


def test_a_fused_tensor_is_scored_in_every_channel():
    weights = (1.5,) * 64
    for spec in (
        PARTIAL.replace(norm=Norm("before", 1e-6, weights, weights)),
        PARTIAL.replace(query_scale=QueryScale(0.1, 1024)),
    ):
        x = normal(len(FAR), 2, spec)
        q, k = rope_ports.port(x, x, FAR, spec)
        observation = replace(observe(exact, spec, x=x), before={"q": x}, after={"q": q})
        found = judge(observation, ROUNDING)
        assert (found.verdict, found.scored) == ("match", x.size)
        q[3, 1, 60] *= 1.001
        found = judge(observation, ROUNDING)
        assert (found.verdict, found.over, found.damaged) == ("fault", 1, 0)
        assert judge(observe(rope_ports.port, spec), ULP).scored == k.size // (
            1 if spec.norm else 2
        )


def test_what_the_budget_cannot_check_is_counted():
    spec = RopeSpec(head_dim=4, rotary_dim=4)
    blind, partly = (observe(exact, spec, at) for at in ([2**31 - 33], [1, 2**31 - 33]))
    assert judge(blind, BUDGET).checks_nothing
    assert not judge(blind, BUDGET).port.any_checked
    assert not judge(changed(blind, ..., np.zeros_like), BUDGET).checks_nothing
    found = judge(partly, ROUNDING)
    assert (found.unchecked, found.scored, found.checks_nothing) == (8, 16, False)
    assert judge(partly, ULP).unchecked == 0


def test_poison_is_counted_as_unwritten():
    poison = np.frombuffer(bytes([UNWRITTEN_BYTE]) * 4, np.float32)[0]
    observation = observe(rope_ports.port)
    assert judge(changed(observation, (3, 1), lambda _: poison), ULP).unwritten == 64
    assert judge(changed(observation, (3, 1), np.negative), ULP).unwritten == 0


def test_the_gravest_way_counts():
    right = observe(rope_ports.port)
    rounds, wrong = observe(exact).after, changed(right, (0, 0, 31), lambda y: y * 1.001).after
    assert judge(right, ULP).way == "dense"
    assert judge(replace(right, other_ways={"repeat": rounds}), ULP).way == "repeat"
    found = judge(replace(right, other_ways={"repeat": rounds, "strided": wrong}), ULP)
    assert (found.way, found.verdict) == ("strided", "fault")
    assert judge(replace(right, other_ways={"repeat": rounds}), Contract("ulp", 10**9)).score > 0


def test_parts_that_are_merged_are_judged_as_the_whole():
    whole = changed(observe(production.exp_log, PARTIAL), (slice(30, None), 0, [0, 9]), np.negative)
    at_once = judge(whole, BUDGET)
    first, second = (
        judge(whole.take(tokens), BUDGET, spans=at_once.spans)
        for tokens in (slice(20), slice(20, None))
    )
    for together in (merged(first, second.later(20)), merged(second.later(20), first)):
        assert worst_elements(together.leads) == worst_elements(at_once.leads)
        assert np.array_equal(together.cells, at_once.cells)
        rest = {"leads": (), "cells": None}
        assert replace(together, **rest) == replace(at_once, **rest)


def test_q_and_k_are_each_judged():
    observation = observe(rope_ports.port)
    x, y = observation.before["k"], observation.after["k"]
    for name, after in (("q", {"q": x, "k": y}), ("k", {"q": y, "k": x})):
        both = replace(observation, before={"q": x, "k": x}, after=after)
        found = judge(both, ULP)
        assert (found.verdict, found.elements) == ("fault", 2 * x.size)
        assert {element.tensor for element in worst_elements(found.leads)} == {name}
        assert not any(holds(both, contract) for contract in CONTRACTS)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("name", ["flashinfer", "ggml_cuda", "mlx", "shifted_everywhere"])
def test_advice_leads_to_a_pass_and_in_16_bits_is_the_rounding_contract(name, dtype):
    observations = [observe(KERNELS[name], spec, dtype=dtype) for spec in (PLAIN, YARN)]
    advice = advise(observations, ULP, ROUNDED)
    assert (advice.contract == ROUNDING) == (dtype == "bfloat16")
    profile = Profile.parse(advice.reference)
    assert all(judge(each, advice.contract, profile).holds for each in observations)
