"""Keys stored in 8 bits or fewer and read back, as engines do it."""

import ml_dtypes
import numpy as np

F = np.float32
FLOAT8 = {
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e4m3fnuz": ml_dtypes.float8_e4m3fnuz,
    "e5m2": ml_dtypes.float8_e5m2,
}


def peaks(x, by):
    if by == "block":
        blocks = np.abs(x).reshape(-1, 32).max(axis=1)
        return np.repeat(blocks, 32).reshape(x.shape)
    axes = {"tensor": None, "head": (0, 2), "token": (1, 2), "token and head": 2}[by]
    return np.abs(x).max(axis=axes, keepdims=True)


def quantised(x, form, by="tensor"):
    """`by` is a fixed scale, or says over what each peak is taken."""
    x = x.astype(F)
    if form in ("q8_0", "q4_0"):
        return _in_ggml(x.reshape(-1, 32), form).reshape(x.shape)
    largest = F(127 if form == "int8" else ml_dtypes.finfo(FLOAT8[form]).max)
    if by == "powers of two":
        scale = np.exp2(np.ceil(np.log2(peaks(x, "block") / largest)))
    else:
        scale = peaks(x, by) / largest if isinstance(by, str) else F(by)
    if form == "int8":
        return np.rint(x / scale).clip(-128, 127) * scale
    return (x / scale).clip(-largest, largest).astype(FLOAT8[form]).astype(F) * scale


def _in_ggml(blocks, form):
    peak = np.take_along_axis(blocks, np.abs(blocks).argmax(axis=1)[:, None], axis=1)
    scale = np.abs(peak) / F(127) if form == "q8_0" else peak / F(-8)
    codes = np.rint(blocks / np.where(scale, scale, 1)).clip(
        *((-127, 127) if form == "q8_0" else (-8, 7))
    )
    return codes * scale.astype(np.float16).astype(F)
