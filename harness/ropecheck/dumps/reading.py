"""Reading the tensors of a dump: .npy, .npz, safetensors, .pt or raw bytes."""

import math
import pickle
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ropecheck.core.arrays import Array, numpy_dtype
from ropecheck.core.errors import InputError
from ropecheck.core.files import naming, require_file
from ropecheck.core.tensorfile import MAX_FILE_BYTES, SUFFIX, read_tensors
from ropecheck.ports.call.frameworks import to_numpy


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


def read_dump(text: str | Path, raw: RawFormat) -> dict[str, Array]:
    """The tensors of `FILE` or `FILE:NAME`. A file's only, nameless tensor takes its stem."""
    path, wanted = split_name(text)
    with naming(path):
        require_file(path, MAX_FILE_BYTES)
        tensors = _read(path, raw)
        if not tensors:
            raise InputError("it holds no tensor")
        if wanted is None:
            return tensors
        if wanted not in tensors:
            raise InputError(f"it has no tensor {wanted}, only {', '.join(tensors)}")
        return {wanted: tensors[wanted]}


def _read(path: Path, raw: RawFormat) -> dict[str, Array]:
    suffix = path.suffix.lower()
    if suffix == SUFFIX:
        return read_tensors(path)[0]
    if suffix in (".npy", ".npz"):
        return _read_numpy(path)
    if suffix in (".pt", ".pth"):
        return _read_torch(path)
    return {path.stem: _read_raw(path, raw)}


def _read_numpy(path: Path) -> dict[str, Array]:
    try:
        loaded = np.load(path, mmap_mode="r", allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return {path.stem: _native(loaded)}
        with loaded:
            if sum(entry.file_size for entry in loaded.zip.infolist()) > MAX_FILE_BYTES:
                raise InputError(f"unpacked, it is past the limit of {MAX_FILE_BYTES:,} bytes")
            return {name: _native(np.asarray(loaded[name])) for name in loaded}
    except InputError:
        raise
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        raise InputError("truncated, or not a numpy file of plain arrays") from error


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
    return np.fromfile(path, dtype).reshape(raw.shape)
