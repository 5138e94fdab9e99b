"""llama.cpp: what its graph writes to the cache, and the queries that it attends with."""

import re
from pathlib import Path

from ropecheck.audit import libllama
from ropecheck.audit.engine import (
    Attended,
    Loaded,
    Reading,
    Request,
    Schedule,
    joined,
    one_by_one,
    token_for,
)
from ropecheck.audit.libllama import Node
from ropecheck.audit.targets import gguf_file
from ropecheck.core.arrays import Array
from ropecheck.core.errors import InputError, Unsupported

_SHORT_CONTEXT = 256
_CACHE_WRITE = re.compile(r"cache_([kv])_l(\d+)")
# The node that first reads q, with and without flash attention, and which of its sources q is.
_ATTENTION = re.compile(r"(?:__fattn__|kq)-(\d+)$")
_QUERY_SOURCE = {"FLASH_ATTN_EXT": 0, "MUL_MAT": 1}


def open_engine(request: Request) -> "LlamaCpp":
    if request.device or request.dtype:
        raise InputError("llama.cpp takes no --device or --dtype: its build and the file decide")
    return LlamaCpp(gguf_file(request.target), request.head_dim)


class LlamaCpp:
    def __init__(self, path: Path, head_dim: int) -> None:
        self._model = libllama.Model(path)
        self._head_dim = head_dim
        self._token = token_for(self._model.vocabulary_size)
        self._seen: dict[tuple[str, int], Array] = {}
        self._length = _SHORT_CONTEXT
        self._context = libllama.Context(self._model, self._length, _is_wanted, self._watch)
        name = f"llama.cpp (ggml {libllama.version()})"
        self.loaded = Loaded(name, self._token, one_by_one=True)
        self._at(0)  # a model that does not run at all has no fault in its rotation

    def alone(self, positions: Array, length: int | None) -> Reading:
        self._configure(length)
        return one_by_one(self._at, positions)

    def _at(self, position: int) -> Reading:
        self._context.clear()
        return self._decode(1, [position])

    def sequence(self, schedule: Schedule, length: int | None) -> Reading:
        if schedule.padding:
            raise Unsupported("llama.cpp packs a batch, and does not pad it")
        self._configure(length)
        self._context.clear()
        return joined([self._decode(tokens, None) for tokens in schedule.calls])

    def _configure(self, length: int | None) -> None:
        """A position may lie past the context's length, which only picks LongRoPE's table."""
        if length is not None and length != self._length:
            context = libllama.Context(self._model, length, _is_wanted, self._watch)
            self._context.close()
            self._context, self._length = context, length

    def _decode(self, tokens: int, positions: list[int] | None) -> Reading:
        self._seen.clear()
        self._context.decode([self._token] * tokens, positions)
        return {layer: self._attended(layer, tokens) for name, layer in self._seen if name == "k"}

    def _attended(self, layer: int, tokens: int) -> Attended:
        q, v = self._seen.get(("q", layer)), self._seen.get(("v", layer))
        width = self._head_dim if q is None else q.shape[-1]
        return Attended(
            k=self._seen["k", layer].reshape(tokens, -1, width),
            v=None if v is None else v.reshape(tokens, 1, -1),
            q=None if q is None else q[0].swapaxes(0, 1),
        )

    def _watch(self, node: Node) -> None:
        if write := _CACHE_WRITE.match(node.name):
            # Its source is still float32, so the cache's own rounding hides nothing.
            self._seen[write[1], int(write[2])] = node.source(0).values()
        elif attention := _ATTENTION.match(node.name):
            self._seen["q", int(attention[1])] = node.source(_QUERY_SOURCE[node.op]).values()

    def close(self) -> None:
        self._context.close()
        self._model.close()


def _is_wanted(node: Node) -> bool:
    if node.op == "SET_ROWS":
        return bool(_CACHE_WRITE.match(node.name))
    return node.op in _QUERY_SOURCE and bool(_ATTENTION.match(node.name))
