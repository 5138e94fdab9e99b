"""The real engines, on a preset of each kind: what the docs say of each adapter.

tests/engines has those that need an environment of their own.
"""

import json

import numpy as np
import pytest

import rope_ports
import ropecheck
from ropecheck.models import load_model
from ropecheck.run.matrix.driver import check_matrix

pytestmark = pytest.mark.integration

# In this process, so that each engine is imported once.
QUICK = {"in_process": True, "diagnose": False}
# One of each scaling and of each layout.
KINDS = (
    *("deepseek-v3", "gemma-3-27b", "gemma-4-31b", "gpt-j-6b", "gpt-oss-20b", "internvl3-2b"),
    *("llama-4-scout", "phi-2", "phi-3-mini-128k", "qwen2.5-vl-7b", "qwen3-8b-yarn-af"),
    *("qwen3-next-80b", "qwen3-vl-30b"),
)


def outcomes(run):
    return {(case.status, case.verdict) for case in run.cases}


ALL_PASS = {("pass", "match")}
ALL_FAULTS = {("fail", "fault")}


@pytest.mark.parametrize(
    ("adapter", "departures"),
    [
        ("transformers", {}),
        ("onnxruntime", {}),
        ("ggml", {"gpt-oss-20b": "fail", "qwen3-vl-30b": "fail"}),
        (
            "mlx",
            dict.fromkeys(("gpt-oss-20b", "phi-3-mini-128k", "qwen3-8b-yarn-af"), "fail")
            | dict.fromkeys(("internvl3-2b", "qwen2.5-vl-7b", "qwen3-vl-30b"), "skip"),
        ),
    ],
)
def test_an_adapter_passes_all_but_its_engines_faults(adapter, departures):
    matrix = check_matrix(KINDS, adapter, max_tokens=300, **QUICK)
    assert {c.model: c.status for c in matrix.cells if c.status != "pass"} == departures


def test_an_adapter_passes_from_the_command_line_at_full_size(cli):
    done = cli("run", "--model", "phi-2", "--port", "onnxruntime", "--contract", "budget")
    report = " ".join(done.stdout.split())
    assert done.returncode == 0, done.stdout + done.stderr
    assert "PASS contract budget on " in done.stdout
    assert "no frequency was tested" in report


@pytest.mark.parametrize(
    ("adapter", "faults"),
    [
        ("transformers", set()),
        ("onnxruntime", set()),
        ("ggml", {"untruncated"}),
    ],
)
def test_the_bundled_cases(adapter, faults):
    run = ropecheck.check(adapter, contract="rounding", **QUICK)
    assert run.counts["pass"] > len(run.cases) / 2
    failed = [case.name for case in run.cases if case.failed]
    assert {word for name in failed for word in faults if word in name} == faults
    assert all(any(word in name for word in faults) for name in failed), failed


@pytest.mark.parametrize("adapter", ["transformers", "onnxruntime", "ggml", "mlx"])
@pytest.mark.parametrize("asked", [{"norm": "before"}, {"query_scale": True}])
def test_an_adapter_declines_what_it_cannot_see(check_model, adapter, asked):
    run = check_model(adapter, "ministral-3-3b", select="one-token", **asked, **QUICK)
    assert outcomes(run) == {("skip", None)}


@pytest.mark.parametrize(
    ("adapter", "op", "status"),
    [
        ("transformers", "backward", "skip"),
        ("mlx", "shift", "skip"),
        ("onnxruntime", "backward", "skip"),
        ("onnxruntime", "shift", "pass"),
        ("ggml", "backward", "pass"),
        ("ggml", "shift", "skip"),
    ],
)
def test_an_adapter_has_only_its_engines_operations(check_model, adapter, op, status):
    run = check_model(adapter, "qwen3-8b-yarn", op=op, select="edges", contract="rounding", **QUICK)
    assert {case.status for case in run.cases} == {status}


# transformers


def test_the_report_lists_an_adapters_conventions(check_model):
    run = check_model("transformers", "deepseek-v3", select="first-8", contract="budget", **QUICK)
    assert outcomes(run) == ALL_PASS
    assert "writes halves" in run.conventions[0]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_transformers_multiplies_in_the_narrow_type(check_model, dtype):
    settings = {"dtype": dtype, "contract": "budget", **QUICK}
    assert ("fail", "rounding") in outcomes(check_model("transformers", "phi-2", **settings))
    run = check_model("transformers", "phi-2", reference="narrow", **settings)
    assert outcomes(run) == ALL_PASS


# mlx-lm


@pytest.mark.parametrize(
    ("model", "as_it_reads_it"),
    [
        ("gpt-oss-20b", "truncate=true"),
        ("phi-3-mini-128k", "length=configured"),
        ("qwen3-8b-yarn-af", "attention_factor=null"),
    ],
)
def test_each_of_mlxs_faults_has_one_cause(check_model, model, as_it_reads_it):
    run = check_model("mlx", model, overrides=[as_it_reads_it], contract="rounding", **QUICK)
    assert run.passed


def test_mlx_sees_the_length_of_a_call_under_dynamic_ntk(check_model):
    overrides = ["rope_type=dynamic", "factor=2", "max_position_embeddings=256"]
    run = check_model("mlx", "smollm2-135m", overrides=overrides, contract="rounding", **QUICK)
    assert (run.passed, run.counts["skip"]) == (True, 0)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_mlx_takes_the_narrow_types(check_model, dtype):
    assert check_model("mlx", "llama-3.2-1b", dtype=dtype, contract="rounding", **QUICK).passed


def test_a_model_that_mlx_cannot_load_is_not_supported(check_model):
    run = check_model("mlx", "internvl3-2b", select="first-8", **QUICK)
    assert "mlx-lm cannot load this model" in run.cases[0].reason


# onnxruntime


@pytest.mark.parametrize("model", ["llama-3.1-8b", "gpt-j-6b"])
def test_onnxruntime_holds_4_ulp_against_some_profile(check_model, model):
    advice = check_model("onnxruntime", model, **QUICK).advice
    reference = advice.reference if advice else "rounded"  # It fuses only where the CPU can.
    assert outcomes(check_model("onnxruntime", model, reference=reference, **QUICK)) == ALL_PASS


# ggml

ITERATED = {"contract": "budget", "reference": "iterated", **QUICK}


def test_ggml_is_called_rounding_and_told_its_profile(check_model):
    run = check_model("ggml", "llama-2-7b", **QUICK)
    assert outcomes(run) == {("fail", "rounding")}
    assert "iterated" in run.advice.reference
    advised = {"contract": str(run.advice.contract), "reference": run.advice.reference}
    assert outcomes(check_model("ggml", "llama-2-7b", **advised, **QUICK)) == ALL_PASS


def test_ggml_0_12_truncates_gpt_osss_ramp(check_model):
    assert outcomes(check_model("ggml", "gpt-oss-20b", **ITERATED)) == ALL_FAULTS
    run = check_model("ggml", "gpt-oss-20b", overrides=["truncate=true"], **ITERATED)
    assert outcomes(run) == ALL_PASS


def test_ggml_leaves_two_of_qwen3_vls_pairs_still_and_has_the_rest_right(check_model):
    from rope_ports.adapters import ggml

    channels = [61, 62, 64 + 61, 64 + 62]

    def mended(q, k, positions, spec):
        right = rope_ports.port(q.copy(), k.copy(), positions, spec)
        results = ggml.port(q, k, positions, spec)
        for given, result, due in zip((q, k), results, right, strict=True):
            assert np.array_equal(result[..., channels], given[..., channels])
            result[..., channels] = due[..., channels]
        return results

    assert outcomes(check_model("ggml", "qwen3-vl-30b", **ITERATED)) == ALL_FAULTS
    assert outcomes(check_model(mended, "qwen3-vl-30b", **ITERATED)) == ALL_PASS


def test_ggml_reads_those_pairs_from_the_fourth_row_of_positions(check_model, monkeypatch):
    from rope_ports.adapters import ggml

    compute = ggml._compute

    def with_time_in_the_fourth_row(operator, inputs, *others, **named):
        rows = inputs[1].reshape(4, -1)
        rows[3] = rows[0]
        return compute(operator, inputs, *others, **named)

    monkeypatch.setattr(ggml, "_compute", with_time_in_the_fourth_row)
    assert outcomes(check_model("ggml", "qwen3-vl-30b", **ITERATED)) == ALL_PASS


@pytest.mark.parametrize("model", ["qwen3-8b", "qwen2.5-vl-7b"])
def test_ggml_turns_the_other_way_with_its_backward_operator(check_model, model):
    assert load_model(model, overrides=["direction=-1"]).specs[0].direction == -1
    assert outcomes(check_model("ggml", model, overrides=["direction=-1"], **ITERATED)) == ALL_PASS


def test_ggml_without_its_libraries_is_bad_input(cli, monkeypatch, tmp_path):
    monkeypatch.setenv("ROPECHECK_GGML", str(tmp_path))
    done = cli("run", "--port", "ggml")
    (line,) = done.stderr.splitlines()
    assert done.returncode == 2
    assert "set ROPECHECK_GGML" in line


def test_an_engine_is_given_mlcs_values_in_a_config_that_it_can_read():
    from rope_ports.adapters.common import model_config

    published = '{"model_type": "llama", "model_config": {"position_embedding_base": 5e6}}'
    spec = ropecheck.RopeSpec(head_dim=8, rotary_dim=8, theta=5e6, config=published)
    assert json.loads(model_config(spec, np.arange(2)))["rope_theta"] == 5e6
