"""safetensors files: mapped when read, and the same bytes each time when written."""

import json
import mmap
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from ropecheck.core.arrays import Array, numpy_dtype
from ropecheck.core.errors import InputError
from ropecheck.core.files import naming, require_file, write_atomically

SUFFIX = ".safetensors"
MAX_FILE_BYTES = 5 << 28  # the largest case with its outputs, and room for its positions
_PLAIN_TYPES = {
    f"{kind.upper()}{8 * size}": f"<{kind}{size}"
    for kind, sizes in (("f", (2, 4, 8)), ("i", (1, 2, 4, 8)), ("u", (1, 2, 4, 8)))
    for size in sizes
}


def read_tensors(path: Path) -> tuple[dict[str, Array], dict[str, str]]:
    """Read-only views of the file's tensors, and its metadata. Call it under `naming`."""
    require_file(path, MAX_FILE_BYTES)
    with path.open("rb") as file:
        try:
            with safe_open(path, "numpy") as checked:
                metadata = checked.metadata() or {}
        except SafetensorError as error:
            raise InputError(f"truncated, or not a safetensors file ({error})") from error
        # The library would copy each tensor. It has vouched for the offsets, so map them instead.
        mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    start = 8 + int.from_bytes(mapped[:8], "little")
    header = json.loads(mapped[8:start])
    header.pop("__metadata__", None)
    data = np.frombuffer(mapped, np.uint8, offset=start)
    tensors = {}
    for name, entry in header.items():
        code = entry["dtype"]
        if code != "BF16" and code not in _PLAIN_TYPES:
            raise InputError(f"{name} has the unsupported dtype {code}")
        dtype = numpy_dtype("bfloat16") if code == "BF16" else np.dtype(_PLAIN_TYPES[code])
        tensors[name] = data[slice(*entry["data_offsets"])].view(dtype).reshape(entry["shape"])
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
