"""ggml's tensor types, as GGUF files and llama.cpp's saved caches number them."""

from types import ModuleType
from typing import NamedTuple

import numpy as np

from ropecheck.core.arrays import Array, numpy_dtype
from ropecheck.core.errors import InputError

_FLOATS = {0: "float32", 1: "float16", 30: "bfloat16"}


class GgmlType(NamedTuple):
    """Each run of `block` values takes `block_bytes`. `name` is numpy's, or such as `q4_0`."""

    number: int
    name: str
    block: int
    block_bytes: int

    @property
    def is_quantised(self) -> bool:
        return self.number not in _FLOATS

    def bytes_for(self, values: int) -> int:
        """Rounded up to whole blocks."""
        return -(-values // self.block) * self.block_bytes

    def decode(self, rows: Array) -> Array:
        """From uint8 `[rows, bytes]` to their values: float32 if the type is quantised."""
        rows = np.ascontiguousarray(rows)
        if not self.is_quantised:
            return rows.view(numpy_dtype(self.name))
        gguf = _gguf()
        try:
            with np.errstate(all="ignore"):
                return np.asarray(gguf.dequantize(rows, gguf.GGMLQuantizationType(self.number)))
        except NotImplementedError:
            raise InputError(f"the gguf package cannot read the type {self.name}") from None


def ggml_type(number: int) -> GgmlType:
    if name := _FLOATS.get(number):
        return GgmlType(number, name, 1, numpy_dtype(name).itemsize)
    gguf = _gguf()
    if number not in gguf.GGML_QUANT_SIZES:
        raise InputError(f"the gguf package does not know ggml's type {number}")
    name = gguf.GGMLQuantizationType(number).name.lower()
    return GgmlType(number, name, *gguf.GGML_QUANT_SIZES[number])


def _gguf() -> ModuleType:
    try:
        import gguf
    except ImportError:
        raise InputError("reading quantised tensors needs: pip install 'ropecheck[gguf]'") from None
    module: ModuleType = gguf
    return module
