"""`--set`: keys of the config, and conventions."""

import math

import pytest

from ropecheck import InputError
from ropecheck.core.scalings import Linear, Proportional, Yarn
from ropecheck.models import load_model, preset_names
from ropecheck.oracle import magnitude

ORIGINAL = "original_max_position_embeddings"
YARN = {"rope_type": "yarn", "factor": 4, ORIGINAL: 2048}


def last(name, *overrides, **options):
    return load_model(name, overrides=overrides, **options).specs[-1]


@pytest.mark.parametrize("name", preset_names())
def test_rope_theta_changes_theta_alone_in_every_preset(name):
    changed = last(name, "rope_theta=1234.5")
    assert "1234.5" in changed.config
    assert changed.replace(config=None) == last(name).replace(theta=1234.5, config=None)


@pytest.mark.parametrize(
    "config",
    [
        {"model_type": "llama"},
        {"model_type": "llama", "rope_theta": 7, "rope_parameters": {"rope_theta": 9}},
        {"model_type": "gpt_neox"},
        {"model_type": "gpt_neox", "rotary_emb_base": 9, "rope_theta": 9},
        {"model_type": "apertus"},
        {"model_type": "modernbert"},
        {"model_type": "gemma4_text"},
        {"model_type": "olmo3"},
        {"model_type": "dbrx", "attn_config": {"rope_theta": 5e5}},
        {"model_type": "granite_swa", "layer_rope_theta": [0, 100, 100]},
        {"model_type": "step3p5", "layer_types": ["full_attention"], "rope_theta": [9]},
    ],
)
def test_rope_theta_works_on_every_layout_and_lands_in_the_config(config, load):
    model = load(config, "rope_theta=1234")
    assert {spec.theta for spec in model.specs} == {1234}
    assert {spec.theta for spec in load(model.specs[0].to_config()).specs} == {1234}


def test_gemma_3s_rope_theta_is_the_full_layers_unless_a_type_is_picked():
    model = load_model("gemma-3-27b", overrides=["rope_theta=50"])
    assert [spec.theta for spec in model.specs] == [1e4, 50]
    assert last("gemma-3-27b", "rope_theta=50", layer_type="sliding_attention").theta == 50


@pytest.mark.parametrize(
    ("name", "overrides", "scaling"),
    [
        ("gemma-3-27b", ["factor=2"], Linear(2)),
        ("gemma-3-27b", ["rope_scaling.factor=2"], Linear(2)),
        ("gemma-3-27b", ["text_config.rope_scaling.factor=2"], Linear(2)),
        ("gemma-4-31b", ["rope_scaling.full_attention.factor=2"], Proportional(0.25, 2)),
        ("gemma-4-31b", ["factor=2"], Proportional(0.25, 2)),
        ("qwen3-8b", ["factor=4", "rope_type=yarn", f"{ORIGINAL}=2048"], Yarn(4, 2048)),
        ("qwen3-8b", ['rope_scaling={"type": "linear", "factor": 2}'], Linear(2)),
        ("gpt-j-6b", ["rope_type=linear", "factor=2"], Linear(2)),
        ("deepseek-v3", ["rope_type=linear"], Linear(40)),
        ("llama-3.1-8b", ["rope_scaling=null"], None),
        ("gpt-oss-20b", ["rope_scaling=null"], None),
        ("gpt-oss-20b", ["truncate=True"], Yarn(32, 4096)),
        ("gpt-oss-20b", ["truncate=null"], Yarn(32, 4096)),
    ],
)
def test_a_scaling_key_is_found_or_made(name, overrides, scaling):
    assert last(name, *overrides).scaling == scaling


def test_a_new_scaling_keeps_the_theta_in_rope_parameters(load):
    config = {"model_type": "llama", "rope_parameters": YARN | {"rope_theta": 77}}
    (spec,) = load(config, 'rope_scaling={"rope_type": "linear", "factor": 2}').specs
    assert spec.to_config()["rope_parameters"] == {
        "rope_theta": 77,
        "rope_type": "linear",
        "factor": 2,
    }


def test_sizes_are_set_under_the_architectures_own_names():
    assert last("gpt-j-6b", "max_position_embeddings=99").to_config()["n_positions"] == 99
    assert last("llama-2-7b", "head_dim=64").rotary_dim == 64
    assert last("llama-2-7b", "partial_rotary_factor=0.25").rotary_dim == 32
    assert last("llama-2-7b", "rotary_dim=16").rotary_dim == 16
    assert last("phi-3-mini-128k", f"{ORIGINAL}=2048").seq_len == 2048
    assert last("deepseek-v3", "qk_rope_head_dim=32").head_dim == 160


def test_the_override_in_a_warning_takes_the_other_reading(load):
    config = {"model_type": "llama", "rope_interleaved": True, "rotary_pct": 0.5}
    assert len(load(config).warnings) == 2
    model = load(config, "rope_interleaved=true", "rotary_pct=0.5")
    assert (model.specs[0].pairing, model.specs[0].rotary_dim) == ("interleaved", 64)
    assert model.warnings == ()


def test_attn_factor_multiplies_m_once_declared(load):
    config = {"model_type": "qwen3", "rope_scaling": YARN | {"attn_factor": 0.5}}
    m = 1 + 0.1 * math.log(4)
    assert magnitude(load(config).specs[0]) == pytest.approx(m)
    assert "ignored, as in transformers 5.27 and vLLM 0.35" in load(config).warnings[0]
    for override, expected in (("attn_factor=0.5", m / 2), ("attn_factor=null", m)):
        model = load(config, override)
        assert magnitude(model.specs[0]) == pytest.approx(expected)
        assert model.warnings == ()


def test_conventions_change_the_spec_and_not_the_config():
    plain = last("gpt-oss-20b")
    spec = last(
        "gpt-oss-20b",
        "pairing=interleaved",
        "output_pairing=half",
        "direction=-1",
        "mscale_in=softmax",
        "formula=scaled-base",
    )
    assert (spec.pairing, spec.output_pairing, spec.direction) == ("interleaved", "half", -1)
    assert (magnitude(spec), spec.scaling.formula) == (1, "scaled-base")
    assert spec.config == plain.config


def test_a_configured_length_is_the_longest_context():
    model = load_model("phi-3-mini-128k", overrides=["length=configured"])
    assert (model.length, model.specs[0].seq_len) == ("configured", 131072)
    assert last("phi-3-mini-128k", "length=configured", seq_len=8192).seq_len == 8192


def test_deepseeks_warning_goes_once_the_output_pairing_is_declared():
    assert "output_pairing=half" in load_model("deepseek-v3").warnings[0]
    assert not load_model("deepseek-v3", overrides=["output_pairing=interleaved"]).warnings


@pytest.mark.parametrize("name", ["llama-2-7b", "llama-3.1-8b", "gpt-j-6b", "gemma-4-31b"])
@pytest.mark.parametrize(
    "override", ["truncate=true", "formula=scaled-base", "mscale_in=softmax", "length=configured"]
)
def test_a_convention_that_suits_only_other_models_warns(name, override):
    model = load_model(name, overrides=[override])
    assert ["changes nothing" in warning for warning in model.warnings] == [True]
    assert model.specs == load_model(name).specs


@pytest.mark.parametrize(
    ("override", "words"),
    [
        ("rope_thta=5", "did you mean rope_theta?"),
        ("output_paring=half", "did you mean output_pairing?"),
        ("vocab_size=5", "has no effect"),
        ("beta_fast=8", "has no effect"),
        ("attn_factor=0.9", "has no effect"),
        ("rope_scaling.factr=2", "has no effect"),
        ("rope_thta=null", "no such key"),
        ("rope_theta.x=1", "holds no keys"),
        ("rope_theta", "KEY=VALUE"),
        ("rope_theta=", "KEY=VALUE"),
        ("rope_theta=1,000", 'is "1,000"'),
        ("direction=2", "must be 1 or -1"),
        ("direction=true", "must be 1 or -1"),
        ("pairing=neox", "must be half or interleaved"),
    ],
)
def test_a_bad_or_idle_override_is_an_error(override, words):
    with pytest.raises(InputError) as caught:
        last("llama-3.1-8b", override)
    assert words in str(caught.value)


@pytest.mark.parametrize(
    ("name", "override"),
    [
        ("qwen3-8b", "hidden_size=64"),
        ("deepseek-v3", "head_dim=64"),
        ("llama-2-7b", "mrope_interleaved=true"),
        ("llama-2-7b", f"{ORIGINAL}=64"),
    ],
)
def test_a_real_key_that_this_model_does_not_use_is_an_error(name, override):
    with pytest.raises(InputError, match="has no effect"):
        last(name, override)


def test_two_pairings_must_agree():
    with pytest.raises(InputError, match="contradicts"):
        last("llama-2-7b", "pairing=half", pairing="interleaved")
