"""Models that come with their own code, and params.json. The figures are those of that code."""

import pytest

from ropecheck import InputError
from ropecheck.core.scalings import DynamicNTK, Linear, Llama3, Yarn
from ropecheck.core.spec import QueryScale
from ropecheck.models import DoesNotRotate, load_model
from ropecheck.oracle import magnitude

SIZES = {"hidden_size": 4096, "num_attention_heads": 32, "max_position_embeddings": 8192}
GLM = {"model_type": "chatglm", "kv_channels": 128, "seq_length": 32768, "original_rope": True}
QWEN = SIZES | {"model_type": "qwen", "seq_length": 2048, "use_dynamic_ntk": True}
NAS = SIZES | {"model_type": "nemotron-nas", "rope_theta": 5e5}
SMALL = SIZES | {"model_type": "phi3small", "rope_embedding_base": 1e6, "rope_position_scale": 1}
META = {"dim": 4096, "n_heads": 32, "n_layers": 8, "multiple_of": 256, "rope_theta": 5e5}
MISTRAL = {"dim": 5120, "n_heads": 32, "n_layers": 8, "head_dim": 128, "hidden_dim": 14336}
ORIGINAL = "original_max_position_embeddings"
SU = {"type": "su", "short_factor": [1] * 64, "long_factor": [2] * 64, ORIGINAL: 1024}
YARN = {"factor": 16, ORIGINAL: 16384, "beta": 32, "alpha": 1, "apply_scale": False}


@pytest.mark.parametrize(
    ("config", "fields"),
    [
        (GLM, {"rotary_dim": 64, "pairing": "interleaved", "theta": 1e4, "max_position": 32768}),
        (GLM | {"rope_ratio": 500}, {"theta": 5e6, "scaling": None}),
        (GLM | {"rope_ratio": 500, "rope_theta": 1e4}, {"theta": 5e6}),
        (
            GLM | {"rope_ratio": 16, "_name_or_path": "THUDM/chatglm2-6b-32k"},
            {"theta": 1e4, "scaling": Linear(16), "max_position": 32768},
        ),
        (QWEN | {"rotary_emb_base": 1e6, "rotary_pct": 0.5}, {"theta": 1e6, "rotary_dim": 64}),
        (QWEN, {"pairing": "half", "max_position": 2048}),
        (QWEN | {"use_dynamic_ntk": False}, {"max_position": 8192}),
        (SIZES | {"model_type": "baichuan"}, {"pairing": "half", "rotary_dim": 128, "theta": 1e4}),
        (
            SIZES | {"model_type": "internlm", "rotary": {"base": 5e4, "type": "dynamic"}},
            {"theta": 5e4, "scaling": None},
        ),
        (
            SIZES | {"model_type": "internlm2", "rope_scaling": {"type": "dynamic", "factor": 2}},
            {"pairing": "half", "scaling": DynamicNTK(2, 8192)},
        ),
        (
            {"model_type": "phi-msft", "n_embd": 2560, "n_head": 32, "flash_rotary": False}
            | {"n_positions": 2048},
            {"head_dim": 80, "rotary_dim": 32, "pairing": "half"},
        ),
        (SMALL, {"theta": 1e6, "pairing": "half", "scaling": None}),
        (SMALL | {"rope_position_scale": 0.25}, {"scaling": Linear(4), "max_position": 8192}),
        (NAS, {"pairing": "half"}),
        (NAS | {"position_embedding_type": "rope_llama4"}, {"pairing": "interleaved"}),
        (NAS | {"position_embedding_type": "mistral_yarn"}, {"pairing": "interleaved"}),
        (SIZES | {"model_type": "phi4mm", "partial_rotary_factor": 0.75}, {"rotary_dim": 96}),
        (
            SIZES | {"model_type": "deepseek_v2", "use_mla": False, "qk_rope_head_dim": 0},
            {"head_dim": 128, "rotary_offset": 0, "pairing": "half"},
        ),
        (
            {"model_type": "deepseek_v41_text", "hidden_size": 5120, "compress_rope_theta": 2e5},
            {"head_dim": 512, "rotary_offset": 448, "pairing": "interleaved", "theta": 2e5},
        ),
        (
            {"model_type": "qwen2_audio", "text_config": {"use_mrope": False, "rope_theta": 1e4}},
            {"head_dim": 128, "pairing": "half", "axes": None},
        ),
        ({"model_type": "llava_llama", "llm_cfg": SIZES | {"model_type": "llama"}}, {"theta": 1e4}),
        (META, {"head_dim": 128, "pairing": "interleaved", "scaling": None}),
        (META | {"use_scaled_rope": True}, {"scaling": Llama3(8, 8192), "max_position": 131072}),
        (
            META | {"use_scaled_rope": True, "nope_layer_interval": 4},
            {"scaling": Llama3(16, 8192, 1, 1)},
        ),
        (MISTRAL, {"head_dim": 128, "pairing": "interleaved", "theta": 1e6}),
        (MISTRAL | {"yarn": YARN}, {"scaling": Yarn(16, 16384, attention_factor=1)}),
    ],
)
def test_a_models_own_keys_are_read_with_no_flag(config, fields):
    spec = load_model(config).specs[-1]
    assert {field: getattr(spec, field) for field in fields} == fields
    assert spec.to_config() == config


def test_phi_3_small_has_a_magnitude_in_long_calls_alone():
    def magnitudes(scaling):
        models = (load_model(SMALL | {"rope_scaling": scaling}, seq_len=n) for n in (1024, 1025))
        return [magnitude(model.specs[0]) for model in models]

    assert magnitudes(SU) == pytest.approx([1, 1.3**0.5])
    assert magnitudes(SU | {"short_mscale": 1.1, "long_mscale": 1.2}) == [1.1, 1.2]


def test_a_restated_value_names_the_key_that_it_came_from():
    sources = load_model(GLM | {"rope_ratio": 500}).layer_types[0].sources
    assert {source.field: source.origin for source in sources}["theta"] == "rope_ratio × 10000"


def test_overrides_take_a_models_own_keys_and_transformers():
    config = GLM | {"rope_ratio": 500}
    assert load_model(config, overrides=["rope_ratio=50"]).specs[0].theta == 5e5
    assert load_model(config, overrides=["rope_theta=77"]).specs[0].theta == 77
    small = META | {"dim": 2048, "use_scaled_rope": True}
    assert load_model(small, overrides=["factor=32"]).specs[0].scaling == Llama3(32, 8192)


def test_params_json_is_found_in_a_directory_and_gives_layers_and_query_scale(tmp_path):
    text = '{"dim": 64, "n_heads": 2, "n_layers": 4, "multiple_of": 8, "rope_theta": 5e5, '
    text += '"nope_layer_interval": 2, "attn_temperature_tuning": true}'
    (tmp_path / "params.json").write_text(text)
    model = load_model(tmp_path)
    assert [bool(spec) for spec in model.layers] == [True, False, True, False]
    assert model.query_scale == QueryScale(0.1, 8192, 1)
    scaled = MISTRAL | {"llama_4_scaling": {"beta": 0.1, ORIGINAL: 16384}}
    assert load_model(scaled).query_scale == QueryScale(0.1, 16384)


@pytest.mark.parametrize(
    "config",
    [
        {"model_type": "gpt2"},
        {"model_type": "bert", "position_embedding_type": "absolute"},
        {"model_type": "nemotron_h", "rope_theta": 1e4, "partial_rotary_factor": 1},
        {"model_type": "baichuan", "hidden_size": 5120, "num_attention_heads": 40},
        {"model_type": "falcon", "alibi": True},
        NAS | {"position_embedding_type": "none"},
    ],
)
def test_a_model_known_not_to_rotate_says_so(config):
    with pytest.raises(DoesNotRotate, match="does not rotate"):
        load_model(config)


@pytest.mark.parametrize(
    ("config", "words"),
    [
        (SIZES | {"model_type": "xlm-roberta", "position_embedding_type": "rotary"}, "--pairing"),
        (SIZES | {"model_type": "mpt", "attn_config": {"rope": True}}, "--pairing"),
        (GLM | {"rope_ratio": 16}, "divides the positions in ChatGLM2"),
        (GLM | {"position_encoding_2d": True}, "the first ChatGLM"),
        (NAS | {"model_type": "molmo", "rope_impl": "interleave"}, "rope_impl: not understood"),
        (SIZES | {"model_type": "internlm", "rotary": {"type": "warp"}}, "rotary is"),
        ({"model_type": "qwen2", "use_mrope": True}, "use_mrope: not understood"),
        (NAS | {"position_embedding_type": "warp"}, "position_embedding_type is"),
        (SMALL | {"rope_position_scale": 0}, "rope_position_scale must be"),
        (SMALL | {"rope_scaling": SU | {"warp": 1}}, "rope_scaling.warp: not understood"),
        (MISTRAL | {"sliding_window": 4096}, "states no theta"),
        (MISTRAL | {"yarn": YARN | {"warp": 1}}, "yarn.warp"),
    ],
)
def test_what_is_in_doubt_is_refused(config, words):
    with pytest.raises(InputError, match=words) as caught:
        load_model(config)
    assert not isinstance(caught.value, DoesNotRotate)
