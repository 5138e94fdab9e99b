"""From the types that tensors were saved in to the type that their rotation is judged in."""

import numpy as np

from ropecheck.core.arrays import FORMATS, Array, numpy_dtype
from ropecheck.core.errors import InputError
from ropecheck.core.narrowing import fits, sixteen_bit_type


def as_floats(tensor: Array, dtype: str | None) -> Array:
    """numpy has no bfloat16, so its bits are often saved as 16-bit integers."""
    name = tensor.dtype.name
    if name in ("uint16", "int16"):
        if dtype not in ("bfloat16", "float16"):
            raise InputError(
                f"it is {name}; if those are the bits of floats, give --dtype bfloat16 or float16"
            )
        return tensor.view(numpy_dtype(dtype))
    if name.startswith("float8"):
        return tensor.astype(numpy_dtype("bfloat16"))  # which holds every 8-bit float
    if name not in (*FORMATS, "float64"):
        raise InputError(f"it is {name}, which is no float type")
    return tensor


def computed_type(
    before: Array, after: Array, stated: str | None, *, is_quantised: bool
) -> tuple[str, str | None]:
    """The type to judge the input and the output in, and a note on how it was found."""
    if is_quantised:
        # Outputs that were stored and read back no longer show the type.
        return stated or sixteen_bit_type([before]) or "float32", None
    if stated is not None:
        if after.dtype.name != "float64" and not fits(after, stated):
            raise InputError(f"its outputs are not {stated} values, as --dtype says")
        return stated, None
    if dtype := sixteen_bit_type([before, after]):
        if before.dtype.name == after.dtype.name == dtype:
            return dtype, None
        wide = max(before.dtype, after.dtype, key=lambda each: each.itemsize)
        return dtype, (
            f"The values were saved as {wide}, but all are {dtype} values, and were judged as "
            "such. --dtype float32 turns that off."
        )
    if before.dtype == after.dtype and before.dtype.name in FORMATS:
        narrow = sixteen_bit_type([after]) if np.any(after) else None
        return before.dtype.name, narrow and (
            f"The outputs are all {narrow} values, and the inputs are not. If the rotation is "
            f"meant to run in that type, give --dtype {narrow}."
        )
    dtype = after.dtype.name if after.dtype.name in FORMATS else "float32"
    return dtype, f"The inputs are {before.dtype} and the outputs {after.dtype}: judged as {dtype}."
