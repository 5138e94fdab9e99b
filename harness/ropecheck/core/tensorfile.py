"""safetensors files: mapped when read, and the same bytes each time when written."""

import json
import mmap
import weakref
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from ropecheck.core.arrays import Array
from ropecheck.core.errors import InputError
from ropecheck.core.files import naming, require_file, write_atomically

SUFFIX = ".safetensors"
MAX_FILE_BYTES = 5 << 28  # the largest case with its outputs, and room for its positions
_MAX_HEADER_BYTES = 100_000_000  # the format's own limit
_NUMPY_TYPES = {"BOOL": "?"} | {
    f"{kind.upper()}{8 * size}": f"<{kind}{size}"
    for kind, sizes in (("f", (2, 4, 8)), ("i", (1, 2, 4, 8)), ("u", (1, 2, 4, 8)))
    for size in sizes
}
_ML_DTYPES = {"BF16": "bfloat16", "F8_E4M3": "float8_e4m3fn", "F8_E5M2": "float8_e5m2"}
# A mapping keeps its file open, and macOS allows a process 256. Further files are read instead.
_MAX_MAPPINGS = 32
_mappings: weakref.WeakSet[mmap.mmap] = weakref.WeakSet()

# From an offset and a size to those bytes of a file, or fewer where it ends.
ReadBytes = Callable[[int, int], bytes]


class _Described(msgspec.Struct):
    dtype: str
    shape: tuple[int, ...]
    data_offsets: tuple[int, int]


class TensorEntry(NamedTuple):
    """One tensor of a header. `start` and `stop` are offsets from the start of the file."""

    type_code: str
    shape: tuple[int, ...]
    start: int
    stop: int

    @property
    def dtype(self) -> np.dtype[Any] | None:
        """None for a type that cannot be read."""
        if self.type_code in _ML_DTYPES:
            import ml_dtypes

            scalar_type: type[np.generic] = getattr(ml_dtypes, _ML_DTYPES[self.type_code])
            return np.dtype(scalar_type)
        return np.dtype(_NUMPY_TYPES[self.type_code]) if self.type_code in _NUMPY_TYPES else None


def read_header(read: ReadBytes) -> dict[str, TensorEntry]:
    """The tensors that a safetensors file lists. Only its header is read, so it may be remote."""
    size = int.from_bytes(read(0, 8), "little")
    if size > _MAX_HEADER_BYTES:
        raise InputError("a safetensors file is damaged; is it a Git LFS pointer?")
    try:
        listed = msgspec.json.decode(read(8, size), type=dict[str, Any])
        listed.pop("__metadata__", None)
        described = msgspec.convert(listed, dict[str, _Described])
    except msgspec.MsgspecError as error:
        raise InputError(f"a safetensors file is truncated or damaged ({error})") from error
    return {
        name: TensorEntry(each.dtype, each.shape, *(8 + size + at for at in each.data_offsets))
        for name, each in described.items()
    }


def read_tensors(
    path: Path, limit: int = MAX_FILE_BYTES
) -> tuple[dict[str, Array], dict[str, str]]:
    """Read-only views of the file's tensors, and its metadata. Call it under `naming`."""
    require_file(path, limit)
    # The library reports any failure to open a file as "No such file", so open it first.
    with path.open("rb") as file:
        try:
            with safe_open(path, "numpy") as checked:
                metadata = checked.metadata() or {}
        except SafetensorError as error:
            raise InputError(f"truncated, or not a safetensors file ({error})") from error
        # The library would copy each tensor. It has checked the offsets, so map them instead.
        content: mmap.mmap | bytes
        if len(_mappings) < _MAX_MAPPINGS:
            content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            _mappings.add(content)
        else:
            content = file.read()
    data = np.frombuffer(content, np.uint8)
    tensors = {}
    for name, entry in read_header(lambda offset, size: content[offset : offset + size]).items():
        if (dtype := entry.dtype) is None:
            raise InputError(f"{name} has the unsupported dtype {entry.type_code}")
        tensors[name] = data[entry.start : entry.stop].view(dtype).reshape(entry.shape)
    return tensors, metadata


def write_tensors(path: Path, tensors: Mapping[str, Array], key: str, value: object) -> None:
    """Write `value` as sorted JSON under the one metadata key; several would come in any order."""
    # The library saves a view's memory and ignores its strides.
    dense = {name: np.ascontiguousarray(tensor) for name, tensor in tensors.items()}
    write_atomically(path, save(dense, {key: json.dumps(value, sort_keys=True)}))


def tensor_files(directory: Path) -> list[Path]:
    """The safetensors files among `visible_files`."""
    return [file for file in visible_files(directory) if file.suffix.lower() == SUFFIX]


def visible_files(directory: Path) -> list[Path]:
    """The files and broken links at any depth, links followed, hidden ones left out."""
    found: list[Path] = []

    def visit(folder: Path, above: frozenset[Path]) -> None:
        real = folder.resolve()
        with naming(folder):
            entries = [] if real in above else sorted(folder.iterdir())
        for entry in entries:
            if entry.name.startswith("."):
                continue
            if entry.is_dir():
                visit(entry, above | {real})
            else:
                found.append(entry)

    visit(directory, frozenset())
    return found
