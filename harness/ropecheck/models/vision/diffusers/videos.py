"""The video generators of diffusers."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from ropecheck.core.errors import InputError
from ropecheck.core.spec import MAX_HEAD_DIM
from ropecheck.models.keys import KeyReader
from ropecheck.models.vision.diffusers.bands import THETA, USUAL_BANDS, banded_part, read_head
from ropecheck.models.vision.grid import Grid
from ropecheck.models.vision.pairs import Pair, grid_spec, in_bands
from ropecheck.models.vision.part import VisionPart

# 1280 pixels either way up, at 16 to a token.
_VIDEO_SIDE = range(80)
# 129 frames, at four to a token after the first.
_VIDEO_TIME = range(33)
_VIDEO_AXES = {"time": _VIDEO_TIME, "height": _VIDEO_SIDE, "width": _VIDEO_SIDE}


def _thirds(head_dim: int) -> tuple[int, int, int]:
    """Equal bands for the height and the width, and the rest for time."""
    side = 2 * (head_dim // 6)
    return head_dim - 2 * side, side, side


def _read_wan(keys: KeyReader, heads: int = 40, head_dim: int = 128) -> VisionPart:
    head = read_head(keys, heads, head_dim)
    table = keys.size(1024, "rope_max_seq_len")
    grid = Grid.of({name: axis[:table] for name, axis in _VIDEO_AXES.items()})
    return banded_part(head, _thirds(head[0]), THETA, grid)


def _read_hunyuan_video(keys: KeyReader, heads: int) -> VisionPart:
    bands, theta = keys.sizes(USUAL_BANDS, "rope_axes_dim"), keys.get(float, 256, "rope_theta")
    return banded_part(read_head(keys, heads), bands, theta, Grid.of(_VIDEO_AXES))


def _read_cogvideox(keys: KeyReader) -> VisionPart:
    """Its config states the size that it was trained at."""
    if not keys.get(bool, False, "use_rotary_positional_embeddings"):
        return VisionPart(rotates=False, problem="use_rotary_positional_embeddings is not set")
    head_dim, heads = read_head(keys, 30, head_dim=64)
    patch, patch_frames = keys.size(2, "patch_size"), keys.size(1, "patch_size_t")
    compression = keys.size(4, "temporal_compression_ratio")
    latent_frames = 1 + (keys.size(49, "sample_frames") - 1) // compression
    sizes = {
        "time": (latent_frames + patch_frames - 1) // patch_frames,
        "height": keys.size(60, "sample_height") // patch,
        "width": keys.size(90, "sample_width") // patch,
    }
    if not all(sizes.values()):
        raise InputError("its patch_size is larger than its sample")
    side = 3 * (head_dim // 8)
    grid = Grid.of({name: range(size) for name, size in sizes.items()})
    return banded_part((head_dim, heads), (head_dim // 4, side, side), THETA, grid)


def _read_cosmos(keys: KeyReader) -> VisionPart:
    """Each axis stretches theta as NTK does. Time is scaled to 24 frames a second."""
    head_dim, heads = read_head(keys, 32)
    bands = _thirds(head_dim)
    scales = keys.get(tuple[float, float, float], (2.0, 1.0, 1.0), "rope_scale")
    if min(bands) <= 2 or not all(1e-3 <= scale <= 1e3 for scale in scales):
        raise InputError("its heads are too small, or its rope_scale is not from 0.001 to 1000")
    # log(stretched theta) / log(theta), for each axis
    powers = [1 + math.log(s, THETA) * d / (d - 2) for s, d in zip(scales, bands, strict=True)]
    pairs = [Pair(axis, exponent * powers[axis]) for axis, exponent in in_bands(bands)]
    at_16_fps = (1.5, 10.5, 46.5)
    grid = Grid.of({**_VIDEO_AXES, "time": (*_VIDEO_TIME, *at_16_fps)})
    spec = grid_spec(head_dim, pairs, THETA, "half")
    return VisionPart(spec=spec, q_heads=heads, kv_heads=heads, grid=grid)


def _read_ltx_video(keys: KeyReader) -> VisionPart:
    """It rotates before it cuts q and k into heads, so here they have one wide head.

    Its frequencies rise, and the pairs follow time, height and width in turn. A position is a
    pixel's offset from the centre of 2048 pixels, and 20 seconds are scaled to the same range.
    """
    width = math.prod(read_head(keys, 32, head_dim=64))
    steps = width // 6
    if not 2 <= steps <= MAX_HEAD_DIM // 6:
        raise InputError(f"its heads must have from 12 to {MAX_HEAD_DIM} channels in all")
    slowest = -math.log(math.pi / 2048, THETA)
    pairs = [Pair(axis, slowest - i / (steps - 1)) for i in range(steps) for axis in range(3)]
    spec = grid_spec(6 * steps, pairs, THETA, "interleaved")
    seconds = np.array(_VIDEO_TIME) * 8 / 25  # 8 frames to a token, at 25 frames a second
    time = (seconds * 2048 / 20 - 1024).astype(np.float32).tolist()
    side = range(-1024, 1280 - 1024, 32)
    grid = Grid.of({"time": time, "height": side, "width": side})
    return VisionPart(spec=spec.replace(head_dim=width, rotary_offset=width % 6), grid=grid)


READERS: dict[str, Callable[[KeyReader], VisionPart]] = {
    "CogVideoXTransformer3DModel": _read_cogvideox,
    "CosmosTransformer3DModel": _read_cosmos,
    "HunyuanVideo15Transformer3DModel": partial(_read_hunyuan_video, heads=16),
    "HunyuanVideoTransformer3DModel": partial(_read_hunyuan_video, heads=24),
    "LTXVideoTransformer3DModel": _read_ltx_video,
    "SanaVideoTransformer3DModel": partial(_read_wan, heads=20, head_dim=112),
    "SkyReelsV2Transformer3DModel": partial(_read_wan, heads=16),
    "WanAnimateTransformer3DModel": _read_wan,
    "WanTransformer3DModel": _read_wan,
    "WanVACETransformer3DModel": _read_wan,
}
