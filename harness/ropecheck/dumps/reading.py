"""Reading the tensors of a dump: .npy, .npz, safetensors, .pt or raw bytes."""

import math
import pickle
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ropecheck.cases.case import MAX_ELEMENTS
from ropecheck.core.arrays import Array, numpy_dtype
from ropecheck.core.errors import InputError
from ropecheck.core.files import naming, require_file
from ropecheck.core.tensorfile import MAX_FILE_BYTES, SUFFIX, read_tensors
from ropecheck.ports.call.frameworks import to_numpy

MAX_TENSOR_ELEMENTS = MAX_ELEMENTS // 2


class RawFormat(NamedTuple):
    """What a file of bare little-endian values cannot say of itself."""

    shape: Sequence[int] | None = None
    dtype: str | None = None


def split_name(text: str | Path) -> tuple[Path, str | None]:
    """The file of `FILE` or `FILE:NAME`, and the name of the one tensor that is wanted of it."""
    file, colon, name = str(text).rpartition(":")
    if colon and not Path(text).exists():
        return Path(file), name
    return Path(text), None


def read_dump(
    text: str | Path,
    raw: RawFormat,
    max_elements: int = MAX_TENSOR_ELEMENTS,
    max_bytes: int = MAX_FILE_BYTES,
) -> dict[str, Array]:
    """The tensors of `FILE` or `FILE:NAME`. A file's only, nameless tensor takes its stem.

    `max_elements` limits each tensor that has to be unpacked, and `max_bytes` the file.
    """
    path, wanted = split_name(text)
    with naming(path):
        require_file(path, max_bytes)
        match path.suffix.lower():
            case ".safetensors":
                tensors = read_tensors(path, max_bytes)[0]
            case ".npy" | ".npz":
                tensors = _read_numpy(path, wanted, max_elements)
            case ".pt" | ".pth":
                tensors = _read_torch(path)
            case _:
                tensors = {path.stem: _read_raw(path, raw)}
        if not tensors:
            raise InputError("it holds no tensor")
        return {name: tensors[name] for name in _chosen(list(tensors), wanted)}


def _chosen(names: list[str], wanted: str | None) -> list[str]:
    if wanted is not None and wanted not in names:
        raise InputError(f"it has no tensor {wanted}, only {', '.join(names)}")
    return names if wanted is None else [wanted]


def _read_numpy(path: Path, wanted: str | None, max_elements: int) -> dict[str, Array]:
    try:
        loaded = np.load(path, mmap_mode="r", allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return {path.stem: _native(loaded)}
        with loaded:
            names = _chosen(list(loaded), wanted)
            _require_unpacked_size(loaded.zip, names, max_elements)
            return {name: _native(np.asarray(loaded[name])) for name in names}
    except InputError:
        raise
    except (ValueError, EOFError, KeyError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError("truncated, or not a numpy file of plain arrays") from error


def _require_unpacked_size(archive: zipfile.ZipFile, names: list[str], max_elements: int) -> None:
    """A small file can inflate a thousandfold, so the arrays' headers are checked first."""
    total = 0
    for name in names:
        with archive.open(f"{name}.npy") as member:
            if np.lib.format.read_magic(member) == (1, 0):
                shape, _, dtype = np.lib.format.read_array_header_1_0(member)
            else:
                shape, _, dtype = np.lib.format.read_array_header_2_0(member)
        if (elements := math.prod(shape)) > max_elements:
            raise InputError(
                f"{name} has {elements:,} elements, past the limit of {max_elements:,}"
            )
        total += elements * dtype.itemsize
    if total > MAX_FILE_BYTES:
        raise InputError(f"unpacked, it is past the limit of {MAX_FILE_BYTES:,} bytes")


def _native(array: Array) -> Array:
    """numpy saves bfloat16 as two bytes of no type, and keeps another machine's byte order."""
    if array.dtype == np.dtype("V2"):
        return np.asarray(array).view(numpy_dtype("bfloat16"))
    return np.asarray(array, array.dtype.newbyteorder("="))


def _read_torch(path: Path) -> dict[str, Array]:
    try:
        import torch
    except ModuleNotFoundError as error:
        raise InputError("reading it needs torch: pip install 'ropecheck[torch]'") from error
    try:
        loaded = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise InputError(
            "it holds more than tensors, and ropecheck never unpickles code; save plain tensors"
        ) from error
    except (RuntimeError, EOFError, KeyError, IndexError) as error:
        raise InputError("truncated, or not a file of torch.save") from error
    return {name or path.stem: tensor for name, tensor in tensors_within(loaded)}


def tensors_within(value: Any, name: str = "") -> Iterator[tuple[str, Array]]:
    """The arrays in any nest of dicts, lists and tuples, named by their keys and places."""
    if isinstance(value, Mapping | list | tuple):
        for key, inner in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from tensors_within(inner, f"{name}.{key}" if name else str(key))
        return
    try:
        array = to_numpy(value)
    except TypeError as error:
        raise InputError(f"{name or 'its tensor'} cannot be read: {error}") from error
    if array is not None:
        yield name, array


def _read_raw(path: Path, raw: RawFormat) -> Array:
    if raw.shape is None or raw.dtype is None:
        raise InputError(
            f"it is no .npy, .npz, {SUFFIX} or .pt file; for raw values give --shape and --dtype"
        )
    if any(length < 1 and length != -1 for length in raw.shape) or raw.shape.count(-1) > 1:
        raise InputError(f"the shape {list(raw.shape)} needs lengths from 1 up, and at most one -1")
    dtype, size = numpy_dtype(raw.dtype), path.stat().st_size
    count, spare = divmod(size, dtype.itemsize)
    known = math.prod(length for length in raw.shape if length != -1)
    if spare or not count or (count % known if -1 in raw.shape else count != known):
        raise InputError(f"its {size:,} bytes are not {raw.dtype} of shape {list(raw.shape)}")
    return np.asarray(np.memmap(path, dtype, "r")).reshape(raw.shape)
