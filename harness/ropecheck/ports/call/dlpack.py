"""Reading an array of any library through DLPack. numpy does it, but for bfloat16."""

from functools import cache
from typing import Any

import numpy as np

from ropecheck.core.arrays import Array, numpy_dtype

_CPU = 1
_UNSIGNED, _BFLOAT = 1, 4
# dlpack.h's DLTensor as far as its type's code, and the two structs that hold one.
_DECLARATIONS = """
typedef struct { void *data; int32_t device[2]; int32_t ndim; uint8_t code; } tensor;
typedef struct { tensor tensor; } dltensor;
typedef struct { uint32_t version[2]; void *owner[2]; uint64_t flags; tensor tensor; }
    dltensor_versioned;
const char *PyCapsule_GetName(void *capsule);
void *PyCapsule_GetPointer(void *capsule, const char *name);
"""


def from_dlpack(value: Any) -> Array:
    source = _AsBits(value)
    array = np.from_dlpack(source)
    return array.view(numpy_dtype("bfloat16")) if source.is_bfloat16 else array


class _AsBits:
    """Exports an array on the CPU, with bfloat16 called an unsigned integer."""

    def __init__(self, value: Any) -> None:
        self._value, self.is_bfloat16 = value, False

    def __dlpack_device__(self) -> tuple[int, int]:
        return _CPU, 0

    def __dlpack__(self, **options: Any) -> Any:
        if self._value.__dlpack_device__()[0] != _CPU:
            options |= {"dl_device": (_CPU, 0), "copy": True}
        capsule = self._value.__dlpack__(**options)
        if type(capsule).__name__ != "PyCapsule":
            raise TypeError(f"__dlpack__ returned a {type(capsule).__name__}")
        ffi, python = _interpreter()
        pointer = ffi.cast("void *", id(capsule))
        name = python.PyCapsule_GetName(pointer)
        held = ffi.cast(
            f"{ffi.string(name).decode()} *", python.PyCapsule_GetPointer(pointer, name)
        )
        if held.tensor.code == _BFLOAT:
            held.tensor.code, self.is_bfloat16 = _UNSIGNED, True
        return capsule


@cache
def _interpreter() -> tuple[Any, Any]:
    from cffi import FFI

    ffi = FFI()
    ffi.cdef(_DECLARATIONS)
    return ffi, ffi.dlopen(None)
