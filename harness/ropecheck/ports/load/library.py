"""Ports in a shared library, called as ropecheck.h describes."""

import json
from pathlib import Path
from typing import Any

from ropecheck._port_abi import ffi
from ropecheck.core.abi import DTYPE_CODES, c_spec, position_fields, unseen
from ropecheck.core.arrays import Array
from ropecheck.core.calls import PortFailure
from ropecheck.core.errors import InputError, Unsupported
from ropecheck.ports.call.frameworks import address
from ropecheck.ports.call.kernel import Frame, Kernel, Result
from ropecheck.ports.declare.traits import Traits


def open_library(interface: Any, path: Path) -> Any:
    """`interface` is the cffi `FFI` that declares its functions."""
    if not path.is_file():
        raise InputError("no such file")
    try:
        return interface.dlopen(str(path.resolve()))
    except OSError as error:
        raise InputError(str(error).partition(".  Additionally")[0]) from error


def library_kernel(path: Path, overrides: dict[str, Any]) -> Kernel:
    library = open_library(ffi, path)
    if not _exports(library, "ropecheck_port"):
        raise InputError(
            "it exports no ropecheck_port; see ropecheck.h in `ropecheck include`, or name another "
            "function after a colon, and describe it with --args"
        )
    flags = library.ropecheck_port_flags() if _exports(library, "ropecheck_port_flags") else 0
    tables = bool(flags & library.ROPECHECK_TABLES)
    if overrides.get("tables") and not tables:
        raise InputError("a library asks for tables itself, with ROPECHECK_TABLES")
    traits = Traits(
        tables=tables,
        batch=bool(flags & library.ROPECHECK_BATCH),
        strided=bool(flags & library.ROPECHECK_STRIDED),
        outputs=not flags & library.ROPECHECK_IN_PLACE,
        args="q,k,positions,cos,sin,spec" if tables else None,
    ).loaded(overrides)

    def invoke(frame: Frame) -> list[Result]:
        values = frame.values
        spec, q, k = values["spec"], values["q"], values["k"]
        if why := unseen(flags, spec, values["positions"]):
            raise Unsupported(why)
        struct, _alive = c_spec(ffi, spec)
        config = ffi.new("char[]", json.dumps(spec.to_config()).encode())
        out_q, out_k = values.get("out_q", q), values.get("out_k", k)
        fields = {
            "spec": struct,
            "dtype": DTYPE_CODES[q.dtype.name],
            "batch": values["batch"],
            "tokens": values["tokens"],
            "q": _tensor(q, out_q),
            "k": _tensor(k, out_k),
            "config_json": config,
            **position_fields(ffi, values["positions"]),
        }
        if tables:
            fields.update(cos=_pointer(values["cos"]), sin=_pointer(values["sin"]))
        call = ffi.new("ropecheck_call *", fields)
        status = library.ropecheck_port(call)
        message = ffi.string(call.message).decode(errors="replace")
        if status == library.ROPECHECK_UNSUPPORTED:
            raise Unsupported(message)
        if status != library.ROPECHECK_OK:
            raise PortFailure("raised", f"returned {status}: {message}".removesuffix(": "))
        return [Result(out, in_place=not traits.outputs) for out in (out_q, out_k)]

    return Kernel(traits, invoke)


def _exports(library: Any, name: str) -> bool:
    try:
        getattr(library, name)
    except ffi.error:  # not an AttributeError, so hasattr lets it through
        return False
    return True


def _pointer(array: Array) -> Any:
    return ffi.cast("void *", address(array))


def _tensor(given: Array, out: Array) -> dict[str, Any]:
    return {
        "in": _pointer(given),
        "out": _pointer(out),
        "heads": given.shape[-2],
        "token_stride": given.strides[-3] // given.itemsize,
        "head_stride": given.strides[-2] // given.itemsize,
    }
