"""Finding each layer's keys, values and queries in llama.cpp's graph while it is computed."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ropecheck.audit.libllama import Node
from ropecheck.audit.reading import Attended
from ropecheck.core.arrays import Array

_CACHE_WRITE = re.compile(r"cache_([kv])_l(\d+)")
_ATTENTION_INPUT = re.compile(r"attn_norm-(\d+)$")
_SCORES = re.compile(r"kq-\d+$")
# Operators that change only how a tensor's values are laid out.
_LAYOUT_OPS = ("VIEW", "RESHAPE", "PERMUTE", "CONT")


class CacheWrite(NamedTuple):
    """What one layer wrote to its cache in one micro-batch.

    Attributes:
        attended: in float32, before the cache's rounding and any Hadamard matrix.
        cache: the tensor that holds all of the layer's keys, `[1, sequences, cells, channels]`.
        cells: where each token went, counted across the sequences.
        hadamard: the size of the matrix that the keys were multiplied by, or 0.
    """

    layer: int
    attended: Attended
    cache: Node
    cells: Array
    hadamard: int


class GraphWatcher:
    """Hands each layer's `CacheWrite` to `on_write`.

    It also gives each attention layer the same input for every token.
    Attention sinks, recurrent layers and quantised activations would otherwise make it drift.
    """

    def __init__(self, on_write: Callable[[CacheWrite], None]) -> None:
        self._on_write = on_write
        self._inputs: dict[str, Array] = {}
        # The inputs of the products with a Hadamard matrix in the current layer, by node.
        self._unmixed: dict[Any, Array] = {}
        self._pending: CacheWrite | None = None

    @staticmethod
    def wants(node: Node) -> bool:
        op, name = node.op, node.name
        if op == "SET_ROWS":
            return bool(_CACHE_WRITE.match(name))
        return _query_of(node) is not None or _is_hadamard(node) or _is_attention_input(node)

    def watch(self, node: Node) -> None:
        if node.op == "SET_ROWS":
            self._note_write(node)
        elif query := _query_of(node):
            self._note_query(query)
        elif _is_hadamard(node):
            self._unmixed[node.pointer] = node.source(1).values()
        else:
            if node.name not in self._inputs:
                first = node.values()[0, 0, 0].copy()
                # Layer 0 keeps its true input, since its key is compared with the weights.
                self._inputs[node.name] = first if node.name.endswith("-0") else _exact(first)
            node.overwrite(self._inputs[node.name])

    def flush(self) -> None:
        """Call it after each batch, for a last layer whose attention node was not recognised."""
        if self._pending is not None:
            self._on_write(self._pending)
            self._pending = None

    def _note_write(self, node: Node) -> None:
        match, rows = _CACHE_WRITE.match(node.name), node.source(0)
        assert match is not None
        layer, pending = int(match[2]), self._pending
        if match[1] == "k":
            if pending is not None and pending.layer != layer:
                self.flush()
            cells = node.source(1).values().ravel()
            keys, hadamard = self._before_hadamard(rows)
            # The rows are a view that merges the heads of [tokens, heads, width].
            keys = keys.reshape(len(cells), -1, rows.source(0).shape[-1])
            cache = Node(node.pointer.view_src)
            self._pending = CacheWrite(layer, Attended(keys), cache, cells, hadamard)
        elif pending is not None and pending.layer == layer:
            values = rows.values().reshape(len(pending.cells), 1, -1)
            self._pending = pending._replace(attended=pending.attended._replace(v=values))

    def _note_query(self, query: Node) -> None:
        """Attention has no name that lasts across releases, but it follows its layer's writes."""
        if (pending := self._pending) is not None:
            values, hadamard = self._before_hadamard(query)
            _, heads, _, width = query.shape
            by_token = (values if hadamard else values.swapaxes(1, 2)).reshape(-1, heads, width)
            if by_token.shape[::2] == pending.attended.k.shape[::2]:
                self._pending = pending._replace(attended=pending.attended._replace(q=by_token))
        self._unmixed.clear()
        self.flush()

    def _before_hadamard(self, node: Node) -> tuple[Array, int]:
        """The node's values, or the input of the Hadamard product that it views, and its size."""
        origin = node
        while origin.op in _LAYOUT_OPS:
            origin = origin.source(0)
        if origin.pointer in self._unmixed:
            return self._unmixed[origin.pointer], origin.shape[-1]
        return node.values(), 0


def _exact(hidden: Array) -> Array:
    """A vector with the same signs and about the same size, which no product has to round.

    ggml rounds activations to 8 or 16 bits in some products, and not in others, depending on the
    batch. With a real hidden state's outliers, that changes a key by up to a tenth. 127 times a
    power of two is exact in all those formats.
    """
    _, exponent = np.frexp(np.abs(hidden).mean())
    return np.asarray(np.copysign(np.ldexp(127 / 128, exponent), hidden), np.float32)


def _query_of(node: Node) -> Node | None:
    """The queries, if this node is the first that reads them, with flash attention or without."""
    if node.op == "FLASH_ATTN_EXT":
        return node.source(0)
    return node.source(1) if node.op == "MUL_MAT" and _SCORES.match(node.name) else None


def _is_hadamard(node: Node) -> bool:
    """Before a quantised cache, q, k and v are multiplied by a square matrix that is no weight."""
    if node.op != "MUL_MAT":
        return False
    matrix = node.source(0)
    *outer, rows, columns = matrix.shape
    is_constant = matrix.op == "NONE" and not matrix.name.endswith(".weight")
    return is_constant and outer == [1, 1] and rows == columns


def _is_attention_input(node: Node) -> bool:
    is_matrix = node.pointer.ne[2] == node.pointer.ne[3] == 1
    return is_matrix and bool(_ATTENTION_INPUT.match(node.name)) and node.is_dense_float32
