"""The image generators of diffusers."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from ropecheck.core.errors import InputError
from ropecheck.models.keys import KeyReader
from ropecheck.models.vision.diffusers.bands import THETA, USUAL_BANDS, banded_part, read_head
from ropecheck.models.vision.grid import Grid
from ropecheck.models.vision.part import VisionPart

# 2048 pixels, at 16 to a token.
_IMAGE_SIDE = range(128)
_IMAGE_AXES = {"height": _IMAGE_SIDE, "width": _IMAGE_SIDE}


def _read_flux(
    keys: KeyReader, heads: int = 24, theta: float = THETA, bands: tuple[int, ...] = USUAL_BANDS
) -> VisionPart:
    """Text lies at 0 on every axis. Kontext's reference image is image 1."""
    grid = Grid.of({"image": range(2)} | _IMAGE_AXES)
    return banded_part(read_head(keys, heads), keys.sizes(bands, "axes_dims_rope"), theta, grid)


def _read_bria(keys: KeyReader) -> VisionPart:
    keys.accept("time_theta")  # It belongs to the timestep's embedding.
    return _read_flux(keys, theta=keys.get(float, THETA, "rope_theta"))


def _read_krea(keys: KeyReader) -> VisionPart:
    grid = Grid.of({"image": range(2)} | _IMAGE_AXES)
    bands, theta = keys.sizes((32, 48, 48), "axes_dims_rope"), keys.get(float, 1e3, "rope_theta")
    return banded_part(
        read_head(keys, 48), bands, theta, grid, kv_heads=keys.size(12, "num_key_value_heads")
    )


def _read_text_on_diagonal(keys: KeyReader, images: int, start: int) -> VisionPart:
    """Text token i lies at (i, i), and three of its places are here. Patches count from `start`."""
    side = sorted({0, 1, 255, *range(start, start + len(_IMAGE_SIDE))})
    grid = Grid.of({"image": range(images), "height": side, "width": side})
    return banded_part(read_head(keys, 24), keys.sizes(USUAL_BANDS, "axes_dims_rope"), THETA, grid)


def _read_flux2(keys: KeyReader) -> VisionPart:
    """Reference images lie 10 apart. Text counts along the last axis, which is sampled."""
    grid = Grid.of({"image": (0, 10, 20), **_IMAGE_AXES, "text": (0, 1, 257, 511)})
    bands = keys.sizes((32, 32, 32, 32), "axes_dims_rope")
    return banded_part(read_head(keys, 48), bands, keys.get(float, 2000, "rope_theta"), grid)


def _read_qwen_image(keys: KeyReader) -> VisionPart:
    """An image is centred on 0. Text follows it on every axis, and two of its places are here."""
    keys.accept("use_layer3d_rope")  # It only numbers the images differently.
    half, text = len(_IMAGE_SIDE) // 2, (257, 1087)
    centred = (*range(-half, half), *text)
    grid = Grid.of({"image": (*range(4), *text), "height": centred, "width": centred})
    return banded_part(read_head(keys, 24), keys.sizes(USUAL_BANDS, "axes_dims_rope"), THETA, grid)


def _grid_after_text(table_lengths: Sequence[int]) -> Grid:
    """Text counts along the first axis, which is sampled, and the image lies just after it."""
    axes: dict[str, Sequence[int]] = {"text": (0, 1, 2, 77, 256, 513), **_IMAGE_AXES}
    if len(table_lengths) != len(axes):
        raise InputError(f"axes_lens must have {len(axes)} entries")
    limits = zip(axes.items(), table_lengths, strict=True)
    return Grid.of({name: [x for x in axis if x < limit] for (name, axis), limit in limits})


def _read_lumina2(keys: KeyReader) -> VisionPart:
    heads = keys.size(24, "num_attention_heads")
    return banded_part(
        (keys.size(2304, "hidden_size") // heads, heads),
        keys.sizes((32, 32, 32), "axes_dim_rope"),
        THETA,
        _grid_after_text(keys.sizes((300, 512, 512), "axes_lens")),
        kv_heads=keys.size(8, "num_kv_heads"),
    )


def _read_z_image(keys: KeyReader) -> VisionPart:
    heads = keys.size(30, "n_heads")
    return banded_part(
        (keys.size(3840, "dim") // heads, heads),
        keys.sizes((32, 48, 48), "axes_dims"),
        keys.get(float, 256, "rope_theta"),
        _grid_after_text(keys.sizes((1024, 512, 512), "axes_lens")),
    )


def _read_hunyuan_dit(keys: KeyReader) -> VisionPart:
    """Its pipeline scales the patches' coordinates to those of an image of 512 pixels."""
    head_dim, heads = read_head(keys, 16, head_dim=88)
    patch = keys.size(2, "patch_size")
    patches = keys.size(32, "sample_size") // patch
    if not patches:
        raise InputError("its patch_size is larger than its sample")
    side = (np.arange(patches) * (64 // patch) / patches).astype(np.float32).tolist()
    grid = Grid.of({"width": side, "height": side})
    return banded_part((head_dim, heads), (head_dim // 2,) * 2, THETA, grid)


def _read_hunyuan_image(keys: KeyReader) -> VisionPart:
    """Its refiner has a time axis too."""
    bands = keys.sizes((64, 64), "rope_axes_dim")
    axes = {"time": range(4)} | _IMAGE_AXES if len(bands) == 3 else _IMAGE_AXES
    return banded_part(
        read_head(keys, 28), bands, keys.get(float, 256, "rope_theta"), Grid.of(axes)
    )


def _read_cogview4(keys: KeyReader, has_fixed_table: bool = True) -> VisionPart:
    """CogView4 spreads an image of any size over its table. GLM-Image counts the patches."""
    head_dim, heads = read_head(keys, 64, head_dim=40)
    rows = columns = len(_IMAGE_SIDE)
    if has_fixed_table:
        rows, columns = keys.height_and_width(256, "rope_axes_dim")
    grid = Grid.of({"height": range(rows), "width": range(columns)})
    return banded_part((head_dim, heads), (head_dim // 2,) * 2, THETA, grid, "half")


READERS: dict[str, Callable[[KeyReader], VisionPart]] = {
    "BriaFiboTransformer2DModel": _read_bria,
    "BriaTransformer2DModel": _read_bria,
    "ChromaTransformer2DModel": _read_flux,
    "CogView4Transformer2DModel": _read_cogview4,
    "Flux2Transformer2DModel": _read_flux2,
    "FluxControlNetModel": _read_flux,
    "FluxTransformer2DModel": _read_flux,
    "GlmImageTransformer2DModel": partial(_read_cogview4, has_fixed_table=False),
    "HiDreamImageTransformer2DModel": partial(_read_flux, heads=20, bands=(32, 32)),
    "HunyuanDiT2DModel": _read_hunyuan_dit,
    "HunyuanImageTransformer2DModel": _read_hunyuan_image,
    "Krea2Transformer2DModel": _read_krea,
    "LongCatImageTransformer2DModel": partial(_read_text_on_diagonal, images=3, start=512),
    "Lumina2Transformer2DModel": _read_lumina2,
    "OvisImageTransformer2DModel": partial(_read_text_on_diagonal, images=1, start=0),
    "QwenImageControlNetModel": _read_qwen_image,
    "QwenImageTransformer2DModel": _read_qwen_image,
    "ZImageTransformer2DModel": _read_z_image,
}
