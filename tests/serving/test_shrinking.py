"""A failing sequence is shrunk to a finding with the true condition, and a rerun command."""

import shlex
from pathlib import Path

import conditional_ports
import numpy as np
import pytest
from conditional_ports import wrong_when

import ropecheck
from rope_ports import faulty
from ropecheck.run.serving.rules import find_rule

FAULTS = Path(conditional_ports.__file__)


def given_calls(case):
    words = shlex.split(case.rerun)
    return words[words.index("--calls") + 1]


@pytest.mark.parametrize(
    ("truth", "known", "words"),
    [
        (lambda n: True, 47, ""),
        (lambda n: n % 256 == 0, 1024, "a multiple of 256"),
        (lambda n: n % 48 == 0, 96, "a multiple of 48"),
        (lambda n: n % 16 == 15, 47, "15 more than a multiple of 16"),
        (lambda n: n == 47, 47, "47"),
        (lambda n: n > 32, 700, "at least 33"),
        (lambda n: n < 9, 2, "at most 8"),
        (lambda n: 100 <= n <= 333, 127, "from 100 to 333"),
        (lambda n: n % 2 == 1, 33, "odd"),
        (lambda n: n % 8 != 0, 33, "not a multiple of 8"),
        (lambda n: n % 64 != 0 and n > 64, 65, "not a multiple of 64 and at least 65"),
        (lambda n: n % 32 == 1 and n > 200, 257, "1 more than a multiple of 32 and at least 225"),
    ],
)
def test_a_rule_is_found_that_holds_for_every_value(truth, known, words):
    values = range(1, max(4 * known, 300) + 1)
    rule, smallest = find_rule(truth, known, values)
    assert str(rule) == words
    assert [rule.holds(value) for value in values] == [truth(value) for value in values]
    assert smallest == next(filter(truth, values))


def test_no_rule_is_claimed_where_none_fits():
    rule, _ = find_rule(lambda n: n in (3, 40, 47, 48), 47, range(1, 300))
    assert str(rule).endswith("(of those tried)")


@pytest.mark.parametrize(
    ("port", "select", "kind", "condition"),
    [
        (
            conditional_ports.full_tile,
            "prefill",
            "call-shape",
            "the token count is a multiple of 256",
        ),
        (
            wrong_when(lambda q, *_: len(q) > 32 and q.shape[1] > 5),
            "prefill",
            "call-shape",
            "the number of query heads is at least 6 and the token count is at least 33",
        ),
        (
            wrong_when(lambda q, k, *_: k.shape[1] == 1),
            "shards",
            "call-shape",
            "the number of key heads is at most 1",
        ),
        (
            wrong_when(lambda q, k, positions, _: len(q) > 1 and positions[0] > 0),
            "chunks",
            "call-shape",
            "the token count is at least 2 and the first position is at least 1",
        ),
        (
            wrong_when(lambda q, k, positions, _: (positions % 128 == 127).any()),
            "decode-low",
            "call-position",
            "a token's position is 127 more than a multiple of 128",
        ),
        (
            wrong_when(lambda q, k, positions, _: len(set(positions)) < len(q)),
            "drafts",
            "call-position",
            "two tokens have the same position",
        ),
        (
            wrong_when(lambda q, k, positions, spec: (spec.layer_index or 0) > 3),
            "layers",
            "layer-index",
            "the layer index is at least 4",
        ),
        (conditional_ports.divides_by_length, "zeros", "call-values", "the input has exact zeros"),
        (
            conditional_ports.masks_by_multiplying,
            "nan-padding",
            "call-values",
            "the last token is padding that holds NaN",
        ),
        (
            conditional_ports.two_rows_only,
            "batches",
            "call-shape",
            "the number of batch rows is at least 3 and the rows have different positions",
        ),
    ],
)
def test_the_finding_states_the_true_condition(model, port, select, kind, condition):
    (case,) = ropecheck.check(port, model=model, select=f"serving-{select}").cases
    assert case.findings[0].id == kind
    assert case.findings[0].message.startswith(f"is wrong when {condition}. ")


def test_a_fault_at_one_token_count_is_not_called_one_of_large_calls(model):
    port = wrong_when(lambda q, *_: len(q) == 257)
    run = ropecheck.check(port, model=model, select=("first-257", "prefill"))
    for case in run.cases:
        (finding,) = case.findings
        assert finding.message.startswith("is wrong when the token count is 257. ")


def test_a_fault_on_rare_values_is_not_blamed_on_a_shape(model):
    port = wrong_when(lambda q, *_: q.max() > 3.8)
    (case,) = ropecheck.check(port, model=model, select="prefill").cases
    assert [finding.id for finding in case.findings] == ["call-values"]


@pytest.mark.integration
def test_a_fault_in_every_call_gets_the_usual_diagnosis(model):
    (case,) = ropecheck.check(faulty.theta_off, model=model, select="decode-low").cases
    assert "theta" in [finding.id for finding in case.findings]


def test_a_cause_that_single_cases_show_is_given_to_the_sequences_that_it_predicts(model):
    run = ropecheck.check(faulty.off_by_one, model=model, select=("edges-w", "first-8", "drafts"))
    assert {tuple(f.id for f in case.findings) for case in run.cases} == {("position-offset",)}
    assert "not examined" not in run.cases[-1].findings[0].message


@pytest.mark.integration
@pytest.mark.parametrize(
    ("name", "select", "calls", "words"),
    [
        ("full_tile", "prefill", "0-255 heads=1/1", "multiple of 256"),
        ("captured_decode", "decode-low", "5 steps=2", "rotates by the earlier call's positions"),
    ],
)
def test_the_rerun_command_makes_the_shortest_sequence(model, tmp_path, name, select, calls, words):
    port = f"{FAULTS}:{name}"
    (case,) = ropecheck.check(port, model=model, select=select).cases
    assert words in case.findings[0].message
    assert given_calls(case) == calls
    assert ropecheck.check(port, model=model, calls=calls, diagnose=False).outcome == "FAIL"


@pytest.mark.integration
def test_the_call_that_kills_the_process_is_found(model):
    (case,) = ropecheck.check(f"{FAULTS}:crashes_on_tile", model=model, select="prefill").cases
    assert case.findings[0].message.startswith("fails when the token count is 96. ")
    assert given_calls(case) == "0-95 heads=1/1"


def test_a_fault_after_many_steps_keeps_as_many_as_it_needs(model):
    steps = []

    def counts(q, k, positions, spec):
        steps.append(len(q)) if len(q) == 1 else steps.clear()
        return wrong_when(lambda *_: len(steps) > 20)(q, k, positions, spec)

    (case,) = ropecheck.check(counts, model=model, select="decode-low").cases
    assert case.findings[0].id == "call-order"
    assert "follows 20 calls" in case.findings[0].message


def test_diagnose_names_the_condition_and_saves_the_call(model, tmp_path):
    diagnosis = ropecheck.diagnose_port(
        conditional_ports.full_tile, model=model, select=("first-8", "prefill"), save=tmp_path
    )
    assert [finding.id for finding in diagnosis.findings] == ["call-shape"]
    (saved,) = diagnosis.saved
    assert np.array_equal(ropecheck.read_case(saved).positions, np.arange(256))
