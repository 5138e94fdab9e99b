"""Dumps and audits give a few outputs and take no probe. Their findings must still be true."""

import numpy as np
import pytest

from rope_ports import port as correct
from rope_ports.faulty import FAULTS, build
from rope_ports.faulty.stages import Stages
from ropecheck import load_model
from ropecheck.cases.observation import Observation
from ropecheck.core.arrays import numpy_dtype
from ropecheck.core.profile import ROUNDED
from ropecheck.diagnose import diagnose

PREFILL = np.arange(48)
FAR = np.arange(20_000, 20_016)
LADDER = np.array([0, 1, 2, 3, 7, 19, 61, 257, 1021, 4099, 8191, 20_011, 40_959])


def dump(port, positions, model="gpt-oss-20b", dtype="float32", name="dump", **changes):
    spec = load_model(model).specs[0].replace(**changes)
    values = np.random.default_rng(0).normal(size=(len(positions), 2, spec.head_dim))
    k = values.astype(numpy_dtype(dtype))
    after = {"k": port(k, k, positions, spec)[1]}
    return Observation(spec=spec, positions=positions, before={"k": k}, after=after, name=name)


def findings_of(*dumps):
    return {finding.id: finding.message for finding in diagnose(dumps, ROUNDED).findings}


@pytest.mark.parametrize("positions", [PREFILL, FAR, LADDER], ids=["prefill", "far", "ladder"])
@pytest.mark.parametrize(
    "name",
    [
        *("pairing_swapped", "backwards", "theta_default", "theta_off", "scaling_dropped"),
        *("frequencies_zero", "frequencies_narrow", "m_missing", "cos_sin_swapped"),
    ],
)
def test_a_dump_shows_the_fault_wherever_it_starts(name, positions):
    assert list(findings_of(dump(build(**{name: {}}), positions))) == [FAULTS[name].finding]


def test_a_lost_config_shows_as_both_its_faults():
    port = build(theta_default={}, scaling_dropped={})
    findings = findings_of(dump(port, LADDER, "llama-3.1-8b", "bfloat16"))
    assert set(findings) == {"theta-default", "scaling-dropped"}


@pytest.mark.parametrize(
    ("fault", "id", "words"),
    [
        ({"table_wrapped": {}}, "table-short", "a table of 4096 positions"),
        ({"table_unrotated": {"rows": 3000}}, "table-short", "ends between 1021 and 4099"),
        ({"table_clamped": {"rows": 3000}}, "unexplained", "which it turns as position 2999"),
    ],
    ids=str,
)
def test_no_more_is_said_of_a_tables_end_than_the_positions_show(fault, id, words):
    findings = findings_of(dump(build(**fault), LADDER))
    assert list(findings) == [id]
    assert words in findings[id]


def test_in_one_run_a_tables_end_may_be_that_of_the_token_loop():
    port, rival = build(table_unrotated={"rows": 132}), "stops after the first 32 tokens"
    run = dump(port, PREFILL + 100)
    assert rival in findings_of(run)["table-short"]
    assert rival not in findings_of(run, dump(port, PREFILL + 120))["table-short"]
    assert rival not in findings_of(dump(port, PREFILL[::-1] + 100))["table-short"]


def test_one_position_for_all_far_tokens_is_not_blamed_on_the_frequencies():
    (message,) = findings_of(dump(build(table_clamped={}), FAR)).values()
    assert "the positions are wrong" in message
    assert "as position 4095" in message


def test_causes_that_only_widen_the_tolerance_are_not_named():
    seen = dump(build(wrong_factor={}), PREFILL, "llama-3.1-8b", "bfloat16")
    assert set(findings_of(seen)) in ({"unexplained"}, {"scaling-factor"})


@pytest.mark.parametrize("positions", [LADDER, FAR], ids=["ladder", "far"])
def test_only_the_wrong_pairs_are_described(positions):
    stages = Stages()
    stages.frequencies.append(lambda rates, _: rates * np.where(np.arange(32) == 17, 1.3, 1))
    (message,) = findings_of(dump(stages.port(), positions)).values()
    assert message.endswith("the frequencies are wrong: pair 17 turns 30% too fast")


def test_a_cause_that_a_passing_dump_refutes_gives_way():
    prefill, decode = (dump(build(token_index={}), at) for at in (PREFILL, np.array([48])))
    assert list(findings_of(decode)) == ["frequencies-zero"]
    assert list(findings_of(prefill, decode)) == ["token-index"]


def test_a_cause_in_one_layer_is_said_to_be_there_alone():
    layers = [
        dump(build(theta_default={}) if layer == 2 else correct, LADDER, layer_index=layer)
        for layer in range(4)
    ]
    assert "That holds in layer 2" in findings_of(*layers)["theta-default"]


def uneven_rates(q, k, positions, spec):
    """A fault that has no name: all but the first four pairs turn twice as fast."""
    right, fast = (correct(q, k, at, spec)[1] for at in (positions, 2 * positions))
    wrong = np.where(np.arange(spec.head_dim) % spec.pairs < 4, right, fast)
    return wrong, wrong


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("positions", [PREFILL, LADDER], ids=["prefill", "ladder"])
@pytest.mark.parametrize(
    "faulty", [uneven_rates, build(frequencies_zero={}), build(theta_default={})]
)
def test_a_fault_in_one_head_is_not_put_down_to_the_frequencies(faulty, positions, dtype):
    def port(q, k, positions, spec):
        result = correct(q, k, positions, spec)[1]
        result[:, 1] = faulty(q, k, positions, spec)[1][:, 1]
        return result, result

    message = findings_of(dump(port, positions, dtype=dtype))["unexplained"]
    assert "of head 1" in message
    assert "frequencies" not in message


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_fault_in_every_head_is_placed_in_its_stage(dtype):
    message = findings_of(dump(uneven_rates, LADDER, dtype=dtype))["unexplained"]
    assert "the frequencies are wrong: pairs 4 to" in message


def test_a_layer_gets_a_named_cause_only_if_that_predicts_its_outputs():
    ports = [build(theta_default={}), correct, *[uneven_rates] * 8]
    layers = [dump(port, LADDER, layer_index=layer) for layer, port in enumerate(ports)]
    found = diagnose(layers, ROUNDED).by_observation
    assert {layer: findings[0].id for layer, findings in found.items()} == {
        0: "theta-default",
        **dict.fromkeys(range(2, 10), "unexplained"),
    }
