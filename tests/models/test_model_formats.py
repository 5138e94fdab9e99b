"""Configs that are not transformers' own. The figures are those of the code that reads each."""

import json

import numpy as np
import pytest

from ropecheck import InputError
from ropecheck.core.scalings import Llama3, Yarn
from ropecheck.models import DoesNotRotate, load_model
from ropecheck.models.diff import diff_models
from ropecheck.oracle import frequencies, magnitude

ORIGINAL = "original_max_position_embeddings"
SIZES = {"hidden_size": 1536, "num_attention_heads": 12, "num_hidden_layers": 28}
DEEPSEEK = {"dim": 7168, "inter_dim": 18432, "n_layers": 61, "n_heads": 128, "kv_lora_rank": 512}
DEEPSEEK |= {"qk_nope_head_dim": 128, "qk_rope_head_dim": 64}
EXECUTORCH = {"dim": 2048, "hidden_dim": 11008, "n_heads": 16, "n_layers": 8, "use_hf_rope": False}
META = {"dim": 4096, "n_heads": 32, "n_layers": 8, "multiple_of": 256}
MOSHI = {"dim": 4096, "num_heads": 32, "num_layers": 32, "n_q": 16, "context": 3000}
MOSHI |= {"max_period": 1e5, "positional_embedding": "rope", "depformer_pos_emb": "none"}
GTE = {"model_type": "new", "hidden_size": 768, "num_attention_heads": 12, "rope_theta": 20000}
GTE |= {"max_position_embeddings": 8192, "rope_scaling": {"type": "ntk", "factor": 8.0}}
LLAMA3 = {"rope_type": "llama3", "factor": 8, "low_freq_factor": 1, "high_freq_factor": 4}
LLAMA3 |= {ORIGINAL: 8192}


def mlc(model_type, window=8192, **keys):
    inner = SIZES | {"context_window_size": window} | keys
    return {"model_type": model_type, "quantization": "q4f16_1", "model_config": inner}


@pytest.mark.parametrize(
    ("config", "fields"),
    [
        (mlc("qwen2", rope_theta=5e6), {"theta": 5e6, "head_dim": 128, "max_position": 8192}),
        (
            mlc("llama", position_embedding_base=5e5, rope_scaling=LLAMA3),
            {"theta": 5e5, "scaling": Llama3(8, 8192), "pairing": "half"},
        ),
        (
            mlc("mistral", -1, position_embedding_base=1e6, sliding_window_size=4096),
            {"theta": 1e6, "max_position": 4096},
        ),
        (
            mlc("gpt_neox", position_embedding_base=500, rotary_pct=0.5),
            {"theta": 500, "rotary_dim": 64},
        ),
        (
            mlc("gemma3_text", text_config={"position_embedding_base": 2e6, "rope_scaling": 0}),
            {"theta": 2e6, "scaling": None, "max_position": 8192},
        ),
        (
            DEEPSEEK,
            {"scaling": Yarn(40, 4096, mscale=1, mscale_all_dim=1), "rotary_offset": 128},
        ),
        (DEEPSEEK | {"max_seq_len": 4096}, {"scaling": None, "pairing": "interleaved"}),
        (
            DEEPSEEK | {"rope_factor": 16, "mscale": 0.707, "rope_theta": 5e4},
            {"scaling": Yarn(16, 4096, mscale=0.707, mscale_all_dim=0.707), "theta": 5e4},
        ),
        (EXECUTORCH, {"theta": 1e4, "pairing": "interleaved", "head_dim": 128}),
        (EXECUTORCH | {"rope_freq_base": 5e5, "max_context_len": 99}, {"theta": 5e5}),
        (EXECUTORCH | {"rope_freq_base": 5e5, "rope_theta": 7}, {"theta": 7}),
        (
            EXECUTORCH | {"use_scaled_rope": True, "rope_scale_factor": 32},
            {"scaling": Llama3(32, 8192)},
        ),
        (
            EXECUTORCH | {"use_hf_rope": True, "use_scaled_rope": True},
            {"pairing": "half", "scaling": None},
        ),
        (EXECUTORCH | {"use_hf_rope": True, "partial_rotary_factor": 0.75}, {"rotary_dim": 96}),
        (EXECUTORCH | {"partial_rotary_factor": 0.75}, {"rotary_dim": 128}),
        (META, {"theta": 1e4, "max_position": 4096}),
        (META | {"rope_theta": 5e5}, {"max_position": 8192}),
        (MOSHI, {"theta": 1e5, "pairing": "interleaved", "head_dim": 128, "max_position": 3000}),
        (MOSHI | {"positional_embedding": "rope_concat"}, {"pairing": "half"}),
    ],
)
def test_each_format_is_read_as_its_own_code_reads_it(config, fields):
    spec = load_model(config).specs[-1]
    assert {field: getattr(spec, field) for field in fields} == fields


def test_deepseeks_own_config_rotates_as_its_transformers_config_does():
    assert diff_models(DEEPSEEK, "deepseek-v3").outcome == "PASS"
    sparse = DEEPSEEK | {"index_n_heads": 64, "index_head_dim": 128}
    assert (load_model(DEEPSEEK).parts, load_model(sparse).parts) == (
        ("text",),
        ("text", "indexer"),
    )
    assert diff_models(sparse, "deepseek-v3.2", part="indexer").outcome == "PASS"


def test_executorchs_layers_that_do_not_rotate():
    layers = load_model(EXECUTORCH | {"no_rope_layer_interval": 4}).layers
    assert [index for index, spec in enumerate(layers) if spec is None] == [3, 7]


def test_gtes_ntk_stretches_theta_and_slows_every_pair():
    (spec,) = load_model(GTE).specs
    expected = 160_000.0 ** -(np.arange(32) / 32) / 8 ** (2 / 64)
    np.testing.assert_allclose(frequencies(spec), expected, rtol=1e-12)
    assert (spec.max_position, magnitude(spec), spec.pairing) == (8192, 1, "half")


def test_mlcs_window_does_not_change_longropes_magnitude():
    scaling = {"type": "longrope", "short_factor": [1] * 64, "long_factor": [2] * 64}
    keys = {"max_position_embeddings": 131072, "rope_scaling": scaling, ORIGINAL: 4096}
    (spec,) = load_model(mlc("phi3", 4096, position_embedding_base=1e4, **keys)).specs
    assert magnitude(spec) == pytest.approx((17 / 12) ** 0.5)


def test_overrides_reach_each_formats_theta():
    for config in (mlc("llama", position_embedding_base=5), MOSHI, DEEPSEEK, EXECUTORCH):
        assert load_model(config, overrides=["rope_theta=77"]).specs[0].theta == 77


@pytest.mark.parametrize(
    ("config", "words"),
    [
        (mlc("qwen2"), "--set rope_theta=N"),
        (GTE | {"rope_scaling": GTE["rope_scaling"] | {"mixed_b": 0.5}}, "mixed_b: not understood"),
        (
            GTE | {"rope_scaling": {"type": "linear", "factor": 2}},
            'only a rope_scaling of type "ntk"',
        ),
        (MOSHI | {"positional_embedding": "warp"}, "positional_embedding is"),
        ({"model_type": "qwen2", "base": SIZES | {"rope_theta": 5e6}}, "sizes are under base"),
    ],
)
def test_what_a_format_leaves_in_doubt_is_refused(config, words):
    with pytest.raises(InputError, match=words):
        load_model(config)


def test_moshi_with_sinusoidal_positions_does_not_rotate():
    with pytest.raises(DoesNotRotate):
        load_model(MOSHI | {"positional_embedding": "sin"})


def respelled(value, spell):
    if isinstance(value, dict):
        return {name: respelled(inner, spell) for name, inner in value.items()}
    return spell(value) if isinstance(value, int) else value


@pytest.mark.parametrize("spell", [json.dumps, lambda x: x if isinstance(x, bool) else float(x)])
@pytest.mark.parametrize(
    "config",
    [
        mlc("qwen2", rope_theta=5000000),
        DEEPSEEK,
        EXECUTORCH,
        GTE,
        MOSHI,
        {"model_type": "falcon", "multi_query": False, "num_kv_heads": 71},
        {"dim": 64, "n_heads": 2, "n_layers": 1, "hidden_dim": 8}
        | {"yarn": {"factor": 4, ORIGINAL: 99, "apply_scale": False}},
    ],
)
def test_numbers_as_text_or_with_a_point_read_the_same(config, spell):
    def reading(model):
        return [spec.replace(config=None) for spec in model.specs], model.kv_heads

    assert reading(load_model(respelled(config, spell))) == reading(load_model(config))
