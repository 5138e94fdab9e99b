"""The image and video generators of diffusers. All of them pair neighbours.

A config seldom bounds the size of what is generated, so each grid holds the model's usual sizes.
"""

from collections.abc import Callable, Sequence
from functools import partial

from ropecheck.core.errors import InputError
from ropecheck.models.keys import KeyReader
from ropecheck.models.vision.grid import Grid
from ropecheck.models.vision.pairs import grid_spec, in_bands
from ropecheck.models.vision.part import VisionPart

_THETA = 10000.0
_USUAL_BANDS = (16, 56, 56)
# At 16 pixels to a token: 2048 pixels for an image, and 1280 either way up for a video.
_IMAGE_SIDE = range(128)
_VIDEO_SIDE = range(80)
# 129 frames, at four to a token after the first.
_VIDEO_TIME = range(33)


def read_generator(class_name: str, keys: KeyReader) -> VisionPart:
    if class_name.endswith("Pipeline"):
        raise InputError("this describes a whole pipeline; give its transformer/config.json")
    if class_name not in _READERS:
        raise InputError(f"{class_name} is not read; of diffusers, {', '.join(_READERS)} are")
    part = _READERS[class_name](keys)
    keys.refuse_unread()
    return part


def _part(head_dim: int, heads: int, bands: Sequence[int], theta: float, grid: Grid) -> VisionPart:
    if sum(bands) != head_dim:
        raise InputError(f"its axes rotate {list(bands)} channels, but a head has {head_dim}")
    if len(bands) != len(grid.names):
        raise InputError(f"it has {len(bands)} axes, but the model has {', '.join(grid.names)}")
    spec = grid_spec(head_dim, in_bands(bands), theta, "interleaved")
    return VisionPart(spec=spec, q_heads=heads, kv_heads=heads, grid=grid)


def _head_dim_and_heads(keys: KeyReader, heads: int, head_dim: int = 128) -> tuple[int, int]:
    return keys.size(head_dim, "attention_head_dim"), keys.size(heads, "num_attention_heads")


def _read_flux(keys: KeyReader) -> VisionPart:
    """Text lies at 0 on every axis. Kontext's reference image is image 1."""
    grid = Grid.of({"image": range(2), "height": _IMAGE_SIDE, "width": _IMAGE_SIDE})
    bands = keys.sizes(_USUAL_BANDS, "axes_dims_rope")
    return _part(*_head_dim_and_heads(keys, 24), bands, _THETA, grid)


def _read_flux2(keys: KeyReader) -> VisionPart:
    """Reference images lie 10 apart. Text counts along the last axis, which is sampled."""
    axes = {"image": (0, 10, 20), "height": _IMAGE_SIDE, "width": _IMAGE_SIDE}
    grid = Grid.of(axes | {"text": (0, 1, 257, 511)})
    bands = keys.sizes((32, 32, 32, 32), "axes_dims_rope")
    return _part(*_head_dim_and_heads(keys, 48), bands, keys.get(float, 2000, "rope_theta"), grid)


def _read_qwen_image(keys: KeyReader) -> VisionPart:
    """An image is centred on 0. Text follows it on every axis, and two of its places are here."""
    keys.get(bool, False, "use_layer3d_rope")  # It only numbers the images differently.
    half, text = len(_IMAGE_SIDE) // 2, (257, 1087)
    centred = (*range(-half, half), *text)
    grid = Grid.of({"image": (*range(4), *text), "height": centred, "width": centred})
    bands = keys.sizes(_USUAL_BANDS, "axes_dims_rope")
    return _part(*_head_dim_and_heads(keys, 24), bands, _THETA, grid)


def _read_wan(keys: KeyReader) -> VisionPart:
    head_dim, heads = _head_dim_and_heads(keys, 40)
    side = 2 * (head_dim // 6)
    table = keys.size(1024, "rope_max_seq_len")
    axes = {"time": _VIDEO_TIME, "height": _VIDEO_SIDE, "width": _VIDEO_SIDE}
    grid = Grid.of({name: axis[:table] for name, axis in axes.items()})
    return _part(head_dim, heads, (head_dim - 2 * side, side, side), _THETA, grid)


def _read_hunyuan_video(keys: KeyReader, heads: int) -> VisionPart:
    grid = Grid.of({"time": _VIDEO_TIME, "height": _VIDEO_SIDE, "width": _VIDEO_SIDE})
    bands = keys.sizes(_USUAL_BANDS, "rope_axes_dim")
    return _part(*_head_dim_and_heads(keys, heads), bands, keys.get(float, 256, "rope_theta"), grid)


def _read_cogvideox(keys: KeyReader) -> VisionPart:
    """Its config states the size that it was trained at."""
    if not keys.get(bool, False, "use_rotary_positional_embeddings"):
        return VisionPart(rotates=False, problem="use_rotary_positional_embeddings is not set")
    head_dim, heads = _head_dim_and_heads(keys, 30, head_dim=64)
    patch, patch_frames = keys.size(2, "patch_size"), keys.size(1, "patch_size_t")
    latent_frames = 1 + (keys.size(49, "sample_frames") - 1) // keys.size(
        4, "temporal_compression_ratio"
    )
    sizes = {
        "time": (latent_frames + patch_frames - 1) // patch_frames,
        "height": keys.size(60, "sample_height") // patch,
        "width": keys.size(90, "sample_width") // patch,
    }
    if not all(sizes.values()):
        raise InputError("its patch_size is larger than its sample")
    side = 3 * (head_dim // 8)
    grid = Grid.of({name: range(size) for name, size in sizes.items()})
    return _part(head_dim, heads, (head_dim // 4, side, side), _THETA, grid)


_READERS: dict[str, Callable[[KeyReader], VisionPart]] = {
    "ChromaTransformer2DModel": _read_flux,
    "CogVideoXTransformer3DModel": _read_cogvideox,
    "Flux2Transformer2DModel": _read_flux2,
    "FluxTransformer2DModel": _read_flux,
    "HunyuanVideo15Transformer3DModel": partial(_read_hunyuan_video, heads=16),
    "HunyuanVideoTransformer3DModel": partial(_read_hunyuan_video, heads=24),
    "QwenImageTransformer2DModel": _read_qwen_image,
    "WanAnimateTransformer3DModel": _read_wan,
    "WanTransformer3DModel": _read_wan,
    "WanVACETransformer3DModel": _read_wan,
}
