"""The real engines, on every preset: what docs/adapters.md says of them."""

import subprocess
import sys

import numpy as np
import pytest

import rope_ports
import ropecheck
from ropecheck.models import load_model, preset_names

pytestmark = pytest.mark.integration

# In this process, so that each engine is imported once.
QUICK = {"in_process": True, "diagnose": False}
GGML_DEPARTS = ("gpt-oss-20b", "qwen3-vl-30b")


def outcomes(run):
    return {(case.status, case.verdict) for case in run.cases}


ALL_PASS = {("pass", "match")}
ALL_FAULTS = {("fail", "fault")}


@pytest.mark.parametrize(
    ("adapter", "flags"),
    [
        ("transformers", ["--contract", "budget"]),
        ("onnxruntime", ["--contract", "budget"]),
        ("ggml", ["--contract", "budget", "--reference", "iterated"]),
    ],
)
def test_an_adapter_passes_from_the_command_line_at_full_size(cli, adapter, flags):
    done = cli("run", "--model", "phi-2", "--port", adapter, *flags)
    report = " ".join(done.stdout.split())
    assert done.returncode == 0, done.stdout + done.stderr
    assert "PASS last-65537" in report
    assert ("no frequency was tested" in report) == (adapter == "onnxruntime")


@pytest.mark.parametrize(
    ("adapter", "reference", "declined", "faults"),
    [
        ("transformers", "narrow", ("scaled-base",), ()),
        ("onnxruntime", "narrow-tables", ("bfloat16",), ()),
        ("ggml", "iterated", ("scaled-base", "bfloat16"), ("untruncated",)),
    ],
)
def test_the_bundled_cases(adapter, reference, declined, faults):
    for case in ropecheck.check(adapter, contract="budget", reference=reference, **QUICK).cases:
        if any(word in case.name for word in declined):
            assert (case.status, case.reason.split(":")[0]) == ("skip", "unsupported"), case.name
        else:
            is_fault = any(word in case.name for word in faults)
            assert case.verdict == ("fault" if is_fault else "match"), case.name


# transformers


@pytest.mark.parametrize("model", preset_names())
def test_transformers_holds_the_budget(check_model, model):
    overrides = ["output_pairing=half"] if model == "deepseek-v3" else []
    run = check_model("transformers", model, overrides=overrides, contract="budget", **QUICK)
    assert outcomes(run) == ALL_PASS


def test_transformers_deepseek_is_a_fault_until_its_output_order_is_declared(check_model):
    run = check_model("transformers", "deepseek-v3", contract="budget", **QUICK)
    assert outcomes(run) == ALL_FAULTS
    assert any("--set output_pairing=half" in note for note in run.notes)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_transformers_multiplies_in_the_narrow_type(check_model, dtype):
    settings = {"dtype": dtype, "contract": "budget", **QUICK}
    assert outcomes(check_model("transformers", "phi-2", **settings)) == {("fail", "rounding")}
    run = check_model("transformers", "phi-2", reference="narrow", **settings)
    assert outcomes(run) == ALL_PASS


# onnxruntime


@pytest.mark.parametrize("model", preset_names())
def test_onnxruntime_holds_the_budget(check_model, model):
    run = check_model("onnxruntime", model, contract="budget", **QUICK)
    assert outcomes(run) == ALL_PASS
    assert run.tables


@pytest.mark.parametrize("model", ["llama-3.1-8b", "gpt-j-6b"])
def test_onnxruntime_holds_4_ulp_against_some_profile(check_model, model):
    advice = check_model("onnxruntime", model, **QUICK).advice
    reference = advice.reference if advice else "rounded"  # It fuses only where the CPU can.
    assert outcomes(check_model("onnxruntime", model, reference=reference, **QUICK)) == ALL_PASS


# ggml

ITERATED = {"contract": "budget", "reference": "iterated", **QUICK}


@pytest.mark.parametrize("model", [name for name in preset_names() if name not in GGML_DEPARTS])
def test_ggml_holds_the_budget_of_repeated_multiplication(check_model, model):
    assert outcomes(check_model("ggml", model, **ITERATED)) == ALL_PASS


def test_ggml_is_called_rounding_and_told_its_profile(check_model):
    run = check_model("ggml", "llama-2-7b", **QUICK)
    assert outcomes(run) == {("fail", "rounding")}
    assert "iterated" in run.advice.reference
    advised = {"contract": str(run.advice.contract), "reference": run.advice.reference}
    assert outcomes(check_model("ggml", "llama-2-7b", **advised, **QUICK)) == ALL_PASS


def test_ggml_truncates_gpt_osss_ramp(check_model):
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

    def with_time_in_the_fourth_row(operator, inputs, arguments):
        rows = inputs[1].reshape(4, -1)
        rows[3] = rows[0]
        return compute(operator, inputs, arguments)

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


def test_the_benchmark_prints_a_row_of_the_table(root):
    command = [sys.executable, root / "benchmarks/adapters.py", "--adapter=ggml", "--model=phi-2"]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    assert lines[2].startswith("| ggml | phi-2 |")
    assert "| rounding |" in lines[2]
    assert lines[0] in (root / "docs/adapters.md").read_text("utf-8")
