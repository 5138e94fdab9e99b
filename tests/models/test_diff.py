"""`ropecheck diff` on configs."""

import json
import math

import pytest
from click.testing import CliRunner

from ropecheck.cli import commands
from ropecheck.models import load_model
from ropecheck.models.diff import Side, diff_models

ORIGINAL = "original_max_position_embeddings"
LLAMA = {"model_type": "llama", "head_dim": 8, "max_position_embeddings": 1001, "rope_theta": 1e4}
YARN = {"rope_type": "yarn", "factor": 4, ORIGINAL: 200}
LONGROPE = {"rope_type": "longrope", "short_factor": [1] * 4, "long_factor": [2] * 4, ORIGINAL: 101}


def fields(found):
    return [each.field for layer in found.layers for each in layer.differences]


def test_a_theta_is_named_by_its_key_and_measured_in_radians():
    (layer,) = diff_models(LLAMA, {"text_config": LLAMA | {"rope_theta": 16e4}}).layers
    (difference,) = layer.differences
    assert difference.first == Side("10000", "rope_theta")
    assert difference.second == Side("160000", "text_config.rope_theta")
    # Pair 1 turns by 1/10 and by 1/20 a position.
    assert (layer.drift.pair, layer.drift.position, layer.drift.pairs_differing) == (1, 1000, 3)
    assert layer.drift.radians == pytest.approx(50)


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ({}, {"rope_scaling": {"type": "linear", "factor": 2}}, ["scaling"]),
        ({}, {"rope_scaling": {"type": "dynamic", "factor": 2}}, ["scaling"]),
        ({}, {"rope_scaling": YARN}, ["scaling", "m"]),
        ({"rope_scaling": YARN}, {"rope_scaling": YARN | {"truncate": False}}, ["truncate"]),
        ({"rope_scaling": YARN}, {"rope_scaling": YARN | {"attention_factor": 1}}, ["m"]),
        ({"rope_scaling": YARN}, {"rope_scaling": YARN | {ORIGINAL: 20}}, ["original length"]),
        (
            {"rope_scaling": YARN},
            {"rope_scaling": YARN | {"llama_4_scaling_beta": 0.1}},
            ["query scale"],
        ),
        ({}, {"model_type": "helium"}, ["pairing"]),
        ({}, {"model_type": "nanochat"}, ["direction"]),
        ({}, {"model_type": "phi"}, ["rotary_dim"]),
        ({}, {"model_type": "qwen2_vl_text", "mrope_section": [2, 1, 1]}, ["axes"]),
        ({}, {"model_type": "smollm3"}, ["rotates"]),
        ({}, {"model_type": "jamba"}, ["rotates"]),
        ({}, {"model_type": "qwen", "rotary_emb_base": 1e4, "seq_length": 500}, ["scaling"]),
    ],
)
def test_each_kind_of_difference_is_named_both_ways(first, second, expected):
    for a, b in ((first, second), (second, first)):
        found = diff_models(LLAMA | a, LLAMA | b)
        assert (found.same, fields(found)) == (False, expected)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({}, {"model_type": "mistral", "max_position_embeddings": 5000, "num_hidden_layers": 2}),
        ({}, {"rope_scaling": {"type": "linear", "factor": 1}}),
        ({}, {"rope_theta": 10000.001}),
        (
            {"rope_scaling": YARN},
            {"rope_scaling": YARN | {"attention_factor": 1 + math.log(4) / 10}},
        ),
        ({"model_type": "jamba"}, {"model_type": "nemotron_h"}),
    ],
)
def test_other_words_for_one_rotation_are_no_difference(first, second):
    assert diff_models(LLAMA | first, LLAMA | second).same


def test_longropes_short_table_is_compared_where_it_applies():
    other = LONGROPE | {"short_factor": [1, 2, 1, 1]}
    (layer,) = diff_models(
        LLAMA | {"rope_scaling": LONGROPE}, LLAMA | {"rope_scaling": other}
    ).layers
    assert layer.differences[0].second.value == "2 for pair 1"
    assert (layer.drift.position, layer.drift.radians) == (100, pytest.approx(5))


def test_only_the_layers_that_differ_are_listed():
    found = diff_models("gemma-3-27b", "gemma-3-27b", overrides=["rope_scaling=null"])
    (layer,) = found.layers
    assert (layer.layer_type, layer.indices) == ("full_attention", tuple(range(5, 62, 6)))


def test_an_indexer_is_compared_and_a_part_that_one_lacks_is_noted():
    found = diff_models(
        "deepseek-v3.2", "deepseek-v3.2", overrides=["indexer_rope_interleave=true"]
    )
    assert ([layer.part for layer in found.layers], fields(found)) == (["indexer"], ["pairing"])
    found = diff_models("deepseek-v3.2", "deepseek-v3")
    assert (found.same, found.notes) == (True, ("only A has the part indexer",))


def test_a_grids_bands_are_named_by_their_axes():
    flux = {"_class_name": "FluxTransformer2DModel"}
    (layer,) = diff_models(flux, flux | {"axes_dims_rope": [32, 48, 48]}).layers
    assert [(each.first.value, each.second.value) for each in layer.differences] == [
        ("8 image, 28 height, 28 width pairs", "16 image, 24 height, 24 width pairs"),
        ("0.125 for pair 1", "0.0625 for pair 1"),
    ]


def test_metas_own_format_pairs_otherwise_by_design():
    params = {"dim": 4096, "n_heads": 32, "n_layers": 32, "multiple_of": 1024, "rope_theta": 5e5}
    assert diff_models(params | {"use_scaled_rope": True}, "llama-3.1-8b").same
    assert fields(diff_models(params, "llama-3.1-8b")) == ["scaling"]


def test_the_command_exits_0_1_or_2(tmp_path):
    def run(*arguments):
        return CliRunner().invoke(commands, ["diff", *arguments], catch_exceptions=False)

    config = load_model("qwen3-8b").specs[0].to_config()
    (tmp_path / "config.json").write_text(json.dumps(config | {"rope_theta": 1e4}))
    assert run("qwen3-8b", "qwen3-8b").exit_code == 0
    result = run("qwen3-8b", str(tmp_path))
    assert (result.exit_code, result.stdout.splitlines()[-1]) == (1, "DIFFERENT  theta")
    assert "B  10000  (rope_theta)" in result.stdout
    result = run("qwen3-8b", str(tmp_path), "--json")
    assert (result.exit_code, json.loads(result.stdout)["same"]) == (1, False)
    assert run("qwen3-8b", str(tmp_path / "missing.json")).exit_code == 2
