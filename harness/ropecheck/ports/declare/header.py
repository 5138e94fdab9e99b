"""Reading one function's prototype from a C header or source file."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from cffi import FFI, CDefError, FFIError

from ropecheck.core.errors import InputError
from ropecheck.ports.declare.c_text import (
    FunctionText,
    declarations,
    function_text,
    parameter_name,
    split_by_origin,
)
from ropecheck.ports.declare.compiler import run_compiler
from ropecheck.ports.declare.prototype import NARROW_TYPE_NAMES, CParameter, Prototype

_UNREADABLE = (CDefError, FFIError, NotImplementedError)
# What compilers add to C. None of it changes how a function is called here.
_IGNORED = (
    *("__attribute__(x)", "__declspec(x)", "__asm__(x)", "__extension__", "__cdecl"),
    *("restrict", "__restrict", "__restrict__", "__inline", "__inline__", "register"),
)
_NAMED_TYPES = {
    "float": "float32",
    "double": "float64",
    "_Bool": "bool",
    "_cffi_float_complex_t": "complex64",
    "float _Complex": "complex64",
    **{name: dtype for dtype, names in NARROW_TYPE_NAMES.items() for name in names},
}
# `x[n][m]` or `(*x)[m]`. A length may name another parameter, and means nothing to the call.
_ARRAY = re.compile(r"(?:\(\s*\*\s*(\w*)\s*\)|(\w*))(?:\s*\[[^][]*\])+$")
_TYPEDEF_NAME = re.compile(r"typedef\b.*?(?:\(\s*\*\s*(\w+)\s*\)\s*\(.*|(\w+))")


def read_c_prototype(header: Path, name: str) -> Prototype:
    """Only the function's own declaration, and the types that it uses, have to be valid C."""
    ignored = [f"-D{word}=" for word in _IGNORED]
    text = split_by_origin(run_compiler("c", header, ["-E", *ignored]))
    types = _Types(text.system)
    for _, declaration in declarations(text.own):
        if function := function_text(declaration, name):
            return _prototype(types, name, function)
        if declaration.startswith(("typedef", "enum", "struct")):
            types.declare(declaration)
    raise InputError(f"it declares no function {name}")


class _Types:
    """The types that cffi has been told of. It is told of a system header's only on demand."""

    def __init__(self, system: str) -> None:
        self.ffi = FFI()
        for names in NARROW_TYPE_NAMES.values():
            self.ffi.cdef("".join(f"typedef struct {each}_ {each};" for each in names))
        self._system = {
            name: text for _, text in declarations(system) if (name := _typedef_name(text))
        }

    def declare(self, declaration: str) -> None:
        """A typedef that cannot be read becomes opaque, which is enough for a pointer to it."""
        self.declare_system_types_in(declaration)
        try:
            self.ffi.cdef(declaration + ";")
        except _UNREADABLE:
            if name := _typedef_name(declaration):
                with suppress(*_UNREADABLE):
                    self.ffi.cdef(f"typedef ... {name};")

    def declare_system_types_in(self, text: str) -> None:
        for word in re.findall(r"\w+", text):
            if declaration := self._system.pop(word, None):
                try:
                    self.ffi.typeof(word)
                except _UNREADABLE:
                    self.declare(declaration)


def _typedef_name(declaration: str) -> str | None:
    found = _TYPEDEF_NAME.fullmatch(declaration)
    return (found[1] or found[2]) if found else None


def _prototype(types: _Types, name: str, function: FunctionText) -> Prototype:
    result = re.sub(r'\b(extern|static|inline)\b|""', "", function.before)
    texts = [_ARRAY.sub(_as_pointer, text) for text in function.parameters]
    pointer = f"{result} (*)({', '.join(texts) or 'void'})"
    types.declare_system_types_in(pointer)
    try:
        ctype = types.ffi.typeof(pointer)
    except _UNREADABLE as error:
        problem = " ".join(str(error).split())
        raise InputError(f"the prototype of {name} cannot be read: {problem}") from error
    if ctype.ellipsis:
        raise InputError(f"{name} takes a variable number of arguments")
    parameters = [_parameter(types.ffi, *pair) for pair in zip(texts, ctype.args, strict=True)]
    return Prototype(name, name, parameters, _type_name(types.ffi, ctype.result))


def _as_pointer(array: re.Match[str]) -> str:
    is_unnamed = parameter_name(array.string) is None and array[1] is None
    return f"{array[2]} *" if is_unnamed else f"*{array[1] or array[2] or ''}"


def _parameter(ffi: Any, text: str, ctype: Any) -> CParameter:
    is_const = "*" in text and "const" in text.partition("*")[0].split()
    kind = _type_name(ffi, ctype.item if ctype.kind == "pointer" else ctype)
    is_pointer = ctype.kind in ("pointer", "function")
    return CParameter(text, parameter_name(text), kind, is_pointer, is_const)


def _type_name(ffi: Any, ctype: Any) -> str:
    name = str(ctype.cname)
    if name in _NAMED_TYPES:
        return _NAMED_TYPES[name]
    if ctype.kind not in ("primitive", "enum") or name == "char" or "double" in name:
        return name
    sign = "int" if int(ffi.cast(ctype, -1)) < 0 else "uint"
    return f"{sign}{8 * ffi.sizeof(ctype)}"
