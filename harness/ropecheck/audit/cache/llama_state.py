"""The layout of llama.cpp's state files: llama-server's slots, and `--prompt-cache` files.

Both are little-endian, and hold in order:

    magic, version, the count of token ids, the ids
    in a prompt cache only: the architecture's name
    a section for the full layers, and then one for any sliding layers

A section has a list of cells, each with its position; each layer's keys; and each layer's values.
"""

import struct
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ropecheck.core.arrays import Array
from ropecheck.core.errors import InputError
from ropecheck.models.weights.ggml_types import GgmlType, ggml_type

_MAX_STREAMS, _MAX_LAYERS = 256, 1024
# In newer slots the ids are wrapped: this marker and version come first, and then their count.
_WRAPPED_IDS = (-1, 1)


class _Layout(NamedTuple):
    """
    Attributes:
        axes_words: the further 32-bit words in each cell of a model with several position axes.
        states_hadamard: a section gives the sizes of its Hadamard matrices.
    """

    axes_words: int
    states_hadamard: bool


_OLDER, _NEWER = _Layout(2, states_hadamard=False), _Layout(3, states_hadamard=True)
SLOT, PROMPT_CACHE = "llama-server slot", "llama.cpp prompt cache"
# For each magic number, the kind of file and the versions that are known.
_KINDS = {
    b"qsgg": (SLOT, {2: _OLDER, 4: _NEWER}),
    b"nsgg": (PROMPT_CACHE, {9: _OLDER, 11: _NEWER}),
}


class StoredTensor(NamedTuple):
    """`rows` is uint8 `[cells, bytes]`, or if it is transposed `[cells, channels, bytes]`."""

    type: GgmlType
    rows: Array

    @property
    def width(self) -> int:
        """The values in each cell."""
        return int(self.rows[0].size) // self.type.block_bytes * self.type.block


class Section(NamedTuple):
    """`values` is empty for a latent cache. `hadamard` is None where the file does not say."""

    positions: Array
    keys: list[StoredTensor]
    values: list[StoredTensor]
    hadamard: int | None


def is_state_file(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) in _KINDS


class StateFile:
    """Reads the head of a file when it is made, and then one section at a time."""

    def __init__(self, path: Path) -> None:
        self._data, self._offset = np.asarray(np.memmap(path, np.uint8, "r")), 0
        self.kind, layouts = _KINDS[self._take(4).tobytes()]
        version = self._number()
        if version not in layouts:
            known = " and ".join(map(str, layouts))
            raise InputError(
                f"it is a {self.kind} of version {version}, and only versions {known} can be read"
            )
        self._layout = layouts[version]
        self.token_ids = _unwrapped(self._take(4 * self._number()).view("<i4"))
        if self.kind == PROMPT_CACHE:
            self._take(self._number())

    @property
    def is_at_end(self) -> bool:
        return self._offset == len(self._data)

    def section(self, has_values: Callable[[int], bool]) -> Section:
        """The next one. `has_values` tells from the width of its keys whether values follow."""
        streams = self._number()
        if not 1 <= streams <= _MAX_STREAMS:
            raise self._damaged()
        found = [
            self._stream(cells, has_values) for _ in range(streams) if (cells := self._number())
        ]
        if not found:
            raise InputError("it holds no tokens; save it after a prompt has been processed")
        if len(found) > 1:
            raise InputError("it holds several sequences; save one slot")
        return found[0]

    def _stream(self, cells: int, has_values: Callable[[int], bool]) -> Section:
        positions = self._positions(cells)
        is_transposed, layers = self._number(), self._number()
        if is_transposed > 1 or not 1 <= layers <= _MAX_LAYERS:
            raise self._damaged()
        hadamard = None
        if self._layout.states_hadamard:
            hadamard, _ = self._number(), self._number()
        keys = [self._rows(cells) for _ in range(layers)]
        if not has_values(keys[0].width):
            return Section(positions, keys, [], hadamard)
        read = self._columns if is_transposed else self._rows
        return Section(positions, keys, [read(cells) for _ in range(layers)], hadamard)

    def _positions(self, cells: int) -> Array:
        """Each cell is its position, a count of sequences, any further axes, and the sequence."""
        start = self._offset
        for words in (3, 3 + self._layout.axes_words):
            self._offset = start
            table = self._take(4 * words * cells).view("<i4").reshape(cells, words)
            is_one_sequence = (table[:, 1] == 1).all() and (table[:, -1] == table[0, -1]).all()
            if is_one_sequence and table[:, 0].min() >= 0:
                return table[:, 0].astype(np.int64)
        raise InputError("it is damaged, or holds several sequences")

    def _rows(self, cells: int) -> StoredTensor:
        stored, row_bytes = ggml_type(self._number()), self._number("<Q")
        if not row_bytes or row_bytes % stored.block_bytes:
            raise self._damaged()
        return StoredTensor(stored, self._take(cells * row_bytes).reshape(cells, row_bytes))

    def _columns(self, cells: int) -> StoredTensor:
        stored, size, channels = ggml_type(self._number()), self._number(), self._number()
        if size != stored.block_bytes or stored.is_quantised or not channels:
            raise self._damaged()
        columns = self._take(channels * cells * size).reshape(channels, cells, size)
        return StoredTensor(stored, columns.swapaxes(0, 1))

    def _take(self, size: int) -> Array:
        if size > len(self._data) - self._offset:
            raise InputError(f"it is cut short: it ends after {len(self._data):,} bytes")
        self._offset += size
        return self._data[self._offset - size : self._offset]

    def _number(self, form: str = "<I") -> int:
        return int(struct.unpack(form, self._take(struct.calcsize(form)).tobytes())[0])

    def _damaged(self) -> InputError:
        return InputError(f"it is damaged near byte {self._offset:,}, or holds no key cache")


def _unwrapped(words: Array) -> Array:
    if tuple(words[:2]) == _WRAPPED_IDS and len(words) > 2:
        words = words[3 : 3 + words[2]]
    if (words < 0).any():
        raise InputError("its prompt has images or audio; save a prompt of text")
    return words.astype(np.int64)
