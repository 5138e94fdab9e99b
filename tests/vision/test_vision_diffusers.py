"""Each generator of diffusers that we read, against its own rotary module."""

import inspect
import json
import sys
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

from ropecheck import InputError
from ropecheck.cases.positions import on_grid
from ropecheck.models import DoesNotRotate, load_model
from ropecheck.models.vision.diffusers import READERS, WITHOUT_ROTATION

pytestmark = pytest.mark.integration

OTHER_BANDS = {"attention_head_dim": 48, "num_attention_heads": 3}
FLUX = OTHER_BANDS | {"axes_dims_rope": [8, 16, 24]}
HUNYUAN = OTHER_BANDS | {"rope_axes_dim": [8, 16, 24], "rope_theta": 321.0}
WAN = {"attention_head_dim": 44, "num_attention_heads": 3, "rope_max_seq_len": 20}
COGVIEW = {"attention_head_dim": 24, "num_attention_heads": 3}
# The keys that a class needs before it can be built, or before it rotates.
REQUIRED_KEYS = {
    "CogVideoXTransformer3DModel": {"use_rotary_positional_embeddings": True},
    "HiDreamImageTransformer2DModel": {"patch_size": 2, "axes_dims_rope": [64, 32, 32]}
    | {"caption_channels": [8, 8], "num_routed_experts": 0},
    "HunyuanDiT2DModel": {"patch_size": 2, "in_channels": 4},
}
# Each class is tried with its default sizes, and with these.
OTHER_KEYS = {
    "ChromaTransformer2DModel": FLUX,
    "CogVideoXTransformer3DModel": OTHER_BANDS | {"patch_size_t": 2, "sample_frames": 81},
    "Flux2Transformer2DModel": OTHER_BANDS | {"axes_dims_rope": [4, 8, 16, 20], "rope_theta": 321},
    "FluxTransformer2DModel": FLUX,
    "HunyuanVideo15Transformer3DModel": HUNYUAN,
    "HunyuanVideoTransformer3DModel": HUNYUAN,
    "QwenImageTransformer2DModel": FLUX,
    "WanAnimateTransformer3DModel": WAN,
    "WanTransformer3DModel": WAN,
    "WanVACETransformer3DModel": WAN,
    "BriaFiboTransformer2DModel": FLUX | {"rope_theta": 321},
    "BriaTransformer2DModel": FLUX | {"rope_theta": 321},
    "CogView4Transformer2DModel": COGVIEW | {"rope_axes_dim": [40, 60]},
    "CosmosTransformer3DModel": OTHER_BANDS | {"rope_scale": [1.0, 3.0, 4.0]},
    "FluxControlNetModel": FLUX,
    "GlmImageTransformer2DModel": COGVIEW,
    "HiDreamImageTransformer2DModel": FLUX,
    "HunyuanDiT2DModel": OTHER_BANDS | {"sample_size": 96},
    "HunyuanImageTransformer2DModel": HUNYUAN | {"patch_size": [1, 1, 1]},
    "Krea2Transformer2DModel": FLUX | {"rope_theta": 321, "num_key_value_heads": 1},
    "LTXVideoTransformer3DModel": {"attention_head_dim": 20, "num_attention_heads": 5},
    "LongCatImageTransformer2DModel": FLUX,
    "Lumina2Transformer2DModel": {"hidden_size": 144, "num_attention_heads": 3, "num_kv_heads": 1}
    | {"axes_dim_rope": [8, 16, 24], "axes_lens": [100, 20, 30]},
    "OvisImageTransformer2DModel": FLUX,
    "QwenImageControlNetModel": FLUX,
    "SanaVideoTransformer3DModel": WAN,
    "SkyReelsV2Transformer3DModel": WAN,
    "ZImageTransformer2DModel": {"dim": 144, "n_heads": 3, "n_kv_heads": 3, "rope_theta": 321}
    | {"axes_dims": [8, 16, 24], "axes_lens": [100, 20, 30]},
}
FRAMES, ROWS, COLUMNS = 3, 4, 6


def build(class_name, keys):
    """The model with one layer and no weights, its rotary module made anew, and its config."""
    import diffusers
    import torch

    model_class = getattr(diffusers, class_name)
    defaults = model_class._get_init_keys(model_class)
    few = {name: 1 for name in ("num_layers", "n_layers", "num_single_layers") if name in defaults}
    if "vace_layers" in defaults:
        few["vace_layers"] = [0]
    with pytest.MonkeyPatch.context() as patch:
        linear = torch.nn.Linear.__init__
        patch.setattr(
            torch.nn.Linear,
            "__init__",
            lambda *args, **kw: linear(*args, **kw | {"device": "meta"}),
        )
        model = model_class(**few | keys)
    return model, json.loads(model.to_json_string())


def corner(grid, *sizes):
    """The positions of the grid's first few coordinates on each axis."""
    kept = tuple(axis[:size] for axis, size in zip(grid.coordinates, sizes, strict=True))
    return on_grid(kept, np.arange(np.prod(sizes)))


def by_ids(model, grid):
    import torch

    positions = on_grid(grid.coordinates, np.random.default_rng(0).integers(grid.tokens, size=50))
    ids = torch.tensor(positions.T)
    if hasattr(model, "pe_embedder"):  # HiDream has a 2 × 2 matrix for each pair.
        apply = sys.modules[type(model).__module__].apply_rope
        return positions, lambda x: apply(x, x, model.pe_embedder(ids[None]))[0]
    if embedder := getattr(model, "rope_embedder", None):  # Lumina 2 and Z-Image
        table = (
            embedder._get_freqs_cis(ids[None]) if "Lumina" in str(embedder) else embedder(ids)[None]
        )
        return positions, with_tables(table, use_real=False)
    module = model.rotary_emb if hasattr(model, "rotary_emb") else model.pos_embed
    return positions, with_tables(module(ids))


def by_latents(model, grid):
    import torch

    config = model.config
    patch = config.patch_size
    sizes = (FRAMES, ROWS, COLUMNS)[-len(grid.names) :]
    if isinstance(patch, int):
        patch = (config.get("patch_size_t"), patch, patch)[-len(sizes) :]
    latents = torch.empty(1, 1, *np.multiply(sizes, patch))
    name, positions, rope = type(model).__name__, corner(grid, *sizes), model.rope
    if name.startswith("CogView4"):
        positions = positions * np.array(grid.shape)[:, None] // np.array(sizes)[:, None]
    if name.startswith("Cosmos"):
        rope, positions = partial(rope, fps=16), (positions * [[1.5], [1], [1]]).astype(np.float32)
        assert set(positions[0]) <= set(grid.coordinates[0])
    tables = [table.flatten(0, -2) for table in rope(latents)]
    # Their attention processors pass this to pair halves.
    pairs_halves = "use_real_unbind_dim=-2" in inspect.getsource(
        sys.modules[type(model).__module__]
    )
    return positions, with_tables(tables, use_real_unbind_dim=-2 if pairs_halves else -1)


def by_scaled_coordinates(model, grid):
    """LTX-Video, with the scales that its pipeline passes at 25 frames a second."""
    import torch

    tables = model.rope(torch.empty(1), FRAMES, ROWS, COLUMNS, (8 / 25, 32, 32))
    apply = sys.modules[type(model).__module__].apply_rotary_emb

    def turn(x):
        return torch.stack([apply(head, tables) for head in x.unbind(2)], dim=2)

    return corner(grid, FRAMES, ROWS, COLUMNS), turn


def by_crop(model, grid):
    """HunyuanDiT, as its pipeline makes the tables for an image of the config's size."""
    from diffusers.pipelines.hunyuandit import pipeline_hunyuandit as pipeline

    size = (model.config.sample_size // model.config.patch_size,) * 2
    crop = pipeline.get_resize_crop_region_for_grid(size, 512 // 8 // model.config.patch_size)
    tables = pipeline.get_2d_rotary_pos_embed(model.inner_dim // model.num_heads, crop, size)
    assert size == grid.shape
    # Its tokens run along the width, which is the first row of positions.
    return on_grid(grid.coordinates, np.arange(grid.tokens))[::-1].copy(), with_tables(tables)


def by_shape(model, grid):
    """Qwen-Image: three images of 4 × 6 about the centre, and then the text."""
    import torch

    shapes = [[(1, ROWS, COLUMNS)] * FRAMES]
    table = torch.cat(model.pos_embed(shapes, max_txt_seq_len=2, device=torch.device("cpu")))
    images = on_grid(
        (range(FRAMES), range(-2, 2), range(-3, 3)), np.arange(FRAMES * ROWS * COLUMNS)
    )
    assert all(set(row) <= set(axis) for row, axis in zip(images, grid.coordinates, strict=True))
    apply = sys.modules[type(model.pos_embed).__module__].apply_rotary_emb_qwen
    positions = np.concatenate((images, [[3, 4]] * 3), axis=1)
    return positions, lambda x: apply(x, table, use_real=False)


def by_pipeline(model, grid):
    """CogVideoX's pipeline makes the tables. Here they are for the size that it was trained at."""
    from diffusers import CogVideoXPipeline

    config = model.config
    pipeline = SimpleNamespace(transformer=model, vae_scale_factor_spatial=8)
    frames = (config.sample_frames - 1) // config.temporal_compression_ratio + 1
    tables = CogVideoXPipeline._prepare_rotary_positional_embeddings(
        pipeline, 8 * config.sample_height, 8 * config.sample_width, frames, "cpu"
    )
    assert len(tables[0]) == grid.tokens
    some = np.arange(0, grid.tokens, 97)
    return on_grid(grid.coordinates, some), with_tables([table[some] for table in tables])


def with_tables(tables, **options):
    from diffusers.models.embeddings import apply_rotary_emb

    return lambda x: apply_rotary_emb(x, tables, sequence_dim=1, **options)


def their_rotation(model, grid):
    """Positions, and a function that turns `[1, tokens, heads, head_dim]` as the model does."""
    name = type(model).__name__
    if name.startswith("CogVideoX"):
        return by_pipeline(model, grid)
    if name.startswith("HunyuanDiT"):
        return by_crop(model, grid)
    if name.startswith("LTX"):
        return by_scaled_coordinates(model, grid)
    if name.startswith("QwenImage"):
        return by_shape(model, grid)
    return by_latents(model, grid) if hasattr(model, "rope") else by_ids(model, grid)


@pytest.mark.parametrize("sizes", ["default", "other"])
@pytest.mark.parametrize("class_name", READERS)
def test_a_generator_turns_its_tokens_as_the_spec_says(class_name, sizes, agrees):
    import torch

    required = REQUIRED_KEYS.get(class_name, {})
    theirs, config = build(
        class_name, required | (OTHER_KEYS[class_name] if sizes == "other" else {})
    )
    model = load_model(config)
    (spec,) = model.specs
    heads = config.get("n_heads") or config["num_attention_heads"]
    kv_heads = config.get("num_kv_heads") or config.get("num_key_value_heads") or heads
    is_one_wide_head = class_name.startswith("LTX")
    assert (model.q_heads, model.kv_heads) == ((1, 1) if is_one_wide_head else (heads, kv_heads))
    positions, turn = their_rotation(theirs, model.grid)
    x = torch.randn(1, positions.shape[-1], 2, spec.head_dim, generator=torch.manual_seed(0))
    assert agrees(spec, x[0], turn(x)[0], positions)
    assert not agrees(spec.replace(theta=spec.theta * 1.05), x[0], turn(x)[0], positions)
    if sizes == "default":
        (bare,) = load_model({"_class_name": class_name} | required).specs
        assert bare.identity() == spec.identity()


@pytest.mark.parametrize("class_name", WITHOUT_ROTATION)
def test_a_generator_said_not_to_rotate_has_no_rotation_in_its_code(class_name):
    import diffusers

    code = inspect.getsource(sys.modules[getattr(diffusers, class_name).__module__])
    assert "rotary" not in code.lower()
    with pytest.raises(DoesNotRotate):
        load_model({"_class_name": class_name})


def test_cogvideox_2b_does_not_rotate():
    with pytest.raises(InputError, match="use_rotary_positional_embeddings is not set"):
        load_model(build("CogVideoXTransformer3DModel", {})[1])
