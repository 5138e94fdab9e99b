"""The adapters whose engines have environments of their own. `.ci/engines` runs this file."""

import os
from pathlib import Path

import pytest

from ropecheck.run.matrix.driver import check_matrix

HOME = Path(os.environ["ROPECHECK_ENGINES"])
# A first call imports much of the engine.
PATIENT = {"timeout": 600, "max_tokens": 300, "diagnose": False}
# Each takes another way through the adapters.
SERVED = ("deepseek-v2-lite", "gemma-3-27b", "gpt-oss-20b", "phi-3-mini-128k", "qwen2.5-vl-7b")


def statuses(models, port, environment, **settings):
    python = HOME / environment / "bin" / "python"
    matrix = check_matrix(models, port, python=python, **PATIENT | settings)
    return {cell.model: (cell.status, cell.skipped) for cell in matrix.cells}


def departures(models, port, environment):
    found = statuses(models, port, environment)
    return {model: status for model, (status, _) in found.items() if status != "pass"}


def test_vllm_has_too_short_a_table_for_dynamic_ntk():
    found = departures(["internvl3-2b", *SERVED, "llama-3.1-8b", "glm-5"], "vllm", "vllm")
    assert found == {"internvl3-2b": "fail", "glm-5": "skip"}


def test_vllm_is_checked_at_all_of_yarns_context():
    assert statuses("qwen3-8b-yarn-af", "vllm", "vllm") == {"qwen3-8b-yarn-af": ("pass", 1)}


def test_sglang_ignores_attention_factor_and_switches_longrope_late():
    found = departures(["qwen3-8b-yarn-af", *SERVED, "qwen3-8b-yarn"], "sglang", "sglang")
    assert found == {"qwen3-8b-yarn-af": "fail", "phi-3-mini-128k": "fail"}


@pytest.mark.parametrize("port", ["vllm", "sglang"])
def test_llama_4s_permuted_weights_are_no_fault(port):
    shorter = ["max_position_embeddings=16384"]
    assert statuses("llama-4-scout", port, port, overrides=shorter) == {
        "llama-4-scout": ("pass", 1)
    }


def test_llama_cpp_shows_the_faults_that_the_operator_hides(monkeypatch):
    monkeypatch.setenv("ROPECHECK_CONVERTER", str(HOME / "converter" / "convert_hf_to_gguf.py"))
    hidden = ["kimi-k2", "internvl3-2b", "phi-3-mini-128k"]
    right = ["llama-3.1-8b", "gemma-3-1b", "glm-4.1v-9b", "deepseek-v2-lite"]
    found = departures([*hidden, *right, "gpt-j-6b"], "llama.cpp", "converter")
    assert found == dict.fromkeys(hidden, "fail") | {"gpt-j-6b": "skip"}
    assert check_matrix(hidden, "ggml", **PATIENT).passed
