"""Finding a C or C++ function: in a library that is given, or in a source file that is compiled."""

import sys
from pathlib import Path
from typing import Any, NamedTuple

from cffi import FFI

from ropecheck.core.errors import InputError
from ropecheck.core.files import naming, require_file
from ropecheck.core.port_target import Target
from ropecheck.ports.declare.compiler import flags_from, run_compiler
from ropecheck.ports.declare.cxx_header import CxxFunction
from ropecheck.ports.declare.header import read_c_prototype
from ropecheck.ports.declare.prototype import Prototype, typed_prototype
from ropecheck.ports.declare.signature import Signature
from ropecheck.ports.load.library import open_library

MAX_SOURCE_BYTES = 16 << 20
# A compiled source file exports this one variable, which points to the function. So the function
# may be static or inline, and the linker drops whatever else the file has, with its dependencies.
_POINTER = "ropecheck_function"
_EXPORTED = '__attribute__((visibility("default")))'
_ONLY_WHAT_IS_USED = (
    *("-fvisibility=hidden", "-ffunction-sections", "-fdata-sections"),
    # A missing function is then a build error, and no crash that the kernel is blamed for.
    "-Wl,-dead_strip" if sys.platform == "darwin" else "-Wl,--gc-sections,--no-undefined",
)


class NativeFunction(NamedTuple):
    """`address` is a cffi pointer, which is valid as long as `library` is kept."""

    prototype: Prototype
    address: Any
    library: Any


def compile_source(target: Target, signature: Signature | None, out: Path) -> Prototype | None:
    """Build the library `out`. With no function named, the file exports `ropecheck_port` itself."""
    source, name = Path(target.location), target.function
    require_file(source, MAX_SOURCE_BYTES)
    link = ["-shared", "-fPIC", "-o", str(out), *flags_from("LDFLAGS"), "-lm"]
    if not name:
        run_compiler("c" if source.suffix in (".c", ".h") else "c++", source, link)
        return None
    link += _ONLY_WHAT_IS_USED
    as_c = None
    if source.suffix in (".c", ".h"):
        try:
            prototype = read_c_prototype(source, name)
            # The declaration makes C emit an inline function.
            export = f"extern __typeof__({name}) {name}; {_EXPORTED} void *{_POINTER} = {name};"
            run_compiler("c", source, link, export)
        except InputError as error:
            if source.suffix == ".c":
                raise
            as_c = error
        else:
            return prototype._replace(symbol=_POINTER)
    function, prototype = _read_cxx(source, name, signature, as_c)
    export = f'extern "C" {{ {_EXPORTED} auto {_POINTER} = ropecheck_chosen; }}'
    run_compiler("c++", source, link, function.selection() + export)
    return prototype._replace(symbol=_POINTER)


def compiled_function(library: Path, prototype: Prototype) -> NativeFunction:
    """The function in a library that `compile_source` built."""
    ffi = FFI()
    ffi.cdef(f"extern void *{_POINTER};")
    opened = open_library(ffi, library)
    return NativeFunction(prototype, getattr(opened, _POINTER), opened)


def library_function(
    library: Path, name: str, header: Path | None, signature: Signature | None
) -> NativeFunction:
    """The prototype comes from the header, as C or else as C++. Without one, from `--args`."""
    if header is None:
        if signature is None:
            raise InputError(
                f"describe {name} with typed --args, such as x:f32,heads:i32,pos:i64, "
                "or name the header that declares it with --header"
            )
        found = _exported(library, typed_prototype(name, signature))
    else:
        found = _declared(library, name, header, signature)
    if found is None:
        raise InputError(
            f'it exports no {name}. In Rust, mark it #[no_mangle] and extern "C". In C++, give '
            "the header that declares it, and let the library export it"
        )
    return found


def _declared(
    library: Path, name: str, header: Path, signature: Signature | None
) -> NativeFunction | None:
    with naming(f"header {header}"):
        require_file(header, MAX_SOURCE_BYTES)
    try:
        in_c, as_c = read_c_prototype(header, name), None
    except InputError as error:
        in_c, as_c = None, error
    # A header that is valid C may still belong to a C++ library, whose names are mangled.
    if in_c is not None and (found := _exported(library, in_c)):
        return found
    try:
        with naming(f"header {header}"):
            _, prototype = _read_cxx(header, name, signature, as_c)
    except InputError:
        if in_c is None:
            raise
        return None
    return _exported(library, prototype)


def _read_cxx(
    file: Path, name: str, signature: Signature | None, as_c: InputError | None
) -> tuple[CxxFunction, Prototype]:
    """`as_c` is why the file could not be read as C, if that was tried."""
    try:
        function = CxxFunction(file, name, signature)
        return function, function.prototype()
    except InputError as error:
        if as_c is None or str(as_c) == str(error):
            raise
        raise InputError(f"as C, {as_c}; as C++, {error}") from error


def _exported(library: Path, prototype: Prototype) -> NativeFunction | None:
    if not prototype.symbol.isidentifier():
        return None
    ffi = FFI()
    ffi.cdef(f"void {prototype.symbol}(void);")
    opened = open_library(ffi, library)
    address = getattr(opened, prototype.symbol, None)
    return None if address is None else NativeFunction(prototype, address, opened)
