"""Vision parts without a framework: configs as they are published, and their cases."""

import json

import numpy as np
import pytest

import ropecheck
from rope_ports import port
from ropecheck import InputError
from ropecheck.cases.segments import select_segments
from ropecheck.cases.selection import select_cases
from ropecheck.models import load_model
from ropecheck.models.vision import vision_parts
from ropecheck.options.settings import Settings

PIXTRAL = {"model_type": "pixtral", "hidden_size": 16, "num_attention_heads": 2, "image_size": 64}
DINO = {"model_type": "dinov3_vit", "image_size": [32, 64]}
FLUX = {"_class_name": "FluxTransformer2DModel", "_diffusers_version": "0.30.0"}


@pytest.fixture
def saved(tmp_path):
    def saved(config):
        (tmp_path / "config.json").write_text(json.dumps(config))
        return str(tmp_path / "config.json")

    return saved


def test_a_flat_pixtral_config_has_two_axes_that_share_one_ladder():
    model = load_model(PIXTRAL)
    (spec,) = model.specs
    assert (model.parts, model.grid.shape) == (("vision",), (4, 4))
    assert (spec.axes, spec.exponents) == ((0, 0, 1, 1), (0, 0.5, 0.25, 0.75))


def test_mistrals_own_format_pairs_neighbours():
    encoder = {"hidden_size": 16, "num_attention_heads": 2, "rope_theta": 1e4, "image_size": 64}
    (part,) = vision_parts({"dim": 64, "vision_encoder": encoder})
    assert (part.spec.pairing, part.spec.exponents) == ("interleaved", (0, 0.5, 0.25, 0.75))


@pytest.mark.parametrize(
    ("config", "head_dim"),
    [
        ({"model_type": "qwen2_vl", "vision_config": {"hidden_size": 1536}}, 80),
        ({"model_type": "other", "vision_config": {"model_type": "qwen3_vl"}}, 72),
        ({"model_type": "kimi_k25", "vision_config": {"model_type": "", "vt_hidden_size": 64}}, 4),
        ({"model_type": "minimax_m3_vl", "vision_config": {"model_type": "clip_vision_model"}}, 80),
        ({"thinker_config": {"model_type": "qwen2_5_omni_thinker", "vision_config": {}}}, 224),
    ],
)
def test_a_tower_is_found_however_its_config_names_it(config, head_dim):
    (part,) = vision_parts(config)
    assert part.spec.head_dim == head_dim


def test_a_tower_that_does_not_rotate_is_no_part():
    assert load_model("gemma-3-27b").parts == ("text",)
    assert vision_parts({"model_type": "qwen2_vl", "vision_config": None}) == []


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        (PIXTRAL | {"rope_parameters": {"rope_type": "yarn"}}, 'rope_type is "yarn"'),
        (PIXTRAL | {"rope_scaling": {"factor": 2}}, "rope_scaling.factor: not understood"),
        (PIXTRAL | {"rotary_pct": 0.5}, "rotary_pct: not understood"),
        (PIXTRAL | {"use_rope": False}, "use_rope is false"),
        (PIXTRAL | {"head_dim": 4}, "head_dim is 4; only 8"),
        (PIXTRAL | {"hidden_size": 12}, "no equal pairs"),
        (PIXTRAL | {"num_attention_heads": 0}, "num_attention_heads is 0"),
        (PIXTRAL | {"image_size": [1, 2, 3]}, "image_size is"),
        (PIXTRAL | {"patch_size": 128}, "larger than its image_size"),
        (PIXTRAL | {"rope_theta": "big"}, "rope_theta is"),
        (DINO | {"rope_parameters": {"rope_theta": 5}}, "may change"),
        ({"model_type": "qwen2_vl"}, "no vision_config"),
        ({"model_type": "pixtral", "rope_theta": None}, "rope_theta is null"),
        (DINO | {"rope_theta": None}, "rope_theta is null"),
        ({"_class_name": "Flux2Transformer2DModel", "rope_theta": None}, "rope_theta is null"),
        ({"model_type": "llama", "vision_config": {"rope_theta": 5}}, "model_type .* not known"),
        (FLUX | {"axes_dims_rope": [16, 56]}, "a head has 128"),
        (FLUX | {"rope_theta": 5}, "may change"),
        (FLUX | {"_class_name": "FluxPipeline"}, "transformer/config.json"),
        (FLUX | {"_class_name": "MysteryTransformer3DModel"}, "is not among"),
    ],
)
def test_what_is_not_understood_is_refused_with_its_cause(config, cause):
    with pytest.raises(InputError, match=cause):
        load_model(config, part="vision")


def test_a_tower_that_is_refused_leaves_the_text_model_readable():
    assert load_model("gemma-4-31b").parts == ("text", "vision")


def test_the_cases_lie_on_the_grid_and_the_largest_is_all_of_it(saved):
    selection = select_cases(Settings(model=saved(DINO)))
    rows, columns = selection.model.grid.coordinates
    grid = [(row, column) for row in rows for column in columns]
    places = {
        each.name: list(zip(*each.load().positions.tolist(), strict=True))
        for each in selection.sources
    }
    assert rows == pytest.approx([-np.pi, np.pi])
    assert places["vision-last-8"] == grid
    assert all(set(tokens) <= set(grid) for tokens in places.values())


def test_a_sweep_meets_every_token_of_the_grid_once(saved):
    segments = select_segments(Settings(model=saved(FLUX), max_tokens=7), max_position=3).segments
    calls = [each.series.case(call.start, call.stop) for each in segments for call in each.calls()]
    met = np.concatenate([call.positions for call in calls], axis=1)
    assert met.T.tolist() == [list(token) for token in np.ndindex(2, 3, 3)]


def axes_swapped(q, k, positions, spec):
    return port(q, k, positions[::-1], spec)


def one_ladder(q, k, positions, spec):
    return port(q, k, positions, spec.replace(exponents=None))


def whole_positions(q, k, positions, spec):
    return port(q, k, positions.astype(np.int64), spec)


@pytest.mark.parametrize("check", [ropecheck.check, ropecheck.sweep_model])
def test_a_right_port_passes_and_each_faulty_twin_fails(check, saved):
    settings = {"model": saved(DINO), "contract": "budget", "diagnose": False}
    assert check(port=port, **settings).passed
    for twin in (axes_swapped, one_ladder, whole_positions):
        assert "fault" in {case.verdict for case in check(port=twin, **settings).cases}, twin
