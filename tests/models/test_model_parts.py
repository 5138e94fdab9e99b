"""A model's parts, its layers by index, and its query scale."""

import json

import pytest
from click.testing import CliRunner

from ropecheck import InputError
from ropecheck.cli.subcommands.spec import spec as spec_command
from ropecheck.core.scalings import Proportional
from ropecheck.core.spec import QueryScale
from ropecheck.models import load_model


def layout(spec):
    return spec.head_dim, spec.rotary_offset, spec.rotary_dim, spec.pairing


def test_deepseeks_indexer_pairs_halves_while_its_attention_pairs_neighbours():
    text, indexer = load_model("deepseek-v3.2"), load_model("deepseek-v3.2", part="indexer")
    assert (text.part, text.other_parts) == ("text", ("indexer",))
    assert layout(text.specs[0]) == (192, 128, 64, "interleaved")
    assert layout(indexer.specs[0]) == (128, 0, 64, "half")
    assert indexer.specs[0].scaling == text.specs[0].scaling
    assert (text.specs[0].part, indexer.specs[0].part) == (None, "indexer")
    assert (indexer.q_heads, indexer.kv_heads, indexer.warnings) == (64, 1, ())


@pytest.mark.parametrize(
    ("config", "expected", "theta"),
    [
        ({"model_type": "glm_moe_dsa"}, (128, 0, 64, "interleaved"), 1e4),
        (
            {"model_type": "glm_moe_dsa", "indexer_rope_interleave": False},
            (128, 0, 64, "half"),
            1e4,
        ),
        ({"model_type": "deepseek_v4", "index_head_dim": 96}, (96, 32, 64, "interleaved"), 16e4),
    ],
)
def test_other_indexers(config, expected, theta):
    (spec,) = load_model(config, part="indexer").specs
    assert (layout(spec), spec.theta) == (expected, theta)


def test_overrides_and_conventions_reach_the_chosen_part():
    (spec,) = load_model(
        "deepseek-v3.2", part="indexer", pairing="interleaved", overrides=["rope_theta=500"]
    ).specs
    assert (spec.pairing, spec.theta) == ("interleaved", 500)
    (spec,) = load_model(
        "ministral-3-3b", part="vision", overrides=["rope_theta=500", "direction=-1"]
    ).specs
    assert (spec.direction, spec.theta) == (-1, 500)
    with pytest.raises(InputError, match="--set warp has no effect on the vision part"):
        load_model("ministral-3-3b", part="vision", overrides=["warp=2"])


def test_a_missing_part_names_those_there_are():
    with pytest.raises(InputError, match="no part is called vision; it has text, indexer"):
        load_model("deepseek-v3.2", part="vision")


def test_an_audio_encoder_that_rotates_is_a_part():
    audio = {"model_type": "glmasr_encoder", "hidden_size": 1280, "num_attention_heads": 20}
    config = {"model_type": "glmasr", "text_config": {}, "audio_config": audio}
    assert load_model(config).parts == ("text", "audio")
    (spec,) = load_model(config, part="audio").specs
    assert (spec.part, spec.head_dim, spec.rotary_dim) == ("audio", 64, 32)
    assert load_model(config | {"audio_config": {"model_type": "whisper"}}).parts == ("text",)


def test_a_flat_pixtral_config_has_only_its_vision_part():
    model = load_model({"model_type": "pixtral"})
    assert (model.parts, model.specs[0].axis_count) == (("vision",), 2)


def test_spec_lists_every_rotation():
    def run(*arguments):
        return CliRunner().invoke(spec_command, arguments, catch_exceptions=False).stdout

    assert "--part indexer: 64 query and 1 key heads" in run("deepseek-v3.2")
    summary = json.loads(run("deepseek-v3.2", "--json"))
    assert (summary["part"], summary["parts"]) == ("text", ["text", "indexer"])
    assert [other["layers"][0]["pairing"] for other in summary["other_parts"]] == ["half"]
    chosen = json.loads(run("deepseek-v3.2", "--json", "--part", "indexer"))
    assert (chosen["layers"][0]["head_dim"], chosen["other_parts"]) == (128, [])


def test_spec_lists_a_part_that_it_cannot_read(tmp_path):
    audio = {"model_type": "mystery", "rope_theta": 50}
    config = {"text_config": {"model_type": "llama"}, "audio_config": audio}
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert "--part audio: " in CliRunner().invoke(spec_command, [str(tmp_path)]).stdout


def pattern(model):
    """A digit for each layer: which of the specs it has, or "-"."""
    return "".join(str(model.specs.index(spec)) if spec else "-" for spec in model.layers)


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ({"model_type": "llama"}, "000000"),
        ({"model_type": "gemma3_text", "sliding_window_pattern": 3}, "001001"),
        ({"model_type": "exaone4", "sliding_window_pattern": "LLG"}, "00-00-"),
        ({"model_type": "qwen3_next", "full_attention_interval": 2}, "-0-0-0"),
        ({"model_type": "bamba", "attn_layer_indices": [1, 4]}, "-0--0-"),
        ({"model_type": "smollm3", "no_rope_layer_interval": 3}, "00-00-"),
        ({"model_type": "llama4_text", "no_rope_layers": [0, 1, 1, 1, 1, 0]}, "-0000-"),
        ({"model_type": "mllama_text_model", "cross_attention_layers": [2]}, "00-000"),
        ({"model_type": "granite_swa", "layer_rope_theta": [0, 9, 9, 50, 0, 9]}, "-001-0"),
        ({"model_type": "deepseek_v4", "compress_ratios": [0, 4, 128, 4, 0, 0]}, "011100"),
        ({"model_type": "lfm3"}, ""),
    ],
)
def test_each_layer_has_its_types_spec(config, expected):
    model = load_model(config | {"num_hidden_layers": 6})
    assert pattern(model) == expected
    for number, spec in enumerate(model.specs):
        assert spec.layer_index == (expected.index(str(number)) if expected else None)


def test_ministral_scales_q_in_every_layer():
    model = load_model("ministral-3-3b")
    assert model.specs[0].query_scale is None
    assert [spec.query_scale for spec in model.specs_with_query_scale()] == [QueryScale(0.1, 16384)]


def test_llama_4_scales_q_only_where_it_does_not_rotate():
    model = load_model("llama-4-scout")
    rotating, still = model.specs_with_query_scale()
    assert rotating == model.specs[0]
    assert (still.query_scale, still.scaling) == (QueryScale(0.1, 8192, 1), Proportional(0))
    assert (still.layer_type, still.layer_index) == ("full_attention", 3)
    assert not load_model("llama-4-scout", overrides=["attn_temperature_tuning=false"]).query_scale


def test_a_magnitude_in_the_softmax_is_said_to_go_unchecked():
    (warning,) = load_model("gpt-oss-20b", overrides=["mscale_in=softmax"]).warnings
    assert "the magnitude goes unchecked" in warning
    assert "m² = 1.81326" in warning
