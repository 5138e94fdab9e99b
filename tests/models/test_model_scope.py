"""What a model leaves open is refused, and what a run leaves out is in its last line."""

import json

import ml_dtypes
import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import save_file

import rope_ports
import ropecheck
from ropecheck import InputError
from ropecheck.models import load_model
from ropecheck.models.diff import diff_models

SIZES = {"hidden_size": 16, "num_attention_heads": 2, "num_hidden_layers": 2, "rope_theta": 1e4}
LLAMA = SIZES | {"model_type": "llama", "max_position_embeddings": 32768}
QWEN = SIZES | {"model_type": "qwen", "seq_length": 64, "use_logn_attn": True}
PARAMS = {"dim": 2048, "n_heads": 32, "n_layers": 2, "multiple_of": 8, "use_scaled_rope": True}
GLM = {"model_type": "chatglm", "kv_channels": 128, "seq_length": 64, "original_rope": False}
YARN = {"rope_type": "yarn", "factor": 4, "original_max_position_embeddings": 64}
OWN_LLAMA = LLAMA | {"auto_map": {"AutoModelForCausalLM": "own.LlamaForCausalLM"}}
OWN_GPTJ = {"model_type": "gptj", "auto_map": {"AutoModelForCausalLM": "own.GPTJForCausalLM"}}


@pytest.fixture
def saved(tmp_path):
    def saved(config):
        (tmp_path / "config.json").write_text(json.dumps(config))
        return str(tmp_path / "config.json")

    return saved


@pytest.mark.parametrize(
    ("config", "advice", "choice"),
    [
        (PARAMS, "--set factor=32", {"overrides": ["factor=32"]}),
        (PARAMS, "--set factor=8", {"overrides": ["factor=8"]}),
        (PARAMS | {"hidden_dim": 64}, "--set factor=32", {"overrides": ["factor=32"]}),
        (GLM, "--pairing half", {"pairing": "half"}),
        (
            OWN_LLAMA | {"rope_scaling": YARN | {"mscale": 0.7}},
            "--set attention_factor=",
            {"overrides": ["attention_factor=1.1"]},
        ),
        (
            OWN_GPTJ | {"rope_theta": 1e4, "rope_scaling": {"type": "linear", "factor": 2}},
            "--set rope_scaling=null",
            {"overrides": ["rope_scaling=null"]},
        ),
    ],
)
def test_a_file_whose_readers_disagree_needs_a_choice(config, advice, choice):
    with pytest.raises(InputError, match=advice):
        load_model(config)
    assert load_model(config, **choice).specs


def test_params_json_needs_no_choice_if_it_states_its_factor_or_is_no_small_llama():
    for change in ({"rope_scaling_factor": 8}, {"dim": 4096}):
        assert load_model(PARAMS | change).specs[0].scaling.factor == 8


SCALED = LLAMA | {"llama_4_scaling": {"beta": 0.1, "original_max_position_embeddings": 64}}


@pytest.mark.parametrize(
    ("config", "settings", "phrases"),
    [
        (LLAMA, {}, []),
        (SCALED, {}, ["without the query scale"]),
        (SCALED, {"query_scale": True}, []),
        (
            QWEN,
            {},
            ["without stepped NTK past 64", "without the query scale", "positions below 64"],
        ),
        (LLAMA | {"vision_config": {"model_type": "unheard_of"}}, {}, ["text part only"]),
        (LLAMA | {"audio_config": {"width": 8}}, {}, ["text part only"]),
        (LLAMA | {"mm_vision_tower": "some/tower"}, {}, ["text part only"]),
        (LLAMA | {"vision_config": None, "vision_token_id": 7}, {}, []),
        (LLAMA | {"rope_scaling": YARN}, {"overrides": ["mscale_in=softmax"]}, ["no magnitude"]),
    ],
)
def test_the_scope_names_what_the_model_has_and_the_run_does_not_check(
    saved, config, settings, phrases
):
    run = ropecheck.check(rope_ports.port, model=saved(config), select="first-8", **settings)
    assert run.scope == (*phrases, "-k first-8")


def test_a_diff_names_a_tower_that_it_does_not_know(saved):
    path = saved(LLAMA | {"vision_config": {"model_type": "unheard_of"}})
    assert "without a vision or audio part that is not known" in diff_models(path, path).scope


def judge(model, positions, computed=np.float32):
    x = np.random.default_rng(0).standard_normal((len(positions), 2, 8)).astype(computed)
    rotated, _ = rope_ports.port(x, x, positions, load_model(model).specs[0])
    return ropecheck.judge_tensors(x.astype("f4"), rotated.astype("f4"), positions, model=model)


def test_a_dump_s_scope_names_a_narrower_type_and_what_the_model_leaves_out(saved):
    positions = np.arange(64)
    assert judge(saved(LLAMA), positions, ml_dtypes.bfloat16).scope[2:] == ("judged as bfloat16",)
    assert judge(saved(LLAMA), positions).scope[2:] == ()
    assert "without stepped NTK past 64" in judge(saved(QWEN), positions).scope
    with pytest.raises(InputError, match="--set use_dynamic_ntk=false"):
        judge(saved(QWEN), positions + 1)


@pytest.mark.parametrize(
    ("settings", "context", "names_release", "status"),
    [
        ({}, 131072, True, "fail"),
        ({}, 32768, False, "fail"),  # only 0.2.0 exports a case in parts
        ({"op": "backward"}, 131072, False, "fail"),  # the first build had no such case
        ({}, 131072, False, "skip"),
    ],
)
def test_a_missing_output_is_out_of_scope_only_if_the_export_may_be_older(
    saved, tmp_path, settings, context, names_release, status
):
    settings = settings | {"model": saved(LLAMA | {"max_position_embeddings": context})}
    (tmp_path / "outputs").mkdir()
    for path in ropecheck.export_cases(
        tmp_path / "inputs", select=["first-8", "last-"], **settings
    ):
        with safe_open(path, "numpy") as file:
            whole = json.loads(file.metadata()["ropecheck"])["id"]
            tensors = {f"out_{name}": file.get_tensor(name) for name in "qk"}
        metadata = {"id": whole if names_release else whole.partition("@")[0]}
        save_file(tensors, tmp_path / "outputs" / path.name, metadata)
    run = ropecheck.check(str(tmp_path / "outputs"), select="odd-heads", **settings)
    assert [case.status for case in run.cases] == [status]
    assert ("without 1 case that is newer than these outputs" in run.scope) == (status == "skip")
