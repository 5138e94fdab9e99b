"""Reading one function's prototype from a C header."""

import os
import re
import shlex
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from cffi import FFI, CDefError, FFIError

from ropecheck.core.errors import InputError
from ropecheck.core.files import naming, require_file
from ropecheck.core.installed import C_SOURCES

MAX_HEADER_BYTES = 16 << 20
_SECONDS = 60
# What compilers add to C. None of it changes how a function is called here.
_IGNORED = (
    *("__attribute__(x)", "__declspec(x)", "__asm__(x)", "__extension__"),
    *("restrict", "__restrict", "__restrict__", "__inline", "__inline__"),
)
_NARROW_TYPES = {
    "float16": ("_Float16", "__fp16", "__half"),
    "bfloat16": ("__bf16", "__nv_bfloat16"),
}
_NAMED_TYPES = {
    "float": "float32",
    "double": "float64",
    "_Bool": "bool",
    "_cffi_float_complex_t": "complex64",
    "float _Complex": "complex64",
    **{name: dtype for dtype, names in _NARROW_TYPES.items() for name in names},
}
# The preprocessor's mark of where the lines below it come from. Flag 3 is a system header's.
_LINE_MARK = re.compile(r'^# \d+ ".*"((?: \d)*)$')


class CParameter(NamedTuple):
    """`type` is numpy's name for it, or for what it points to; else it is its name in C."""

    text: str
    name: str | None
    type: str
    is_pointer: bool
    is_const: bool


class Prototype(NamedTuple):
    name: str
    parameters: list[CParameter]
    result: str
    ffi: Any


def read_prototype(header: Path, name: str) -> Prototype:
    with naming(f"header {header}"):
        require_file(header, MAX_HEADER_BYTES)
        ffi = FFI()
        for names in _NARROW_TYPES.values():
            ffi.cdef("".join(f"typedef struct {each}_ {each};" for each in names))
        call = re.compile(rf"\b{re.escape(name)}\s*\((.*)\)", re.DOTALL)
        for declaration in _declarations(_preprocessed(header)):
            if declaration.startswith(("typedef", "enum", "struct")) and "(" not in declaration:
                # A type that cannot be read matters only if the function uses it.
                with suppress(CDefError, FFIError, NotImplementedError):
                    ffi.cdef(declaration + ";")
            elif found := call.search(declaration):
                return _prototype(ffi, name, declaration, found)
        raise InputError(f"it declares no function {name}")


def _preprocessed(header: Path) -> str:
    """With its macros and its own includes, but without the system's: cffi knows their types."""
    compiler = shlex.split(os.environ.get("CC") or "cc")
    flags = ["-E", "-x", "c", f"-I{C_SOURCES}", *(f"-D{word}=" for word in _IGNORED)]
    try:
        done = subprocess.run(
            [*compiler, *flags, header.absolute()],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise InputError(f"reading it needs a C compiler, cc or $CC: {error}") from error
    if done.returncode:
        errors = [line for line in done.stderr.splitlines() if "error" in line]
        raise InputError(f"the preprocessor failed: {''.join(errors[:1]) or done.stderr.strip()}")
    own_lines, is_own = [], True
    for line in done.stdout.splitlines():
        if mark := _LINE_MARK.match(line):
            flags = mark[1].split()
            # GCC also marks a system macro, such as bool, in the middle of the user's own file.
            is_own = "3" not in flags if {"1", "2"} & {*flags} else is_own
        elif is_own and not line.lstrip().startswith("#"):
            own_lines.append(line)
    return " ".join(own_lines)


def _declarations(text: str) -> Iterator[str]:
    """The statements at the top level. A function's definition is cut down to its prototype."""
    text = re.sub(r"""(["'])(?:\\.|(?!\1).)*\1""", '""', text)
    start, depth, body = 0, 0, None
    for mark in re.finditer(r"[;{}]", text):
        head = text[start : mark.start()].strip()
        if mark[0] == "{" and depth == 0 and head == 'extern ""':
            start = mark.end()
        elif mark[0] == "{":
            body = head if depth == 0 and head.endswith(")") else body
            depth += 1
        elif mark[0] == "}" and depth:
            depth -= 1
            if depth == 0 and body is not None:
                yield body
                start, body = mark.end(), None
        elif depth == 0:
            yield head
            start = mark.end()


def _prototype(ffi: Any, name: str, declaration: str, found: re.Match[str]) -> Prototype:
    result = re.sub(r'\b(extern|static|inline)\b|""', "", declaration[: found.start()])
    # The length of an array parameter may name another parameter, and means nothing to the call.
    listed = re.sub(r"(\w+)\s*\[[^][]*\]", r"*\1", found[1])
    texts = [" ".join(text.split()) for text in listed.split(",")]
    try:
        ffi.cdef(f"{result} {name}({listed});")
        function = ffi.typeof(f"{result} (*)({listed})")
    except (CDefError, FFIError, NotImplementedError) as error:
        problem = " ".join(str(error).split())
        raise InputError(f"the prototype of {name} cannot be read: {problem}") from error
    if function.ellipsis:
        raise InputError(f"{name} takes a variable number of arguments")
    parameters = [_parameter(ffi, *pair) for pair in zip(texts, function.args, strict=False)]
    return Prototype(name, parameters, _type_name(ffi, function.result), ffi)


def _parameter(ffi: Any, text: str, ctype: Any) -> CParameter:
    is_pointer = ctype.kind == "pointer"
    words = [word for word in re.findall(r"\w+", text) if word != "const"]
    name = words[-1] if len(words) > 1 and not text.endswith("*") else None
    is_const = is_pointer and "*" in text and "const" in text.partition("*")[0].split()
    kind = _type_name(ffi, ctype.item if is_pointer else ctype)
    return CParameter(text, name, kind, is_pointer, is_const)


def _type_name(ffi: Any, ctype: Any) -> str:
    name = str(ctype.cname)
    if name in _NAMED_TYPES:
        return _NAMED_TYPES[name]
    if ctype.kind not in ("primitive", "enum") or name == "char" or "double" in name:
        return name
    sign = "int" if int(ffi.cast(ctype, -1)) < 0 else "uint"
    return f"{sign}{8 * ffi.sizeof(ctype)}"
