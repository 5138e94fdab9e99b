"""Finding ggml's and llama.cpp's shared libraries, and the C declarations that their users share.

The libraries may come from an installed prefix, a conda environment, a llama.cpp build directory or
release archive, Homebrew, or the llama-cpp-python package.
"""

import os
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import cffi

from ropecheck.core.errors import InputError

# The values of `enum ggml_type`, by the names that llama.cpp's flags use.
TYPES = {
    "f32": 0,
    "f16": 1,
    "bf16": 30,
    "i32": 26,
    "i64": 27,
    "q4_0": 2,
    "q4_1": 3,
    "q5_0": 6,
    "q5_1": 7,
    "q8_0": 8,
    "iq4_nl": 20,
}
# The types that numpy has too, by numpy's names.
NUMPY_TYPES = {"float32": 0, "float16": 1, "bfloat16": 30, "int32": 26, "int64": 27}

_VARIABLE = "ROPECHECK_GGML"
_REMEDY = f"set {_VARIABLE} to llama.cpp's install prefix or build directory"
_SUBFOLDERS = (
    *("lib", "lib64", "bin", ".", "build/bin", "libexec"),
    # Homebrew has ggml in a formula of its own, with the backends in libexec.
    *("opt/llama.cpp/lib", "opt/ggml/lib", "opt/ggml/libexec", "../ggml/lib", "../ggml/libexec"),
)

ffi = cffi.FFI()
ffi.cdef("""
    typedef struct tensor {
        int type; void *buffer; int64_t ne[4]; size_t nb[4];
        int op; int32_t op_params[16]; int32_t flags;
        struct tensor *src[10]; struct tensor *view_src;
    } tensor;  // It has more fields, and is only ever pointed to.

    const char *ggml_version(void);
    int ggml_backend_score(void);
""")


def library_folders() -> list[Path]:
    """The folders of the first installation that has ggml in it."""
    roots = list(_roots())
    for root in roots:
        # Not resolved, because Homebrew's opt/ holds links to folders that lie elsewhere.
        paths = (Path(os.path.normpath(root / name)) for name in _SUBFOLDERS)
        folders = [path for path in paths if path.is_dir()]
        if _files(folders, "libggml-base"):
            return folders
    searched = f" in {' or '.join(map(str, roots))}" if roots else ""
    raise InputError(f"ggml's and llama.cpp's libraries were not found{searched}: {_REMEDY}")


def find_library(name: str) -> Path:
    """The path of a library such as "libllama"."""
    folders = library_folders()
    if found := _files(folders, name):
        return found[0]
    raise InputError(f"{name} was not found beside ggml in {folders[0]}: {_REMEDY}")


def open_library(path: Path, *symbols: str) -> Any:
    """Refuses a library that lacks one of `symbols`, as an old release does."""
    try:
        library: Any = ffi.dlopen(str(path))
    except OSError as error:
        raise InputError(f"{path} cannot be opened: {error}") from error
    for symbol in symbols:
        if not hasattr(library, symbol):
            raise InputError(
                f"this version of llama.cpp is not supported: {path} has no {symbol}; "
                "install build 9222 or a later one"
            )
    return library


def open_cpu_backend() -> Any:
    """ggml's CPU backend. Release builds have one for each kind of CPU, which score themselves."""
    folders = library_folders()
    variants = _files(folders, "libggml-cpu-*")
    if _files(folders, "libggml-cpu") or not variants:
        return open_library(find_library("libggml-cpu"))
    return max(map(open_library, variants), key=lambda backend: backend.ggml_backend_score())


def text_of(pointer: Any) -> str:
    return os.fsdecode(ffi.string(pointer))


def _roots() -> Iterator[Path]:
    if named := os.environ.get(_VARIABLE):
        yield Path(named).expanduser().absolute()
        return
    if conda := os.environ.get("CONDA_PREFIX"):
        yield Path(conda)
    if (package := find_spec("llama_cpp")) and package.origin:
        yield Path(package.origin).parent
    if homebrew := os.environ.get("HOMEBREW_PREFIX"):
        yield Path(homebrew)


def _files(folders: list[Path], pattern: str) -> list[Path]:
    """On macOS, libraries end in .dylib but loadable backends in .so."""
    patterns = (f"{pattern}.so", f"{pattern}.dylib")
    return [path for folder in folders for each in patterns for path in sorted(folder.glob(each))]
