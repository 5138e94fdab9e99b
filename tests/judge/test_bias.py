"""In 16-bit types, pooling finds a small bias, and never takes rounding for one."""

from dataclasses import replace

import numpy as np
import pytest
from outputs import FAR, PLAIN, YARN, changed, exact, normal, observe, with_drift, with_gain

from rope_ports import production
from rope_ports.production import KERNELS, Kernel
from ropecheck import reference
from ropecheck.core.arrays import numpy_dtype
from ropecheck.core.contract import PAIR_ULP, ROUNDING, Contract
from ropecheck.core.scalings import Linear, Proportional, Yarn
from ropecheck.judge import is_rounding, judge
from ropecheck.judge.bias import fit_drifts, fit_gain, pooled_bias

BFLOAT16 = numpy_dtype("bfloat16")
MANY = np.arange(32768 - 512, 32768)


def narrow(port, spec=PLAIN, positions=MANY, **options):
    return observe(port, spec, positions, **{"dtype": "bfloat16", "heads": 4} | options)


@pytest.mark.parametrize("steps", ["result", "products"])
@pytest.mark.parametrize("spec", [PLAIN, YARN, PLAIN.replace(pairing="interleaved", direction=-1)])
@pytest.mark.parametrize("gain", [0.002, 0.007, -0.005])
def test_a_small_gain_is_a_fault_and_is_measured(gain, spec, steps):
    observation = narrow(with_gain(1 + gain, narrow=steps), spec)
    bias = pooled_bias(observation, "k")
    assert (bias.kind, bias.pair) == ("gain", None)
    assert bias.size == pytest.approx(gain, abs=3e-4)
    assert not is_rounding(observation)


@pytest.mark.parametrize("steps", ["result", "products"])
@pytest.mark.parametrize("direction", [1, -1])
@pytest.mark.parametrize("drift", [0.03, -0.03])
def test_the_slowest_pair_a_little_off_is_a_fault(drift, direction, steps):
    spec = PLAIN.replace(direction=direction)
    bias = pooled_bias(narrow(with_drift(31, 1 + drift, narrow=steps), spec), "k")
    assert (bias.kind, bias.pair) == ("drift", 31)
    assert bias.size == pytest.approx(drift, abs=3e-3)


@pytest.mark.parametrize("port", [with_gain(1.0004), with_drift(31, 1.01)])
def test_float16_shows_a_bias_that_bfloat16_cannot(port):
    x = normal(len(MANY), 4, PLAIN) * 30
    assert pooled_bias(narrow(port, x=x.astype(np.float16)), "k")
    assert not pooled_bias(narrow(port, x=x.astype(BFLOAT16)), "k")


def test_a_bias_fails_even_a_contract_that_every_element_holds():
    observation = narrow(with_gain(1.002))
    held, failed = judge(observation, PAIR_ULP), judge(observation, ROUNDING)
    assert (held.holds, held.over, held.verdict, held.bias.kind) == (False, 0, "fault", "gain")
    assert held.port.budget < held.port.rounding == held.bias.score
    assert (failed.holds, failed.over, failed.score) == (False, 0, held.bias.score)
    assert judge(observation, ROUNDING, pool=False).holds


def test_a_reference_with_a_bias_is_blamed():
    right, biased = narrow(exact), narrow(with_gain(1.002))
    assert judge(right, Contract("ulp", 0), expected=biased.after).blame == "reference"


def test_a_rounded_magnitude_is_a_gain_that_rounding_explains():
    fitted = fit_gain(narrow(production.mlx_lm, YARN), "k")
    assert fitted.size == pytest.approx(-0.0021, abs=3e-4)
    assert fitted.score < 1
    assert pooled_bias(narrow(with_gain(1 - 0.0021)), "k")


def test_a_shift_may_divide_by_a_rounded_magnitude():
    shift = YARN.replace(op="shift")
    port, told = with_gain(1.0021), shift.as_rotation()
    assert not pooled_bias(narrow(port, shift, told=told), "k")
    assert pooled_bias(narrow(port, told), "k")


def test_a_gradient_is_pooled_as_the_rotation_that_it_is():
    backward = YARN.replace(op="backward", output_pairing="interleaved")
    told = backward.as_rotation()
    assert not pooled_bias(narrow(production.transformers, backward, told=told), "k")
    assert pooled_bias(narrow(with_drift(31, 1.05), backward, MANY * 4, told=told), "k").pair == 31


def test_truncation_is_told_from_a_gain_of_the_same_size():
    truncated = fit_gain(narrow(production.shifted_store), "k")
    assert truncated.size == pytest.approx(-0.0028, abs=2e-4)
    assert truncated.score <= 1
    assert pooled_bias(narrow(with_gain(1 + truncated.size)), "k")
    assert pooled_bias(narrow(with_gain(1.005, truncates="result")), "k")
    assert pooled_bias(narrow(with_gain(0.98, truncates="result")), "k")


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("name", ["shifted_store", "shifted_everywhere"])
def test_truncation_is_seen_beside_pairs_that_stand_still_or_have_lost_their_angle(name, dtype):
    mostly_still = PLAIN.replace(head_dim=512, rotary_dim=512, scaling=Proportional(0.25))
    assert is_rounding(narrow(KERNELS[name], mostly_still, FAR, dtype=dtype))
    assert is_rounding(narrow(KERNELS[name], PLAIN, MANY + 10**7, dtype=dtype))


@pytest.mark.parametrize("steps", ["result", "products"])
@pytest.mark.parametrize("drift", [0.03, -0.03])
def test_lopsided_inputs_show_a_pair_that_turns_by_only_a_few_roundoffs(drift, steps):
    slow, positions = PLAIN.replace(scaling=Linear(5)), np.arange(32768 - 1024, 32768)
    bias = pooled_bias(narrow(with_drift(31, 1 + drift, narrow=steps), slow, positions), "k")
    assert (bias.kind, bias.pair) == ("drift", 31)
    assert bias.size == pytest.approx(drift, abs=6e-3)
    assert not pooled_bias(narrow(with_drift(31, 1, narrow=steps), slow, positions), "k")


@pytest.mark.parametrize("table", [0, 1])
def test_a_small_magnitude_left_off_one_table_is_not_taken_for_truncation(table):
    slight = PLAIN.replace(scaling=Yarn(1, 4096, attention_factor=1.035))

    def sine(angles):
        tables = [np.cos(angles), np.sin(angles)]
        tables[table] /= np.float32(1.035)
        return tables

    assert not is_rounding(narrow(Kernel(sine=sine), slight, FAR[:16]))
    assert is_rounding(narrow(production.shifted_everywhere, slight, FAR[:16]))


def test_given_tables_leave_only_a_gain_to_find():
    tables = reference.Plan(YARN).tables(MANY)
    right, biased = (narrow(port, YARN) for port in (production.transformers, with_gain(1.002)))
    assert not pooled_bias(replace(right, tables=tables), "k")
    assert fit_drifts(replace(right, tables=tables), "k") == []
    assert pooled_bias(replace(biased, tables=tables), "k").kind == "gain"


def test_too_little_evidence_claims_nothing():
    assert fit_gain(narrow(with_gain(1.005), positions=[5], heads=64), "k") is None
    assert fit_drifts(narrow(with_drift(31, 1.05), positions=FAR[:15]), "k") == []
    assert fit_drifts(narrow(with_drift(31, 1.05), positions=FAR[:17]), "k")
    assert not pooled_bias(replace(narrow(with_gain(1.005)), input_error=1e-2), "k")
    assert not pooled_bias(observe(with_gain(1 + 4e-7), positions=np.arange(512)), "k")


def test_values_that_are_not_finite_leave_the_rest_to_be_pooled():
    x = normal(len(MANY), 4, PLAIN, "bfloat16")
    x[::7, 0], x[1::7, 1], x[2::7, 2] = np.nan, 0, np.inf
    assert pooled_bias(narrow(with_gain(1.002), x=x), "k").size == pytest.approx(0.002, abs=2e-4)
    assert not pooled_bias(changed(narrow(exact, x=x), (3, 3), lambda _: np.nan), "k")


STRUCTURED = {
    "ones": lambda x: np.ones_like(x),
    "one vector": lambda x: np.broadcast_to(x[:1], x.shape),
    "mostly padding": lambda x: np.concatenate((x[:32], np.broadcast_to(x[:1], x[32:].shape))),
    "near one": lambda x: 1 + 0.1 * x,
    "positive": np.abs,
    "whole numbers": lambda x: np.rint(8 * x),
    "one large member": lambda x: x * np.repeat([30, 1], 32),
    "tiny": lambda x: x * 1e-38,
}


@pytest.mark.parametrize("values", STRUCTURED)
@pytest.mark.parametrize("name", ["transformers", "flash_attention", "mlx_lm", "shifted_store"])
def test_inputs_that_round_alike_show_no_bias(name, values):
    x = STRUCTURED[values](normal(256, 2, PLAIN)).astype(np.float32).astype(BFLOAT16)
    for spec in (PLAIN, YARN):
        for positions in (MANY[:256], np.full(256, 11111), np.arange(256)):
            assert pooled_bias(narrow(KERNELS[name], spec, positions, x=x), "k") is None


def test_products_that_are_truncated_show_no_drift_in_lopsided_inputs():
    spec = PLAIN.replace(scaling=Yarn(2, 4096))
    sizes = np.exp(2 * normal(1, 1, spec, seed=1))
    x = ((1 + 0.1 * normal(8, 256, spec)) * sizes).astype(BFLOAT16)
    for position in (100, 1000, 4000):
        at = np.full(8, position)
        assert not pooled_bias(narrow(production.shifted_everywhere, spec, at, x=x), "k")
    drifting = with_drift(31, 1.1, narrow="products", truncates="all")
    assert pooled_bias(narrow(drifting), "k").pair == 31


@pytest.mark.parametrize("steps", ["result", "products"])
def test_gains_that_cancel_between_pairs_are_found(steps):
    gains = 1 + 0.006 * np.resize([1, -1], 32)
    observation = narrow(with_gain(gains, narrow=steps), positions=np.arange(48) * 601, heads=2)
    bias = pooled_bias(observation, "k")
    assert (bias.kind, bias.size) == ("pair-gain", pytest.approx(gains[bias.pair] - 1, abs=1e-3))
