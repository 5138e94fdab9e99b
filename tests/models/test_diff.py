"""`ropecheck diff` on configs."""

import json
import math

import pytest
from click.testing import CliRunner

from ropecheck.cli import commands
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


def test_an_indexer_is_compared_and_a_part_that_one_lacks_narrows_the_scope():
    found = diff_models(
        "deepseek-v3.2", "deepseek-v3.2", overrides=["indexer_rope_interleave=true"]
    )
    assert ([layer.part for layer in found.layers], fields(found)) == (["indexer"], ["pairing"])
    found = diff_models("deepseek-v3.2", "deepseek-v3")
    assert found.outcome == "PASS"
    assert "without the indexer part, which only A has" in found.scope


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


GEMMA4 = {"model_type": "gemma4", "text_config": {}, "vision_config": {}}


def test_a_part_that_cannot_be_read_is_incomplete_unless_it_is_out_of_scope():
    found = diff_models(GEMMA4, GEMMA4)
    assert (found.outcome, found.same) == ("INCOMPLETE", False)
    assert found.unchecked[0].startswith("the vision part of A: ")
    assert diff_models(GEMMA4, GEMMA4, part="text").outcome == "PASS"
    assert diff_models(GEMMA4, {"model_type": "gemma4_text"}).outcome == "PASS"


def test_other_parts_are_compared_even_if_the_text_does_not_rotate():
    model = {"model_type": "glm5_next", "text_config": {}, "vision_config": {}}
    assert diff_models(model, model).outcome == "PASS"
    found = diff_models(model, model | {"vision_config": {"rope_theta": 5}})
    assert (found.outcome, found.layers[0].part) == ("FAIL", "vision")


@pytest.mark.parametrize(
    ("second", "flags", "status", "last_line"),
    [
        (GEMMA4, ["--part", "text"], 0, "PASS  the rotations agree (the text part only; configs"),
        (GEMMA4 | {"text_config": {"head_dim": 64}}, [], 1, "FAIL  the models differ in head_dim"),
        (GEMMA4, [], 2, "INCOMPLETE  no difference was found, but not everything"),
        (
            GEMMA4,
            ["--no-complete"],
            0,
            "PASS  the rotations agree (configs only, no weights; 1 not",
        ),
    ],
)
def test_the_last_line_the_json_and_the_status_agree(second, flags, status, last_line, tmp_path):
    paths = [tmp_path / "a.json", tmp_path / "b.json"]
    for path, config in zip(paths, (GEMMA4, second), strict=True):
        path.write_text(json.dumps(config))
    result = run(*map(str, paths), *flags)
    assert result.exit_code == status
    assert result.stdout.splitlines()[-1].startswith(last_line)
    result = run(*map(str, paths), *flags, "--json")
    assert (result.exit_code, json.loads(result.stdout)["outcome"]) == (
        status,
        last_line.split()[0],
    )


def test_a_model_that_cannot_be_read_is_an_error(tmp_path):
    result = run("qwen3-8b", str(tmp_path / "missing.json"))
    assert (result.exit_code, result.stdout.split()[0]) == (2, "ERROR")


def run(*arguments):
    return CliRunner().invoke(commands, ["diff", *arguments], catch_exceptions=False)
