"""Ports in a shared library, called as ropecheck.h describes."""

import json
from pathlib import Path
from typing import Any

from ropecheck._port_abi import ffi
from ropecheck.abi import DTYPE_CODES, c_spec
from ropecheck.arrays import Array
from ropecheck.calls import PortFailure
from ropecheck.errors import InputError, Unsupported
from ropecheck.runners.buffers import Frame
from ropecheck.runners.local import Kernel, Result
from ropecheck.runners.traits import Traits
from ropecheck.spec import RopeSpec


def library_kernel(path: Path) -> Kernel:
    if not path.is_file():
        raise InputError("no such file")
    try:
        library = ffi.dlopen(str(path.resolve()))
    except OSError as error:
        raise InputError(str(error).partition(".  Additionally")[0]) from error
    if not _exports(library, "ropecheck_port"):
        raise InputError("it exports no ropecheck_port; see ropecheck.h in `ropecheck include`")
    flags = library.ropecheck_port_flags() if _exports(library, "ropecheck_port_flags") else 0
    traits = Traits(
        tables=bool(flags & library.ROPECHECK_TABLES),
        batch=bool(flags & library.ROPECHECK_BATCH),
        strided=bool(flags & library.ROPECHECK_STRIDED),
        outputs=not flags & library.ROPECHECK_IN_PLACE,
    )

    def invoke(frame: Frame, spec: RopeSpec) -> list[Result]:
        struct, _alive = c_spec(ffi, spec)
        config = ffi.new("char[]", json.dumps(spec.to_config()).encode())
        out_q, out_k = frame.out or (frame.q, frame.k)
        fields = {
            "spec": struct,
            "dtype": DTYPE_CODES[frame.q.dtype.name],
            "batch": len(frame.q) if traits.batch else 1,
            "tokens": frame.q.shape[-3],
            "positions": _pointer(frame.positions),
            "q": _tensor(frame.q, out_q),
            "k": _tensor(frame.k, out_k),
            "config_json": config,
        }
        fields.update(zip(("cos", "sin"), map(_pointer, frame.tables or ()), strict=False))
        call = ffi.new("ropecheck_call *", fields)
        status = library.ropecheck_port(call)
        message = ffi.string(call.message).decode(errors="replace")
        if status == library.ROPECHECK_UNSUPPORTED:
            raise Unsupported(message)
        if status != library.ROPECHECK_OK:
            raise PortFailure("raised", f"returned {status}: {message}".removesuffix(": "))
        return [Result(out, in_place=frame.out is None) for out in (out_q, out_k)]

    return Kernel(traits, invoke)


def _exports(library: Any, name: str) -> bool:
    try:
        getattr(library, name)
    except ffi.error:  # not an AttributeError, so hasattr lets it through
        return False
    return True


def _pointer(array: Array) -> Any:
    return ffi.cast("void *", array.__array_interface__["data"][0])


def _tensor(given: Array, out: Array) -> dict[str, Any]:
    return {
        "in": _pointer(given),
        "out": _pointer(out),
        "heads": given.shape[-2],
        "token_stride": given.strides[-3] // given.itemsize,
        "head_stride": given.strides[-2] // given.itemsize,
    }
