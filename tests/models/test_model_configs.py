"""Configs as they are published, read with no framework."""

import math

import pytest

from ropecheck import InputError, RopeSpec
from ropecheck.core.scalings import DynamicNTK, Linear, Llama3, LongRope, Proportional, Yarn
from ropecheck.core.spec import section_axes
from ropecheck.models import load_model, preset_names
from ropecheck.oracle import magnitude

LLAMA = {"model_type": "llama", "hidden_size": 512, "num_attention_heads": 8}
ORIGINAL = "original_max_position_embeddings"
YARN = {"rope_type": "yarn", "factor": 4, ORIGINAL: 2048}


def only(model):
    (spec,) = model.specs
    return spec


@pytest.mark.parametrize(
    ("name", "fields"),
    [
        ("llama-2-7b", {"head_dim": 128, "theta": 1e4, "pairing": "half", "scaling": None}),
        ("llama-3.1-8b", {"scaling": Llama3(8, 8192), "max_position": 131072, "seq_len": None}),
        ("llama-4-scout", {"pairing": "interleaved", "scaling": Llama3(16, 8192, 1, 1)}),
        ("deepseek-v3", {"head_dim": 192, "rotary_offset": 128, "output_pairing": "interleaved"}),
        ("gpt-oss-20b", {"scaling": Yarn(32, 4096, truncate=False), "layer_type": None}),
        ("gemma-3-27b", {"theta": 1e6, "scaling": Linear(8), "max_position": 131072}),
        ("gemma-4-31b", {"head_dim": 512, "rotary_dim": 512, "scaling": Proportional(0.25)}),
        ("gpt-j-6b", {"head_dim": 256, "rotary_dim": 64, "pairing": "interleaved"}),
        ("phi-2", {"head_dim": 80, "rotary_dim": 32, "pairing": "half"}),
        ("phi-3-mini-128k", {"seq_len": 4096, "max_position": 131072}),
        ("internvl3-2b", {"scaling": DynamicNTK(2, 32768), "max_position": 65536}),
        ("qwen2.5-vl-7b", {"axes": (0,) * 16 + (1,) * 24 + (2,) * 24}),
        ("qwen3-vl-30b", {"axes": (0, 1, 2) * 20 + (0,) * 4}),
    ],
)
def test_a_preset_gives_its_models_figures(name, fields):
    spec = load_model(name).specs[-1]
    assert {field: getattr(spec, field) for field in fields} == fields


@pytest.mark.parametrize("name", preset_names())
def test_a_specs_config_reads_back_as_the_same_model(name, load):
    model = load_model(name)
    assert load(model.specs[0].to_config()).layer_types == model.layer_types


@pytest.mark.parametrize(
    "spec",
    [
        RopeSpec(head_dim=80, rotary_dim=6, pairing="interleaved", theta=7e5),
        RopeSpec(head_dim=24, rotary_dim=8, rotary_offset=16, scaling=Linear(3)),
        RopeSpec(head_dim=16, rotary_dim=16, scaling=Yarn(4, 512, formula="scaled-base")),
        RopeSpec(head_dim=16, rotary_dim=16, scaling=Proportional(0.5, 2)),
        RopeSpec(head_dim=4, rotary_dim=4, scaling=LongRope((1, 2), (3, 4), 64, 8), seq_len=64),
        RopeSpec(head_dim=16, rotary_dim=16, axes=section_axes([4, 2, 2], interleaved=True)),
        RopeSpec(head_dim=8, rotary_dim=8, axes=(1, 0, 0, 1)),
    ],
)
def test_the_config_of_a_bare_spec_reads_back(spec, load):
    assert only(load(spec.to_config())).replace(config=None, max_position=None) == spec


@pytest.mark.parametrize(
    "keys",
    [
        {"rope_theta": 5e5, "rope_scaling": YARN},
        {"rope_theta": "5e5", "rope_scaling": {"type": "yarn", "factor": 4.0, ORIGINAL: 2048.0}},
        {"rope_theta": 5e5, "rope_scaling": YARN | {"rope_type": " YaRN"}},
        {"rope_parameters": YARN | {"rope_theta": 5e5}, "rope_scaling": None, "head_dim": None},
        {"rope_theta": 5e5, "rope_scaling": YARN | {"mscale": None}, "rope_parameters": {}},
        {"rope_theta": 5e5, "rope_scaling": YARN, "rope_parameters": YARN},
        {"rope_theta": 5e5, "rope_scaling": YARN | {"finetuned": True}, "rope_interleaved": False},
    ],
)
@pytest.mark.parametrize("wrapper", [None, "text_config", "llm_config"])
def test_old_and_new_layouts_agree(keys, wrapper, load):
    config = {"model_type": "outer", wrapper: LLAMA | keys} if wrapper else LLAMA | keys
    model = load(config)
    spec = only(model)
    assert (spec.head_dim, spec.theta, spec.scaling) == (64, 5e5, Yarn(4, 2048))
    assert spec.max_position == 8192
    assert spec.to_config() == config
    assert model.warnings == ()


@pytest.mark.parametrize(
    ("config", "fields"),
    [
        ({"model_type": "gpt_neox"}, {"head_dim": 96, "rotary_dim": 24}),
        ({"model_type": "gpt_neox", "rotary_pct": 0.5, "rotary_emb_base": 500}, {"theta": 500}),
        ({"model_type": "glm4"}, {"rotary_dim": 64, "pairing": "interleaved"}),
        ({"model_type": "gptj", "rotary_dim": None}, {"rotary_dim": 256}),
        ({"model_type": "qwen3", "hidden_size": 1024}, {"head_dim": 128}),
        ({"model_type": "nanochat"}, {"direction": -1}),
        ({"model_type": "deepseek_v3", "rope_interleave": False}, {"pairing": "half"}),
        ({"model_type": "llava", "text_config": {}}, {"head_dim": 128, "pairing": "half"}),
        ({"architectures": ["CohereForCausalLM"]}, {"pairing": "interleaved", "theta": 5e5}),
    ],
)
def test_missing_keys_take_the_architectures_defaults(config, fields, load):
    spec = only(load(config))
    assert {field: getattr(spec, field) for field in fields} == fields


def test_sources_name_the_key_or_the_default(load):
    model = load({"text_config": {"model_type": "glm4", "rope_theta": 5e6}})
    sources = {
        source.field: (source.value, source.origin) for source in model.layer_types[0].sources
    }
    assert sources["theta"] == ("5000000", "text_config.rope_theta")
    assert sources["head_dim"] == ("128", "default of glm4")


def test_hunyuans_alpha_stretches_theta_at_every_length(load):
    scaling = {"type": "dynamic", "alpha": 1000.0, "factor": 1.0, "beta_fast": 32, "mscale": 1.0}
    spec = only(load({"model_type": "hunyuan_v1_moe", "head_dim": 128, "rope_scaling": scaling}))
    assert (spec.scaling, spec.seq_len) == (None, None)
    assert spec.theta == pytest.approx(1e4 * 1000 ** (128 / 126))


def test_longropes_scale_comes_from_the_ratio_of_the_lengths():
    assert magnitude(only(load_model("phi-3-mini-128k"))) == pytest.approx(math.sqrt(17 / 12))


def test_seq_len_is_set_only_where_the_scaling_reads_it():
    assert only(load_model("internvl3-2b", seq_len=40000)).seq_len == 40000
    assert only(load_model("llama-3.1-8b", seq_len=40000)).seq_len is None


@pytest.mark.parametrize(
    ("config", "rotating"),
    [
        ({"model_type": "cohere2"}, {"sliding_attention": True, "full_attention": False}),
        ({"model_type": "smollm3", "no_rope_layers": [1, 0]}, {"rope": True, "nope": False}),
        ({"model_type": "smollm3", "no_rope_layers": [1, 1]}, {None: True}),
        ({"model_type": "exaone4", "sliding_window": None}, {None: True}),
        ({"model_type": "gemma3_text", "layer_types": ["full_attention"]}, {None: True}),
        (
            {"model_type": "llama4_text", "no_rope_layers": []},
            {"chunked_attention": True, "full_attention": False},
        ),
        (
            {"model_type": "qwen3_next", "layer_types": ["linear_attention", "full_attention"]},
            {"linear_attention": False, "full_attention": True},
        ),
    ],
)
def test_layer_types_and_which_of_them_rotate(config, rotating, load):
    assert {layer.layer_type: bool(layer.spec) for layer in load(config).layer_types} == rotating


def test_layer_type_picks_one_or_says_what_there_is(load):
    assert only(load_model("gemma-3-27b", layer_type="sliding_attention")).theta == 1e4
    listed = {"model_type": "gpt_oss", "layer_types": ["sliding_attention", "full_attention"]}
    assert only(load(listed, layer_type="full_attention")).layer_type is None
    with pytest.raises(InputError, match="its types are sliding_attention, full_attention"):
        load_model("gemma-3-27b", layer_type="local")
    with pytest.raises(InputError, match="full_attention layers do not rotate"):
        load_model("llama-4-scout", layer_type="full_attention")


@pytest.mark.parametrize(
    ("keys", "words", "fields"),
    [
        ({"rope_scaling": YARN | {"attn_factor": 0.5}}, "vLLM", {"scaling": Yarn(4, 2048)}),
        ({"rope_scaling": YARN | {"mscale": 0.7}}, "only one of mscale", {}),
        ({"rope_scaling": {"type": "yarn", "factor": 2}}, "missing", {"scaling": Yarn(2, 2048)}),
        ({"partial_rotary_factor": 0.5}, "--set partial_rotary_factor=0.5", {"rotary_dim": 64}),
        ({"rope_interleaved": True}, "--set rope_interleaved=true", {"pairing": "half"}),
        ({"rope_theta": 50, "rope_parameters": {"rope_theta": 60}}, "=50", {"theta": 60}),
        (
            {"rope_scaling": YARN, "rope_parameters": {"rope_type": "default", "rope_theta": 60}},
            "differ",
            {"theta": 60, "scaling": Yarn(4, 2048)},
        ),
        (
            {"rope_scaling": {"type": "dynamic", "factor": 2, ORIGINAL: 512}},
            "switches at max_position_embeddings",
            {"scaling": DynamicNTK(2, 2048)},
        ),
    ],
)
def test_a_disputed_key_warns_of_the_reading_taken(keys, words, fields, load):
    model = load(LLAMA | keys)
    (warning,) = model.warnings
    assert words in warning
    assert {field: getattr(only(model), field) for field in fields} == fields


def test_a_scaling_beside_the_text_model_is_not_dropped_in_silence(load):
    model = load({"text_config": LLAMA, "rope_scaling": YARN})
    assert model.warnings == ("rope_scaling stands outside text_config, and is ignored",)


@pytest.mark.parametrize(
    ("keys", "key"),
    [
        ({"rope_ratio": 50}, "rope_ratio"),
        ({"use_dynamic_ntk": True}, "use_dynamic_ntk"),
        ({"rope_scaling": YARN | {"warp": 2}}, "rope_scaling.warp"),
        ({"rope_scaling": YARN | {"alpha": 2}}, "rope_scaling.alpha"),
        ({"rope_parameters": {"rope_type": "default", "factor": 2}}, "rope_parameters.factor"),
    ],
)
def test_an_unknown_rope_key_is_refused_with_no_advice_to_drop_it(keys, key, load):
    with pytest.raises(InputError, match=f"{key}: not understood") as caught:
        load(LLAMA | keys)
    assert "null" not in str(caught.value)
    assert key.split(".")[-1] not in only(load(LLAMA | keys, f"{key}=null")).config


@pytest.mark.parametrize(
    ("config", "words"),
    [
        (LLAMA | {"rope_scaling": {"type": "warp"}}, "--set rope_type=NAME"),
        (LLAMA | {"rope_scaling": {"factor": 2}}, "has no rope_type"),
        (LLAMA | {"rope_scaling": {"type": "linear"}}, "linear scaling needs factor"),
        (LLAMA | {"rope_scaling": "yarn"}, 'rope_scaling is "yarn"'),
        (LLAMA | {"rope_scaling": YARN | {"extrapolation_factor": 0}}, "only 1 is supported"),
        (LLAMA | {"rope_scaling": YARN | {"extrapolation_factor": 64}}, "must be from 0 to 1"),
        (LLAMA | {"rope_theta": "big"}, 'rope_theta is "big"'),
        (LLAMA | {"rope_theta": True}, "rope_theta is true"),
        (LLAMA | {"rope_theta": math.nan}, "theta must be above 1"),
        (LLAMA | {"head_dim": 7}, "must be even"),
        ({"model_type": "glm4_moe"}, "where head_dim is 42; pass --set head_dim=N"),
        (LLAMA | {"head_dim": 10**12}, "head_dim must be between"),
        (LLAMA | {"num_attention_heads": 0}, "num_attention_heads must be between"),
        ({"model_type": "qwen2_vl_text", "head_dim": 64}, "covers 64 pairs"),
        ({"model_type": "gemma4_text", "rope_scaling": YARN}, "which layer types it scales"),
        ({"model_type": "falcon", "alibi": True}, "does not rotate"),
        ({"model_type": "olmo_hybrid", "rope_theta": None}, "does not rotate"),
        ({"model_type": "mistral_large4_text"}, "trained weights"),
        ({"model_type": "mystery", "n_embd": 768}, "mystery is not known to rotate"),
        ({"model_type": "llava"}, "text_config"),
        (LLAMA | {"layer_types": list("abcdefghijklmnopq")}, "past the limit"),
        ({"model_type": "qwen3_vl_text", "rotary_dim": 10**12}, "rotary_dim must be between"),
        ([1, 2], "must be a JSON object"),
    ],
)
def test_a_bad_config_gets_one_line_with_the_file_and_the_cause(config, words, load):
    with pytest.raises(InputError) as caught:
        load(config)
    assert "config.json: " in str(caught.value)
    assert words in str(caught.value)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(("version", "kind"), [("4.57.6", None), ("5.27.1", "yarn")])
def test_a_null_scaling_is_read_as_the_release_that_wrote_it_reads_it(version, kind, load):
    config = {"model_type": "gpt_oss", "rope_scaling": None, "transformers_version": version}
    model = load(config)
    assert (only(model).scaling and only(model).scaling.kind, only(model).theta) == (kind, 15e4)
    assert "transformers 4" in model.warnings[0]
    assert only(load(config, "rope_scaling=null")).scaling is None


def test_transformers_4s_name_for_an_architecture(load):
    assert (
        only(load({"model_type": "Glm4vMoe_text", "hidden_size": 4096, "head_dim": 128})).rotary_dim
        == 64
    )
