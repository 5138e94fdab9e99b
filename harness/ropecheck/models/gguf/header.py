"""A GGUF file's metadata and its small rope tensors. No weight is read.

The `gguf` package builds an array for each token of the vocabulary, which takes many seconds for
a current model. Here the vocabulary is stepped over.
"""

import mmap
import struct
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from ropecheck.core.errors import InputError
from ropecheck.core.spec import MAX_HEAD_DIM
from ropecheck.models.files import GGUF_MAGIC
from ropecheck.models.hub import HubRepository

ROPE_TENSORS = ("rope_freqs", "rope_factors_long", "rope_factors_short")
# The limits hold for the whole header, so that nesting or repeating an array cannot get round them.
MAX_DECODED = 1 << 18
MAX_SKIPPED_STRINGS = 1 << 23
_LONGEST_KEPT_ARRAY = 4096
_LONGEST_STRING = 1 << 26
# A remote header's length is not known beforehand, so ever longer starts of the file are fetched.
_REMOTE_PREFIXES = (1 << 22, 1 << 24, 1 << 27)
_STRING, _ARRAY = 8, 9
_SCALARS = dict(zip((0, 1, 2, 3, 4, 5, 6, 7, 10, 11, 12), "BbHhIif?Qqd", strict=True))
_TENSOR_TYPES = {0: "f", 1: "e"}
_DAMAGED = "the GGUF header is cut short or damaged"

_ReadBytes = Callable[[int, int], bytes]  # offset, size


class Place(NamedTuple):
    """A tensor's shape, fastest axis first; its ggml type; its offset from the file's start."""

    shape: tuple[int, ...]
    kind: int
    offset: int


class GgufHeader(NamedTuple):
    """`metadata` holds None in place of a long array. `tensors` are the rope tensors' values."""

    metadata: dict[str, Any]
    tensors: dict[str, tuple[float, ...]]
    places: dict[str, Place]


def read_header(path: Path) -> GgufHeader:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        try:
            return _parse(_Cursor(data), lambda offset, size: data[offset : offset + size])
        except (struct.error, OverflowError):
            raise InputError(_DAMAGED) from None


def read_hub_header(repository: HubRepository, name: str) -> GgufHeader:
    """Fetches only the start of the file, and the rope tensors."""
    data = b""
    for size in _REMOTE_PREFIXES:
        data += repository.read(name, len(data), size - len(data))
        try:
            return _parse(_Cursor(data), partial(repository.read, name))
        except (struct.error, OverflowError):
            if len(data) < size:
                break
    raise InputError(_DAMAGED)


class _Cursor:
    def __init__(self, data: bytes | mmap.mmap) -> None:
        self.data = data
        self.offset = len(GGUF_MAGIC)
        # A big-endian file has the same magic, and its version's low byte last.
        self.order = ">" if data[4:5] == b"\0" else "<"
        self._decoded = self._skipped_strings = 0

    def take(self, layout: str) -> tuple[Any, ...]:
        values = struct.unpack_from(self.order + layout, self.data, self.offset)
        self.offset += struct.calcsize(self.order + layout)
        return values

    def reserve(self, count: int) -> range:
        """Count entries against the limit before any of them is decoded."""
        self._decoded += count
        _require_within(self._decoded, MAX_DECODED, "entries")
        return range(count)

    def string(self) -> str:
        (length,) = self.take("Q")
        _require_within(length, _LONGEST_STRING, "bytes in a string")
        raw: bytes = self.take(f"{length}s")[0]
        return raw.decode(errors="replace")

    def place(self) -> Place:
        (axes,) = self.take("I")
        _require_within(axes, 8, "axes in a tensor")
        return Place(self.take(f"{axes}Q"), *self.take("IQ"))

    def value(self, kind: int) -> Any:
        if kind == _STRING:
            return self.string()
        if kind != _ARRAY:
            return self.take(_scalar(kind))[0]
        item, count = self.take("IQ")
        if count <= _LONGEST_KEPT_ARRAY or item == _ARRAY:
            return [self.value(item) for _ in self.reserve(count)]
        if item == _STRING:
            self._skip_strings(count)
        else:
            self.offset += count * struct.calcsize(self.order + _scalar(item))
        return None

    def _skip_strings(self, count: int) -> None:
        self._skipped_strings += count
        _require_within(self._skipped_strings, MAX_SKIPPED_STRINGS, "strings")
        length = struct.Struct(self.order + "Q").unpack_from
        data, offset = self.data, self.offset
        for _ in range(count):
            offset += 8 + length(data, offset)[0]
        self.offset = offset


def _require_within(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise InputError(f"the GGUF header has {count:,} {what} or more; the limit is {limit:,}")


def _scalar(kind: int) -> str:
    if kind not in _SCALARS:
        raise InputError(f"the GGUF header has a value of unknown type {kind}")
    return _SCALARS[kind]


def _parse(cursor: _Cursor, read: _ReadBytes) -> GgufHeader:
    if cursor.data[: len(GGUF_MAGIC)] != GGUF_MAGIC:
        raise InputError("does not start as a GGUF file does")
    (version,) = cursor.take("I")
    if version not in (2, 3):
        raise InputError(f"GGUF version {version} is not read; versions 2 and 3 are")
    each_tensor, each_key = map(cursor.reserve, cursor.take("QQ"))
    metadata = {cursor.string(): cursor.value(*cursor.take("I")) for _ in each_key}
    listed = {cursor.string(): cursor.place() for _ in each_tensor}
    alignment = metadata.get("general.alignment", 32)
    if not isinstance(alignment, int) or alignment < 1:
        raise InputError("general.alignment must be a positive integer")
    start = cursor.offset + -cursor.offset % alignment
    places = {name: place._replace(offset=start + place.offset) for name, place in listed.items()}
    tensors = {}
    for name, place in places.items():
        # Older files repeat the tensor in every layer, as blk.N.rope_freqs.weight.
        stem = name.removesuffix(".weight").rpartition(".")[2]
        if stem in ROPE_TENSORS and stem not in tensors:
            tensors[stem] = _row(read, cursor.order, stem, place)
    return GgufHeader(metadata, tensors, places)


def _row(read: _ReadBytes, order: str, name: str, place: Place) -> tuple[float, ...]:
    if len(place.shape) != 1 or place.shape[0] > MAX_HEAD_DIM or place.kind not in _TENSOR_TYPES:
        raise InputError(f"the tensor {name} is not a short row of floats")
    layout = struct.Struct(f"{order}{place.shape[0]}{_TENSOR_TYPES[place.kind]}")
    data = read(place.offset, layout.size)
    if len(data) < layout.size:
        raise InputError(f"the file ends before the tensor {name}, which holds its scaling")
    return layout.unpack(data)
