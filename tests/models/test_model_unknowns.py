"""A default is taken only where the code that reads the file is known to take it."""

import re

import pytest
from gguf_bytes import gguf

from ropecheck import InputError
from ropecheck.models import DoesNotRotate, load_model

SIZES = {"hidden_size": 512, "num_attention_heads": 8, "num_hidden_layers": 4}
LLAMA = SIZES | {"model_type": "llama", "rope_theta": 5e5}
MYSTERY = SIZES | {"model_type": "mystery", "rope_theta": 1e5, "rotary_pct": 0.5}
MYSTERY |= {"max_position_embeddings": 999}
MIXED = ["sliding_attention", "full_attention"] * 2


def code(class_name):
    return {"auto_map": {"AutoModelForCausalLM": f"modeling.{class_name}"}}


def rotating(model):
    return [spec is not None for spec in model.layers]


def test_one_message_lists_every_flag_that_an_unknown_architecture_needs():
    config = SIZES | {"model_type": "mystery", "use_rope": True, "layer_types": MIXED}
    with pytest.raises(InputError, match="--pairing half") as caught:
        load_model(config)
    flags = re.findall(r"--set ((?!model_type|no_rope)\w+=\w+)", str(caught.value))
    model = load_model(config, overrides=[x.replace("=N", "=50") for x in flags], pairing="half")
    (spec,) = model.specs
    assert (spec.theta, spec.rotary_dim, spec.max_position, model.warnings) == (50, 64, 50, ())
    assert load_model(config, overrides=["model_type=cohere2"]).specs[0].pairing == "interleaved"


@pytest.mark.parametrize(
    ("key", "flag"),
    [
        ("rope_theta", "--set rope_theta=N"),
        ("rotary_pct", "--set partial_rotary_factor=1"),
        ("max_position_embeddings", "--set max_position_embeddings=N"),
    ],
)
def test_an_unknown_architecture_gets_no_default(key, flag):
    (spec,) = load_model(MYSTERY, pairing="interleaved").specs
    assert (spec.pairing, spec.rotary_dim, spec.theta) == ("interleaved", 32, 1e5)
    with pytest.raises(InputError, match=flag):
        load_model({name: MYSTERY[name] for name in MYSTERY if name != key}, pairing="half")


@pytest.mark.parametrize(
    "keys",
    [
        {"layer_types": MIXED},
        {"sliding_window": 4096},
        {"sliding_window_pattern": 4},
        {"full_attention_interval": 4},
        {"attn_layer_indices": [1, 3]},
        {"nope_layer_interval": 4},
    ],
)
def test_an_unknown_architectures_mixed_layers_are_not_all_taken_to_rotate(keys):
    def layers(*overrides):
        return rotating(load_model(MYSTERY | keys, overrides=overrides, pairing="half"))

    with pytest.raises(InputError, match=f"which layers rotate \\(it has {next(iter(keys))}"):
        layers()
    assert layers("rotating_layers=all") == [True] * 4
    assert layers("no_rope_layers=[1,1,1,0]") == [True, True, True, False]


def test_the_rotating_layers_may_be_named_by_their_type():
    config = MYSTERY | {"layer_types": MIXED}
    model = load_model(config, overrides=["rotating_layers=sliding_attention"], pairing="half")
    assert rotating(model) == [True, False, True, False]
    with pytest.raises(InputError, match="must be all or sliding_attention or full_attention"):
        load_model(config, overrides=["rotating_layers=local"], pairing="half")
    with pytest.raises(InputError, match="has no effect"):
        load_model(LLAMA, overrides=["rotating_layers=all"])


def test_an_unknown_ggufs_mixed_layers_are_not_all_taken_to_rotate(tmp_path):
    path = tmp_path / "model.gguf"
    path.write_bytes(gguf({"attention.sliding_window": 128}, family="mystery"))
    with pytest.raises(InputError, match="which layers rotate"):
        load_model(path, pairing="half")
    for override, expected in (("rotating_layers=all", True), ("no_rope_layers=[1,0]", False)):
        assert rotating(load_model(path, pairing="half", overrides=[override])) == [True, expected]


def test_a_config_written_by_hand_rotates_its_whole_head():
    config = {"head_dim": 64, "rope_theta": 1e4}
    assert load_model(config, pairing="half").specs[0].rotary_dim == 64
    with pytest.raises(InputError, match="how much of a head rotates"):
        load_model(config | {"n_experts": 4}, pairing="half")


@pytest.mark.parametrize(
    ("config", "words", "override"),
    [
        (LLAMA | code("WarpForCausalLM"), "--set auto_map=null", "auto_map=null"),
        (LLAMA | code("WarpForCausalLM"), "own code", "model_type=mistral"),
        (
            SIZES | {"model_type": "llama"} | code("LlamaForCausalLM"),
            "--set rope_theta=N",
            "rope_theta=5e5",
        ),
        (
            LLAMA | {"rotary_pct": 0.5} | code("LlamaForCausalLM"),
            "--set rotary_pct=0.5 or --set rotary_pct=null",
            "rotary_pct=null",
        ),
        (LLAMA | {"rope_theta": None}, "rope_theta is null", "rope_theta=5e5"),
        (
            {"model_type": "llama", "rope_parameters": {"rope_theta": None}},
            "rope_theta is null",
            "rope_theta=5e5",
        ),
        (
            {"model_type": "gemma3_text", "rope_local_base_freq": None},
            "--set rope_local_base_freq=N",
            "rope_local_base_freq=5e5",
        ),
        (
            LLAMA | {"model_type": "phi", "partial_rotary_factor": None},
            "partial_rotary_factor is null",
            "partial_rotary_factor=0.5",
        ),
        (
            MYSTERY | {"model_type": "xverse", "rope_theta": None},
            "--set rope_theta",
            "rope_theta=5e5",
        ),
        (LLAMA | {"hidden_size": None}, "hidden_size is null", "hidden_size=512"),
        (LLAMA | {"theta": 1e7}, "theta: not understood", "theta=null"),
    ],
)
def test_a_doubt_is_refused_with_the_override_that_settles_it(config, words, override):
    with pytest.raises(InputError, match=words):
        load_model(config)
    assert load_model(config, overrides=[override]).specs[0].theta == 5e5


def test_a_copy_of_a_known_models_code_is_read_and_mentioned():
    (warning,) = load_model(LLAMA | code("LlamaForCausalLM")).warnings
    assert "auto_map" in warning
    assert load_model(LLAMA | {"auto_map": {"AutoTokenizer": ["a.Fast", None]}}).warnings == ()


def test_a_null_theta_beside_a_stated_one_is_passed_over():
    config = LLAMA | {"rope_theta": None, "rope_parameters": {"rope_theta": 7}}
    assert load_model(config).specs[0].theta == 7


def test_other_code_under_the_name_of_a_model_that_does_not_rotate_may_rotate():
    with pytest.raises(DoesNotRotate):
        load_model({"model_type": "mpt"} | code("MPTForCausalLM"))
    with pytest.raises(InputError, match="not known to rotate") as caught:
        load_model({"model_type": "bert"} | code("FlashBertModel"))
    assert not isinstance(caught.value, DoesNotRotate)
