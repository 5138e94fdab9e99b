import pytest

from rope_ports.faulty import FAULTS, VISION_FAULTS, build
from ropecheck import check
from ropecheck.render.summary import top_findings

STATEFUL = ("cache_omits_theta", "cache_omits_width", "dynamic_sticks")
CORRECT = ("plain_float32", "neg_pow", "exp_log", "iterated", "float64", "narrow", "flushing")


# A model that shows each fault, where the smallest cannot.
SHOWN_BY = {
    "gpt-j-6b": ["evens_first"],
    "phi-2": ["partial_lost", "partial_twice", "exponent_by_head_dim", "block_at_wrong_end"],
    "phi-4-mini": ["width_padded", "longrope_loses_m"],
    "stablelm-3b": ["tail_unrotated"],
    "gemma-4-31b": ["proportional_as_partial"],
    "gemma-3-1b": ["theta_of_other_layer"],
    "qwen3-vl-30b": ["first_axis_only", "axes_in_sections"],
    "internvl3-2b": ["dynamic_sticks", "dynamic_below_trained"],
    "phi-3-mini-128k": ["longrope_early", "longrope_one_table", "longrope_swapped"],
    "qwen3-8b-yarn-af": ["attention_factor_ignored"],
    "deepseek-v3": ["mscale_ignored"],
    "ministral-3-3b": ["query_scale_missing", "query_scale_off"],
    "gpt-oss-20b": [
        *("changes_input", "scaling_dropped", "wrong_factor", "m_missing", "m_twice"),
        *("yarn_scaled_base", "truncate_ignored", "ramp_from_extended", "ramp_reversed"),
        "shift_applies_m",
    ],
}
MODELS = {name: model for model, names in SHOWN_BY.items() for name in names}
# These need long calls, or what only a bundled case has.
ON_OTHER_CASES = (
    "skips_negative",
    "large_calls",
    "very_large_calls",
    "ramp_clamped",
    "betas_swapped",
    "factor_from_lengths",
)


@pytest.mark.parametrize("name", [name for name in FAULTS if name not in ON_OTHER_CASES])
def test_the_fault_gets_its_finding_and_no_other(found, name):
    findings = found(build(**{name: {}}), MODELS.get(name, "smollm2-135m"))
    assert list(findings) == [FAULTS[name].finding]


@pytest.mark.parametrize("name", ["axes_swapped", "bands_miscut", "one_ladder"])
def test_a_fault_in_an_images_axes_is_named(found, name):
    findings = found(build(**{name: {}}), "qwen3-vl-30b", part="vision")
    assert list(findings) == [VISION_FAULTS[name].finding]


@pytest.mark.integration
@pytest.mark.parametrize("name", FAULTS)
def test_a_run_catches_and_names_the_fault_under_the_widest_contract(name):
    fault = FAULTS[name]
    port = f"rope_ports.faulty:{name}" if name in STATEFUL else build(**{name: {}})
    run = check(port, model=fault.model, contract="budget")
    assert run.exit_status == 1
    assert "fault" in {case.verdict for case in run.cases}
    assert top_findings(run)[0].id == fault.finding


@pytest.mark.integration
@pytest.mark.parametrize("contract", ["ulp:4", "budget"])
@pytest.mark.parametrize(
    "fault",
    [
        {"theta_off": {"by": 1e-4}},
        {"theta_off": {"by": 1e-5}},
        {"tables_narrow": {"kind": "float16"}},
        {"frequencies_narrow": {"kind": "float16"}},
        {"off_by_one": {}},
    ],
    ids=str,
)
def test_a_subtle_fault_is_not_taken_for_rounding(fault, contract):
    run = check(build(**fault), contract=contract, diagnose=False)
    assert not run.passed
    assert run.advice is None
    assert any(case.verdict == "fault" and case.port_distance.budget > 1 for case in run.cases)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("name", CORRECT)
def test_a_correct_port_gets_no_finding(found, name, dtype):
    assert found(f"rope_ports.variants:{name}", "gpt-oss-20b", dtype=dtype, in_process=True) == {}


@pytest.mark.parametrize(
    ("model", "fault", "words"),
    [
        ("llama-3.1-8b", {"theta_default": {}}, "uses theta 10000; the model has 500000"),
        ("llama-3.1-8b", {"theta_off": {"by": 0.28}}, "uses theta 640000; the model has 500000"),
        ("llama-3.1-8b", {"wrong_factor": {"times": 4}}, "factor 32; the model has 8"),
        ("deepseek-v3", {"wrong_factor": {"times": 0.3}}, "factor 12; the model has 40"),
        ("qwen3-8b", {"table_wrapped": {"rows": 3000}}, "from 3000 on wrap round"),
        ("qwen3-8b", {"table_clamped": {"rows": 777}}, "from 777 on get its last row"),
        ("qwen3-8b", {"off_by_one": {"shift": -37}}, "p − 37"),
        ("qwen3-8b", {"positions_narrow": {"kind": "tf32"}}, "float16, which is exact only up to"),
        ("llama-3.1-8b", {"positions_narrow": {"kind": "tf32"}}, "TF32"),
        ("qwen3-8b", {"large_calls": {"grid": 64}}, "a call of 65 tokens"),
        ("qwen3-8b", {"large_calls": {"grid": 1024}}, "index 1,024"),
        ("phi-2", {"tail_unrotated": {"lanes": 6}}, "pairs 12 to 15"),
        ("qwen3-vl-30b", {"axes_in_sections": {}}, "in sections; the model interleaves"),
        ("phi-3-mini-128k", {"longrope_early": {}}, "a token early"),
        ("phi-3-mini-128k", {"longrope_one_table": {"long": False}}, "short factors whatever"),
    ],
    ids=str,
)
def test_a_finding_has_the_fitted_value(found, model, fault, words):
    (name,) = fault
    findings = found(build(**fault), model, max_tokens=None if name == "large_calls" else 128)
    assert list(findings) == [FAULTS[name].finding]
    assert words in findings[FAULTS[name].finding]


@pytest.mark.integration
@pytest.mark.parametrize(
    ("model", "first", "second"),
    [
        ("llama-3.1-8b", "theta_default", "scaling_dropped"),
        ("llama-3.1-8b", "theta_default", "wrong_factor"),
        ("llama-3.1-8b", "pairing_swapped", "off_by_one"),
        ("llama-3.1-8b", "k_unrotated", "table_wrapped"),
        ("gpt-oss-20b", "yarn_scaled_base", "m_missing"),
        ("gpt-oss-20b", "truncate_ignored", "backwards"),
        ("phi-2", "partial_lost", "token_index"),
        ("gpt-oss-20b", "theta_default", "very_large_calls"),
        ("qwen3-vl-30b", "first_axis_only", "tables_narrow"),
    ],
)
def test_two_faults_are_both_named(found, model, first, second):
    findings = found(build(**{first: {}, second: {}}), model, max_tokens=None)
    assert set(findings) == {FAULTS[first].finding, FAULTS[second].finding}


@pytest.mark.integration
@pytest.mark.parametrize(
    ("name", "model"),
    [
        ("cache_omits_theta", "qwen3-8b"),
        ("cache_omits_width", "qwen3-8b"),
        ("dynamic_sticks", "internvl3-2b"),
    ],
)
def test_a_fault_that_needs_an_earlier_call_is_named(found, name, model):
    assert list(found(f"rope_ports.faulty:{name}", model)) == [FAULTS[name].finding]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("name", ["pairing_swapped", "theta_default", "off_by_one", "m_twice"])
def test_faults_are_named_in_narrow_types(found, name, dtype):
    assert list(found(build(**{name: {}}), "gpt-oss-20b", dtype=dtype)) == [FAULTS[name].finding]
