"""Each generator of diffusers that we read, against its own rotary module."""

import json
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from ropecheck import InputError
from ropecheck.cases.positions import on_grid
from ropecheck.models import load_model

pytestmark = pytest.mark.integration

OTHER_BANDS = {"attention_head_dim": 48, "num_attention_heads": 3}
FLUX = OTHER_BANDS | {"axes_dims_rope": [8, 16, 24]}
HUNYUAN = OTHER_BANDS | {"rope_axes_dim": [8, 16, 24], "rope_theta": 321.0}
WAN = {"attention_head_dim": 44, "num_attention_heads": 3, "rope_max_seq_len": 20}
ROTARY = {"use_rotary_positional_embeddings": True}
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
}
FRAMES, ROWS, COLUMNS = 3, 4, 6


def build(class_name, keys):
    """The model with one layer and no weights, its rotary module made anew, and its config."""
    import diffusers
    import torch

    model_class = getattr(diffusers, class_name)
    defaults = model_class._get_init_keys(model_class)
    few = {name: 1 for name in ("num_layers", "num_single_layers") if name in defaults}
    if "vace_layers" in defaults:
        few["vace_layers"] = [0]
    with pytest.MonkeyPatch.context() as patch:
        linear = torch.nn.Linear.__init__
        patch.setattr(
            torch.nn.Linear, "__init__", lambda *args, **kw: linear(*args, **kw, device="meta")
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
    return positions, with_tables(model.pos_embed(torch.tensor(positions.T)))


def by_latents(model, grid):
    import torch

    config = model.config
    patch = config.patch_size
    patch = (config.patch_size_t, patch, patch) if isinstance(patch, int) else patch
    latents = torch.empty(1, 1, FRAMES * patch[0], ROWS * patch[1], COLUMNS * patch[2])
    tables = [table.flatten(0, -2) for table in model.rope(latents)]
    return corner(grid, FRAMES, ROWS, COLUMNS), with_tables(tables)


def by_shape(model, grid):
    """Qwen-Image: three images of 4 × 6 about the centre, and then the text."""
    import torch

    shapes = [[(1, ROWS, COLUMNS)] * FRAMES]
    table = torch.cat(model.pos_embed(shapes, max_txt_seq_len=2, device=torch.device("cpu")))
    images = on_grid(
        (range(FRAMES), range(-2, 2), range(-3, 3)), np.arange(FRAMES * ROWS * COLUMNS)
    )
    assert all(set(row) <= set(axis) for row, axis in zip(images, grid.coordinates, strict=True))
    apply = sys.modules[type(model).__module__].apply_rotary_emb_qwen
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


def with_tables(tables):
    from diffusers.models.embeddings import apply_rotary_emb

    return lambda x: apply_rotary_emb(x, tuple(tables), sequence_dim=1)


def their_rotation(model, grid):
    """Positions, and a function that turns `[1, tokens, heads, head_dim]` as the model does."""
    name = type(model).__name__
    if name.startswith("CogVideoX"):
        return by_pipeline(model, grid)
    if name.startswith("QwenImage"):
        return by_shape(model, grid)
    return by_latents(model, grid) if hasattr(model, "rope") else by_ids(model, grid)


@pytest.mark.parametrize("sizes", ["default", "other"])
@pytest.mark.parametrize("class_name", OTHER_KEYS)
def test_a_generator_turns_its_tokens_as_the_spec_says(class_name, sizes, agrees):
    import torch

    switch = ROTARY if class_name.startswith("CogVideoX") else {}
    theirs, config = build(
        class_name, switch | (OTHER_KEYS[class_name] if sizes == "other" else {})
    )
    model = load_model(config)
    (spec,) = model.specs
    assert model.q_heads == config["num_attention_heads"]
    positions, turn = their_rotation(theirs, model.grid)
    x = torch.randn(1, positions.shape[-1], 2, spec.head_dim, generator=torch.manual_seed(0))
    assert agrees(spec, x[0], turn(x)[0], positions)
    assert not agrees(spec.replace(theta=spec.theta * 1.05), x[0], turn(x)[0], positions)
    if sizes == "default":
        (bare,) = load_model({"_class_name": class_name} | switch).specs
        assert bare.identity() == spec.identity()


def test_cogvideox_2b_does_not_rotate():
    with pytest.raises(InputError, match="use_rotary_positional_embeddings is not set"):
        load_model(build("CogVideoXTransformer3DModel", {})[1])
