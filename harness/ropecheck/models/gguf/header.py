"""A GGUF file's metadata and its small rope tensors. No weight is read.

The `gguf` package builds an array for each token of the vocabulary, which takes many seconds for
a current model. Here the vocabulary is stepped over.
"""

import mmap
import struct
from pathlib import Path
from typing import Any, NamedTuple

from ropecheck.core.errors import InputError
from ropecheck.core.spec import MAX_HEAD_DIM

ROPE_TENSORS = ("rope_freqs", "rope_factors_long", "rope_factors_short")
MAX_ENTRIES = 1 << 20
MAX_ARRAY = 1 << 23
_KEPT_ARRAY = 4096
_STRING, _ARRAY = 8, 9
_SCALARS = dict(zip((0, 1, 2, 3, 4, 5, 6, 7, 10, 11, 12), "BbHhIif?Qqd", strict=True))
_TENSOR_TYPES = {0: "f", 1: "e"}


class Place(NamedTuple):
    """A tensor's shape, fastest axis first; its ggml type; its offset from the file's start."""

    shape: tuple[int, ...]
    kind: int
    offset: int


class Header(NamedTuple):
    """`metadata` holds None in place of a long array. `tensors` are the rope tensors' values."""

    metadata: dict[str, Any]
    tensors: dict[str, tuple[float, ...]]
    places: dict[str, Place]


class _Cursor:
    def __init__(self, data: mmap.mmap) -> None:
        self.data = data
        self.offset = 8
        # A big-endian file has the same magic, and its version's low byte last.
        self.order = ">" if data[4:5] == b"\0" else "<"

    def take(self, layout: str) -> tuple[Any, ...]:
        values = struct.unpack_from(self.order + layout, self.data, self.offset)
        self.offset += struct.calcsize(self.order + layout)
        return values

    def count(self, limit: int, layout: str = "Q") -> int:
        (count,) = self.take(layout)
        if count > limit:
            raise InputError(f"the GGUF header gives a count of {count:,}; the limit is {limit:,}")
        return int(count)

    def string(self) -> str:
        raw: bytes = self.take(f"{self.count(1 << 26)}s")[0]
        return raw.decode(errors="replace")

    def place(self) -> Place:
        shape = self.take(f"{self.count(8, 'I')}Q")
        return Place(shape, *self.take("IQ"))

    def value(self, kind: int) -> Any:
        if kind == _STRING:
            return self.string()
        if kind != _ARRAY:
            return self.take(_scalar(kind))[0]
        (item,) = self.take("I")
        count = self.count(MAX_ARRAY)
        if count <= _KEPT_ARRAY or item == _ARRAY:
            return [self.value(item) for _ in range(count)]
        if item == _STRING:
            length = struct.Struct(self.order + "Q").unpack_from
            data, offset = self.data, self.offset
            for _ in range(count):
                offset += 8 + length(data, offset)[0]
            self.offset = offset
        else:
            self.offset += count * struct.calcsize(self.order + _scalar(item))
        return None


def _scalar(kind: int) -> str:
    if kind not in _SCALARS:
        raise InputError(f"the GGUF header has a value of unknown type {kind}")
    return _SCALARS[kind]


def read_header(path: Path) -> Header:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        try:
            return _parse(_Cursor(data))
        except (struct.error, OverflowError):
            raise InputError("the GGUF header is cut short or damaged") from None


def _parse(cursor: _Cursor) -> Header:
    (version,) = struct.unpack_from(cursor.order + "I", cursor.data, 4)
    if cursor.data[:4] != b"GGUF" or version not in (2, 3):
        raise InputError(f"GGUF version {version} is not read; versions 2 and 3 are")
    tensor_count, key_count = cursor.count(MAX_ENTRIES), cursor.count(MAX_ENTRIES)
    metadata = {cursor.string(): cursor.value(*cursor.take("I")) for _ in range(key_count)}
    listed = {cursor.string(): cursor.place() for _ in range(tensor_count)}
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
            tensors[stem] = _row(cursor, stem, place)
    return Header(metadata, tensors, places)


def _row(cursor: _Cursor, name: str, place: Place) -> tuple[float, ...]:
    if len(place.shape) != 1 or place.shape[0] > MAX_HEAD_DIM or place.kind not in _TENSOR_TYPES:
        raise InputError(f"the tensor {name} is not a short row of floats")
    layout = f"{place.shape[0]}{_TENSOR_TYPES[place.kind]}"
    cursor.offset = place.offset
    if cursor.offset + struct.calcsize(layout) > len(cursor.data):
        raise InputError(f"the file ends before the tensor {name}, which holds its scaling")
    return cursor.take(layout)
