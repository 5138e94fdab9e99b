"""The buffers that a port gets: copies of the inputs, with poison all around them."""

from typing import NamedTuple

import numpy as np

from ropecheck.arrays import Array, bits, unwritten_bits
from ropecheck.runners.protocol import Tables

GUARD_BYTES = 16384
_GAP = 8  # elements before each head of a strided view
# Signalling NaNs. A result computed from one is a NaN, and can never be the same bits again.
_POISON = {"float32": 0x7FA5A500, "float16": 0x7D50, "bfloat16": 0x7FA0, "int64": 0x7FA5A500 << 32}


class Block:
    """One allocation. `views` are the port's to use; all the rest of `memory` is poison."""

    def __init__(self, name: str, shape: tuple[int, ...], like: Array, salt: int) -> None:
        """`salt` sets blocks apart, so that copying one's poison over another's shows."""
        self.name = name
        self._guard = GUARD_BYTES // like.itemsize
        self._poison = _POISON[like.dtype.name] + salt
        self.memory = np.empty(int(np.prod(shape)) + 2 * self._guard, f"u{like.itemsize}")
        self.memory[: self._guard] = self.memory[-self._guard :] = self._poison
        self._body = self.memory[self._guard : -self._guard].view(like.dtype).reshape(shape)
        self.views = [self._body]

    def split(self, q_heads: int, kv_heads: int) -> None:
        """Make it a packed QKV buffer, of which the port may touch the q and k heads."""
        bits(self._body)[...] = self._poison
        heads = (slice(q_heads), slice(q_heads, q_heads + kv_heads))
        self.views = [self._body[..., part, _GAP:] for part in heads]

    def stray_write(self) -> str | None:
        """Where the poison was disturbed, if it was. This destroys the views' contents."""
        if (self.memory[: self._guard] != self._poison).any():
            return f"before the start of {self.name}"
        if (self.memory[-self._guard :] != self._poison).any():
            return f"past the end of {self.name}"
        if self.views[0] is not self._body:
            for view in self.views:
                bits(view)[...] = self._poison
            if (self.memory != self._poison).any():
                return f"into the gaps of the strided {self.name}"
        return None


class Frame(NamedTuple):
    """One call's arguments, as views into `blocks`."""

    blocks: list[Block]
    q: Array
    k: Array
    positions: Array
    tables: Tables | None
    out: tuple[Array, Array] | None


def stage(
    q: Array, k: Array, positions: Array, tables: Tables | None, *, strided: bool, outputs: bool
) -> Frame:
    blocks: list[Block] = []

    def allocate(name: str, like: Array, shape: tuple[int, ...] | None = None) -> Block:
        blocks.append(Block(name, shape or like.shape, like, salt=len(blocks)))
        return blocks[-1]

    def copy_of(name: str, source: Array) -> Array:
        (view,) = allocate(name, source).views
        view[...] = source
        return view

    def pair(prefix: str) -> tuple[Array, Array]:
        if not strided:
            return allocate(f"{prefix}q", q).views[0], allocate(f"{prefix}k", k).views[0]
        *leading, q_heads, head_dim = q.shape
        packed = (*leading, q_heads + 2 * k.shape[-2], head_dim + _GAP)
        block = allocate(f"{prefix}q and {prefix}k", q, packed)
        block.split(q_heads, k.shape[-2])
        return block.views[0], block.views[1]

    own_q, own_k = pair("")
    own_q[...], own_k[...] = q, k
    out = pair("out_") if outputs else None
    for view in out or ():
        bits(view)[...] = unwritten_bits(view)
    own_tables = tables and (copy_of("cos", tables[0]), copy_of("sin", tables[1]))
    return Frame(blocks, own_q, own_k, copy_of("positions", positions), own_tables, out)
