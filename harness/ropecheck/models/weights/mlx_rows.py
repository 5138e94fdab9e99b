"""The rows of a matrix that MLX quantised: codes packed into 32-bit words, and group scales."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ropecheck.core.arrays import Array
from ropecheck.models.weights.rows import Matrix

# For each mode but the affine one, the types of its codes and of its scales in ml_dtypes.
_FLOAT_MODES = {
    "mxfp4": ("float4_e2m1fn", "float8_e8m0fnu"),
    "mxfp8": ("float8_e4m3fn", "float8_e8m0fnu"),
    "nvfp4": ("float4_e2m1fn", "float8_e4m3fn"),
}

# Gives rows `start` to `stop` of a tensor, in its stored type.
StoredRows = Callable[[int, int], Array]


def mlx_matrix(
    module: str, rows: int, stored: Mapping[str, StoredRows], quantization: Mapping[str, Any]
) -> Matrix | None:
    """None unless the files and the config's `quantization` describe this module's weight."""
    own = quantization.get(module)
    settings = own if isinstance(own, dict) else quantization
    bits, mode = settings.get("bits"), settings.get("mode", "affine")
    words, scales, biases = (stored.get(f"{module}.{x}") for x in ("weight", "scales", "biases"))
    is_known = biases is not None if mode == "affine" else mode in _FLOAT_MODES
    if not (words and scales and is_known and isinstance(bits, int) and 1 <= bits <= 8):
        return None

    def read(start: int, stop: int, columns: int | None = None) -> Array:
        packed, scale = words(start, stop).view(np.uint8), scales(start, stop)
        width = packed.shape[1] * 8 // bits
        codes = _unpacked(packed, bits, min(columns or width, width))
        group = np.arange(codes.shape[1]) // (width // scale.shape[1])
        if biases is None or mode != "affine":
            of_codes, of_scales = _FLOAT_MODES[mode]
            return np.asarray(_floats(codes, of_codes) * _floats(scale, of_scales)[:, group])
        bias = biases(start, stop).astype(np.float32)
        return np.asarray(codes * scale.astype(np.float32)[:, group] + bias[:, group])

    return Matrix(rows, read)


def _unpacked(packed: Array, bits: int, count: int) -> Array:
    """Each row is one stream of bits, the lowest first, so a code may span two words."""
    stream = np.unpackbits(packed, axis=1, count=count * bits, bitorder="little")
    codes = np.packbits(stream.reshape(len(packed), count, bits), axis=2, bitorder="little")
    return np.asarray(codes[..., 0])


def _floats(codes: Array, name: str) -> Array:
    import ml_dtypes

    return np.asarray(np.ascontiguousarray(codes).view(getattr(ml_dtypes, name)), np.float32)
