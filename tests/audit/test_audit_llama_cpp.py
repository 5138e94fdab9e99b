"""Tiny models in a real libllama. .ci/extended runs these against a newer release as well."""

import json
from importlib.resources import files
from unittest import mock

import pytest
from converters import fetch_converter
from simulated import findings

from ropecheck.audit.driver import audit_model

pytestmark = [pytest.mark.integration, pytest.mark.filterwarnings("ignore")]

PRESETS = files("ropecheck.models") / "presets"


@pytest.fixture(scope="module")
def audit(tmp_path_factory):
    """Audits a preset's tiny GGUF against the checkpoint that it was converted from."""
    from rope_ports.adapters import converter
    from rope_ports.adapters.tiny_checkpoint import VOCABULARY, write_tiny_checkpoint

    folder = tmp_path_factory.mktemp("tiny")

    def run(name, against_itself=False, **settings):
        checkpoint, gguf = folder / name, folder / f"{name}.gguf"
        if not gguf.exists():
            config = json.loads((PRESETS / f"{name}.json").read_bytes())
            text = config.get("text_config", config)
            text["num_hidden_layers"] = 6
            if name.startswith("gemma-4"):
                text["layer_types"] = text["layer_types"][:6]
                text["expert_intermediate_size"] = None  # the converter needs the key
            write_tiny_checkpoint(config, checkpoint)
            # The converter then reads config.json itself. Through a newer transformers than its
            # requirements name, it loses some of Gemma 4's keys.
            with mock.patch("transformers.AutoConfig.from_pretrained", side_effect=ValueError):
                converter.convert(checkpoint, gguf, VOCABULARY)
        settings["model"] = gguf if against_itself else checkpoint
        return audit_model(gguf, **{"max_tokens": 100} | settings)

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ROPECHECK_CONVERTER", str(fetch_converter(folder)))
        yield run


@pytest.mark.parametrize("flash_attention", ["on", "off"])
@pytest.mark.parametrize("name", ["smollm2-135m", "deepseek-v3", "gemma-4-31b"])
def test_a_right_model_passes_with_its_queries(audit, name, flash_attention):
    run = audit(name, engine_args=f"-fa {flash_attention} -ub 32")
    assert (run.outcome, findings(run)) == ("PASS", {})
    assert "keys only" not in run.scope
    assert {"packed sequences", "prefix reuse"} <= {case.series for case in run.cases}


def test_the_rope_flags_reach_the_engine(audit):
    stray = audit("smollm2-135m", engine_args="--rope-freq-scale 0.5")
    assert list(findings(stray).values()) == [["scaling-factor"]]
    assert "--rope-scaling none" in stray.cases[0].findings[0].fix
    linear = ['rope_scaling={"rope_type": "linear", "factor": 2}']
    assert audit("smollm2-135m", engine_args="--rope-scale 2", overrides=linear).outcome == "PASS"


def test_a_file_as_its_own_model_checks_the_engine_alone(audit):
    run = audit("smollm2-135m", against_itself=True)
    assert run.outcome == "PASS"
    assert "engine only" in run.scope
