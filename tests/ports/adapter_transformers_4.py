"""The transformers adapter on transformers 4.57, which .ci/extended puts first on the path."""

import json
from pathlib import Path

import pytest
import transformers

import ropecheck
from ropecheck.models import preset_names

# transformers 4.57 has none of these architectures.
TOO_NEW = {
    *("deepseek-v3.2", "devstral-2-123b", "gemma-4-31b", "glm-5", "kimi-k2", "minimax-m2.5"),
    *("ministral-3-3b", "qwen3.5-35b"),
}
SETTINGS = {"contract": "rounding", "in_process": True, "diagnose": False}


def test_this_is_the_old_version():
    assert transformers.__version__.startswith("4.57.")


@pytest.mark.parametrize("preset", preset_names())
def test_a_preset_passes_or_is_declined_as_unknown(preset):
    run = ropecheck.check("transformers", model=preset, select="edges", **SETTINGS)
    assert set(run.counts) == {"skip" if preset in TOO_NEW else "pass"}


def test_the_bundled_cases_show_no_fault():
    run = ropecheck.check("transformers", **SETTINGS)
    assert [case.name for case in run.cases if case.status not in ("pass", "skip")] == []
    assert run.counts["pass"] > 60


def test_a_config_with_only_the_keys_of_version_5_is_misread_and_fails():
    config = ropecheck.load_model("qwen3-8b").specs[0].to_config()
    config["rope_parameters"] = {"rope_type": "default", "rope_theta": config.pop("rope_theta")}
    Path("config.json").write_text(json.dumps(config))
    run = ropecheck.check("transformers", model="config.json", select="edges", **SETTINGS)
    assert {case.verdict for case in run.cases} == {"fault"}
