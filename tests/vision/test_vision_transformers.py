"""Every vision tower of the installed transformers that rotates: we give its rotation, or refuse.

Each tower is built small, with a theta of its own, and run on an image up to its first rotation.
So the positions, the head counts and the pairing are those of the model, not of this test.
"""

import dataclasses
import importlib
import inspect
import json
import math
import re
from typing import NamedTuple

import numpy as np
import pytest

from ropecheck import InputError
from ropecheck.cases.positions import as_positions, on_grid
from ropecheck.models import load_model
from ropecheck.models.vision import vision_parts
from ropecheck.models.vision.towers import tower_table

pytestmark = pytest.mark.integration

READ = [name for tower in tower_table().tower if not tower.refusal for name in tower.types]
# These rotate, though their configs have no patch size or no rope key to find them by.
UNMARKED = {"deepseek_ocr2_encoder", "efficientloftr", "lightglue", "molmo3", "vjepa2"}
ROWS, COLUMNS, PATCH, THETA = 4, 6, 2, 321.0
SMALL = {
    **dict.fromkeys(("hidden_size", "embed_dim", "memory_attention_hidden_size"), 160),
    **dict.fromkeys(
        ("num_attention_heads", "num_heads", "memory_attention_num_attention_heads"), 4
    ),
    **dict.fromkeys(("num_key_value_heads", "num_key_value_attention_heads"), 2),
    **dict.fromkeys(("depth", "num_hidden_layers", "memory_attention_num_layers"), 1),
    **dict.fromkeys(("intermediate_size", "out_hidden_size", "text_hidden_size"), 16),
    **dict.fromkeys(("vision_output_dim", "projector_input_dim", "projector_output_dim"), 16),
    **dict.fromkeys(("adapter_out_dim", "projection_intermediate_size", "vocab_size"), 16),
    **dict.fromkeys(("num_first_full_attention_layers", "num_last_full_attention_layers"), 0),
    "memory_attention_rope_feat_sizes": [COLUMNS, ROWS],
    "adapter_in_dim": 160,
    "patch_size": PATCH,
    "image_size": COLUMNS * PATCH,
}
OWN_KEYS = {
    "dinov3_vit": {"image_size": [ROWS * PATCH, COLUMNS * PATCH]},
    "sapiens2": {"image_size": [ROWS * PATCH, COLUMNS * PATCH]},
    "efficientloftr": {"num_attention_heads": 8, "out_features": [8, 8, 8, 160]},
    "eomt_dinov3": {"num_blocks": 0, "num_queries": 2},
    "dots3_note_vision_encoder": {"mlp_layer_types": ["dense"]},
    "sam3_vit_model": {"window_size": 2, "global_attn_indexes": [0], "pretrain_image_size": 4},
    "lfm3_vl_vision": {"layer_types": ["full_attention"]},
    "sam3_tracker_video": {"image_size": COLUMNS * 14},
    "molmo3": {"point_query_dims": [40, 8, 8]},
}


class Rotation(NamedTuple):
    """q and k before and after, as the model has them, and the ids that its module was given."""

    before: list
    after: list
    ids: object


class Rotated(Exception):
    """Ends a model's forward pass."""


@pytest.fixture(scope="module")
def configs():
    import transformers

    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    return transformers.CONFIG_MAPPING


def fields(config_class):
    return {field.name for field in dataclasses.fields(config_class)}


def saved(config):
    return json.loads(config.to_json_string(use_diff=False))


def small_config(config_class, model_type):
    keys = {name: value for name, value in SMALL.items() if name in fields(config_class)}
    if model_type == "qwen2_vl_vision":
        keys["hidden_size"] = 16  # Its width is embed_dim.
    if model_type == "molmo3":
        tables = config_class().rope_parameters
        keys["rope_parameters"] = tables | {"grounding": {"rope_theta": THETA}}
    elif "rope_parameters" in fields(config_class):
        keys["rope_parameters"] = {"rope_theta": THETA}
    else:
        keys["rope_theta"] = THETA
    return config_class(**keys | OWN_KEYS.get(model_type, {}))


def modeling(config):
    return importlib.import_module(type(config).__module__.replace("configuration_", "modeling_"))


def model_class(config):
    """The smallest class of the config's module that takes an image."""
    for candidate in vars(modeling(config)).values():
        if getattr(candidate, "config_class", None) is type(config) and "forward" in vars(
            candidate
        ):
            inputs = inspect.signature(candidate.forward).parameters
            if "position_embeddings" not in inputs:
                return candidate
    raise LookupError(config.model_type)


def run_on_image(config):
    import torch

    module, tokens = modeling(config), ROWS * COLUMNS
    if "memory_attention_hidden_size" in fields(type(config)):
        memory = getattr(module, type(config).__name__.replace("Config", "MemoryAttention"))(config)
        tokens = math.prod(config.memory_attention_rope_feat_sizes)
        remembered = torch.randn(tokens, 1, 64)
        return memory(torch.randn(tokens, 1, 160), remembered, None, remembered)
    if config.model_type == "molmo3":
        keys, ids = torch.randn(1, tokens, 40), torch.arange(tokens)[None]
        tables = module.Molmo3VisionRotaryEmbedding(config, "grounding")(keys, ids, "grounding")
        return module.apply_rotary_pos_emb_vision(keys, *tables)
    model = model_class(config)(config).eval()
    inputs = inspect.signature(model.forward).parameters
    if "inputs_embeds" in inputs:
        return model(torch.randn(1, tokens, 160), num_patches=tokens // 2)
    if config.model_type == "efficientloftr":
        # Its backbone and its aggregation take 32 pixels to a token.
        return model(torch.randn(1, 2, 1, 32 * ROWS, 32 * COLUMNS))
    if "image_grid_thw" in inputs:
        patches = torch.randn(tokens // 4, 1, 2 * PATCH, 2 * PATCH, 3)
        return model(patches, torch.tensor([[1, ROWS // 2, COLUMNS // 2]]))
    if "grid_thw" in inputs:
        frames = 2 if config.model_type == "minimax_m3_vl_vision" else 1
        depth = getattr(config, "temporal_patch_size", getattr(config, "patch_temporal", 1))
        patches = torch.randn(frames * tokens, 3 * depth * PATCH**2)
        if config.model_type in ("paddleocr_vl_vision", "kimi_k25_vision"):
            patches = patches.view(-1, 3, PATCH, PATCH)
        if config.model_type == "paddleocr_vl_vision":
            patches = patches[None]
        merge = {"merge_sizes": torch.tensor([2])} if "merge_sizes" in inputs else {}
        return model(patches, grid_thw=torch.tensor([[frames, ROWS, COLUMNS]]), **merge)
    size = config.image_size
    height, width = size if isinstance(size, list) else (size, size)
    if config.model_type == "pixtral":
        height = ROWS * PATCH
    return model(torch.randn(1, 3, height, width))


def first_rotation(config, monkeypatch):
    import torch

    module, seen = modeling(config), {"ids": None}

    def recording(apply):
        def record(*args, **kwargs):
            # Untrained weights can give q and k next to no length, so other values go in.
            count = 1 if config.model_type == "molmo3" else 2
            seen["before"] = [torch.randn_like(x) for x in args[:count]]
            after = apply(*seen["before"], *args[count:], **kwargs)
            seen["after"] = [after] if count == 1 else after
            raise Rotated

        return record

    def keep_ids(rotary, args):
        if "Rotary" in type(rotary).__name__ and len(args) > 1 and seen["ids"] is None:
            seen["ids"] = args[1]

    for name, value in list(vars(module).items()):
        if re.search("apply_.*(rotary|rope)", name):
            monkeypatch.setattr(module, name, recording(value))
    torch.manual_seed(0)
    hooked = torch.nn.modules.module.register_module_forward_pre_hook(keep_ids)
    with hooked, torch.no_grad(), pytest.raises(Rotated):
        run_on_image(config)
    return Rotation(**seen)


def token_positions(model, ids):
    """The ids as rows. A module that takes none makes its own, for the patches row by row."""
    if ids is not None:
        return as_positions(ids.reshape(-1, ids.shape[-1]).T if model.grid else ids[0])
    names, coordinates = model.grid.names, model.grid.coordinates
    if model.specs[0].head_dim == 160:  # EfficientLoFTR takes any size.
        coordinates = (coordinates[0][:ROWS], coordinates[1][:COLUMNS])
    if names == ("width", "height"):  # Llama 4 has its class token last.
        patches = tuple(axis[1:] for axis in coordinates)
        rows = on_grid(patches, np.arange(len(patches[0]) * len(patches[1])))[::-1]
        return np.concatenate((rows, [[0], [0]]), axis=1)
    return on_grid(coordinates, np.arange(len(coordinates[0]) * len(coordinates[1])))


def by_token(x, tokens, heads):
    """`[tokens, heads, head_dim]`, from whichever layout the model has. Class tokens come first."""
    while x.ndim > 3 and len(x) == 1:
        x = x[0]
    if x.ndim == 4:  # EfficientLoFTR has two images.
        x = x[0]
    if len(x) == heads:
        x = x.transpose(0, 1)
    assert x.shape[1] == heads
    return x[-tokens:]


@pytest.mark.parametrize("model_type", READ)
def test_a_tower_turns_its_patches_as_the_spec_says(model_type, configs, monkeypatch, agrees):
    config = small_config(configs[model_type], model_type)
    document = saved(config)
    if model_type == "deepseek_ocr2_encoder":
        document = {"model_type": "deepseek_ocr2", "vision_config": {"encoder_config": document}}
    name = "memory" if model_type == "sam3_tracker_video" else "vision"
    model = load_model(document, part=name)
    (spec,) = model.specs
    rotation = first_rotation(config, monkeypatch)
    positions = token_positions(model, rotation.ids)
    assert spec.theta == THETA
    heads = (model.q_heads, model.kv_heads)
    for before, after, count in zip(rotation.before, rotation.after, heads, strict=False):
        before, after = (by_token(x, positions.shape[-1], count) for x in (before, after))
        assert agrees(spec, before, after, positions)
        assert not agrees(spec.replace(theta=THETA * 1.01), before, after, positions)
    if model.grid is None:
        return
    counts = {}
    for axis, row, coordinates in zip(
        model.grid.names, positions, model.grid.coordinates, strict=True
    ):
        assert set(row.tolist()) <= set(coordinates)
        counts[axis.removeprefix("2π·")] = len(set(row.tolist()))
    assert counts["height"] <= counts["width"], "the axes have each other's names"


@pytest.mark.parametrize("model_type", READ)
def test_the_defaults_are_the_librarys(model_type, configs):
    def read(level):
        return vision_parts({"tower": level | {"vision_config": None}})[0]

    full = read(saved(configs[model_type]()))
    assert full.spec is not None, full.problem
    assert read({"model_type": model_type}) == full


def test_nine_in_ten_are_understood_and_the_others_say_why(configs):
    rotating = UNMARKED | {
        name
        for name, config_class in configs.items()
        if name == config_class.model_type
        and fields(config_class) & {"rope_parameters", "rope_theta"}
        and "vocab_size" not in fields(config_class)
        and (config_class.default_rope_type == "axial" or "patch_size" in fields(config_class))
    }
    refused = rotating - set(READ)
    print(f"\n{len(rotating) - len(refused)} of {len(rotating)} are read; refused: {refused}")
    assert len(rotating) > 40
    assert len(refused) <= len(rotating) / 10
    for model_type in refused:
        with pytest.raises(InputError, match="the vision part cannot be checked"):
            load_model(saved(configs[model_type]()), part="vision")


def test_every_model_that_holds_a_tower_finds_it_though_it_states_no_type(configs):
    known = {name for tower in tower_table().tower for name in tower.types}
    checked = 0
    for model_type, config_class in configs.items():
        inner = config_class.sub_configs_defaults.get("vision_config")
        if getattr(inner, "model_type", None) not in known:
            continue
        (alone,) = vision_parts({"model_type": inner.model_type})
        (found,) = vision_parts({"model_type": model_type, "vision_config": {}})
        assert (found.spec, found.problem) == (alone.spec, alone.problem), model_type
        checked += 1
    assert checked > 35
