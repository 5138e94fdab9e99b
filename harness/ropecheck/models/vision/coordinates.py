"""Where a vision tower places its patches."""

import math
from collections.abc import Iterable

import numpy as np

from ropecheck.core.errors import InputError
from ropecheck.models.keys import KeyReader
from ropecheck.models.vision.grid import Grid
from ropecheck.models.vision.towers import Tower

# The side of the grid for a tower that takes images of any size. It has as many patches as the
# largest image that Qwen's processors keep.
_ANY_SIZE = 256
_VIDEO_FRAMES = 8
_SAM3_WINDOW = 24


def tower_grid(tower: Tower, keys: KeyReader) -> Grid:
    if tower.coordinates == "any-size":
        return Grid.of(dict.fromkeys(tower.axes, range(tower.first, tower.first + _ANY_SIZE)))
    sizes = _patch_counts(tower, keys) | {"time": _VIDEO_FRAMES}
    if tower.coordinates == "centres":
        return Grid.of({f"2π·{axis}": _centres(sizes[axis]) for axis in tower.axes})
    if tower.coordinates == "windows":
        return _squeezed_into_window(sizes, keys.size(_SAM3_WINDOW, "window_size"))
    extra = 1 if tower.coordinates == "patches-and-class" else 0
    return Grid.of({axis: range(sizes[axis] + extra) for axis in tower.axes})


def _patch_counts(tower: Tower, keys: KeyReader) -> dict[str, int]:
    image = keys.height_and_width(tower.image_size, "image_size")
    patch = keys.height_and_width(tower.patch_size, "patch_size")
    counts = {"height": image[0] // patch[0], "width": image[1] // patch[1]}
    if not all(counts.values()):
        raise InputError("its patch_size is larger than its image_size")
    return counts


def _centres(patches: int) -> Iterable[float]:
    """As DINOv3: the centres of the patches from −1 to 1, times 2π, each step in float32."""
    shares = (np.arange(patches, dtype=np.float32) + 0.5) / patches
    return map(float, np.float32(2 * math.pi) * (2 * shares - 1))


def _squeezed_into_window(sizes: dict[str, int], window: int) -> Grid:
    """SAM 3's global layers scale the image to the size of one window of the other layers.

    Its first axis runs over the first of `image_size`, though it calls that the width.
    """
    step = np.float32(window / sizes["height"])
    first, second = (np.arange(sizes[axis], dtype=np.float32) for axis in ("height", "width"))
    return Grid.of({"width": map(float, first * step), "height": map(float, second * step)})
