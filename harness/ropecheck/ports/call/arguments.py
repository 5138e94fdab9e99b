"""Turning one piece of a case into a port's arguments, each array in a guarded block."""

from typing import Any

import numpy as np

from ropecheck.cases.positions import first_axis
from ropecheck.core.arrays import Array, bits, same_bits, unwritten_bits
from ropecheck.core.calls import PortFailure, Way
from ropecheck.core.errors import Unsupported
from ropecheck.core.layouts import to_layout
from ropecheck.ports.call.buffers import Block, poison_for
from ropecheck.ports.call.caches import cache_rows
from ropecheck.ports.call.call_plan import Piece
from ropecheck.ports.call.kernel import Frame, Kernel
from ropecheck.ports.declare.signature import (
    CACHES,
    INDICES,
    INPUTS,
    OUTPUTS,
    TOKEN_TABLES,
    WEIGHTS,
)
from ropecheck.ports.protocol import Call

_HEAD_GAP = 8  # elements before each head of a strided view
_POSITION_GAP = 3  # elements after each axis of strided positions
# The value in the gaps between strided positions. It is a valid row of any table, so a port that
# reads it gives a wrong result that can be diagnosed, instead of crashing.
_STRAY_POSITION = 2
# Above the salts of a frame's other blocks.
_CACHE_SALT = 24


class SharedCaches:
    """The blocks that hold a cos/sin cache, for all the calls that have that same cache.

    A cache can take a hundred megabytes, too much to copy and compare in each decoding step.
    """

    def __init__(self) -> None:
        self._placed: dict[str, tuple[Array, Block]] = {}

    def block(self, word: str, source: Array, dtype: str | None) -> Block:
        """`dtype` is the type that a C prototype asks for, if any."""
        if word not in self._placed:
            source = source if dtype is None else _converted(word, source, dtype)
            poison = poison_for(source.dtype, salt=_CACHE_SALT + len(self._placed))
            block = Block(word, source.shape, source.dtype, poison, constant=True)
            block.body[...] = source
            self._placed[word] = source, block
        return self._placed[word][1]

    def check(self) -> None:
        """Raises `PortFailure` if the port has written to a cache, or around it."""
        for word, (source, block) in self._placed.items():
            _check([(word, source, block.body)], [block])


class FrameBuilder:
    """Builds the arguments of one case's calls in one way, and reuses a block while it fits."""

    def __init__(self, call: Call, kernel: Kernel, way: Way, caches: SharedCaches) -> None:
        self._call, self._traits, self._way = call, kernel.traits, way
        self._types, self._signature = kernel.types, kernel.traits.signature
        self._is_batched = self._traits.has_batch_axis
        self._lacks_token_axis = self._signature.has("pos") and self._traits.layout == "flat"
        self._kept: dict[str, Block] = {}
        self._blocks: list[Block] = []
        self._read_only: list[tuple[str, Array, Array]] = []
        self._constants = self._place_constants()
        self._constant_blocks, self._constant_arrays = self._blocks, self._read_only
        self._cache_blocks = self._place_caches(caches)
        self._constants.update((block.name, block.body) for block in self._cache_blocks)
        self._varying = sorted(self._signature.words.intersection((*INDICES, *TOKEN_TABLES)))

    def frame(self, piece: Piece, names: tuple[str, ...]) -> tuple[Frame, list[Array]]:
        """The arguments for the tensors `names` ("q", "k" or both), and the values of those."""
        self._blocks, self._read_only = [], []
        inputs, first = self._signature.inputs, piece.rows[0]
        tensors = [self._tensor(piece, name) for name in names]
        given = [self.in_layout(tensor) for tensor in tensors]
        values = dict(self._constants)
        for word, view, source in zip(inputs, self._views(inputs, tensors), given, strict=True):
            view[...] = source
            values[word] = view
        if self._traits.outputs or self._signature.outputs:
            outputs = ("out",) if len(inputs) == 1 else ("out_q", "out_k")
            for word, view in zip(outputs, self._views(outputs, tensors), strict=True):
                bits(view)[...] = unwritten_bits(view)
                values[word] = view
        for word in self._varying:
            values[word] = self._place(word, self._array(word, piece))
        if len(names) == 1 and self._signature.has(*WEIGHTS):
            values.update(dict.fromkeys(WEIGHTS, values[f"{names[0]}_weight"]))
        start = int(first.positions.flat[0]) if first.length else 0
        heads = tensors[0].shape[-2]
        q_heads = len(range(self._call.q.shape[1])[piece.q_heads])
        kv_heads = len(range(self._call.k.shape[1])[piece.kv_heads])
        head_dim = values["head_dim"]
        values.update(
            pos=start,
            offset=start,
            tokens=first.length,
            batch=len(piece.rows) * len(piece.lengths),
            max_seqlen=max(piece.lengths),
            heads=heads,
            q_heads=q_heads,
            kv_heads=kv_heads,
            dim=heads * head_dim,
            q_dim=q_heads * head_dim,
            kv_dim=kv_heads * head_dim,
        )
        return Frame(values, self._blocks + self._constant_blocks + self._cache_blocks), given

    def check_frame(self) -> None:
        """Raises `PortFailure` if the last call wrote out of bounds. Destroys strided views."""
        _check(self._read_only, self._blocks)

    def check_constants(self) -> None:
        _check(self._constant_arrays, self._constant_blocks)

    def in_layout(self, tensor: Array) -> Array:
        """`[rows, tokens, heads, head_dim]` as the port sees it."""
        tensor = tensor if self._is_batched else tensor[0]
        if self._traits.layout == "flat" and not tensor.size:
            return tensor.reshape(*tensor.shape[:-2], tensor.shape[-2] * tensor.shape[-1])
        moved = to_layout(tensor, self._traits.layout)
        return moved[..., 0, :] if self._lacks_token_axis else moved

    def by_rows(self, result: Array, piece: Piece) -> Array:
        """The inverse of `in_layout`."""
        if self._traits.layout == "bhtd":
            return result.swapaxes(1, 2)
        return result.reshape(len(piece.rows), piece.rows[0].length, -1, self._call.spec.head_dim)

    def _tensor(self, piece: Piece, name: str) -> Array:
        call = self._call
        whole = call.q[:, piece.q_heads] if name == "q" else call.k[:, piece.kv_heads]
        return _stacked(
            [-whole[row.tokens] if row.negated else whole[row.tokens] for row in piece.rows]
        )

    def _views(self, words: tuple[str, ...], tensors: list[Array]) -> list[Array]:
        if self._way != "strided":
            return [
                self._block(word, self.in_layout(tensor).shape, tensor.dtype).body
                for word, tensor in zip(words, tensors, strict=True)
            ]
        # A packed QKV buffer. Flat heads must follow one another, so only their tokens have gaps.
        gap = 0 if self._traits.layout == "flat" else _HEAD_GAP
        rows, tokens, _, head_dim = tensors[0].shape
        ends = np.cumsum([0, *(tensor.shape[2] for tensor in tensors)]).tolist()
        shape = (rows, tokens, ends[-1] + tensors[-1].shape[2], head_dim + gap)
        block = self._block(" and ".join(words), shape, tensors[0].dtype)
        parts = [block.body[:, :, ends[i] : ends[i + 1], gap:] for i in range(len(tensors))]
        block.restrict_to([self.in_layout(part) for part in parts])
        return block.views

    def _block(self, name: str, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Block:
        block = self._kept.get(name)
        if block is None or block.body.shape != shape:
            poison = poison_for(dtype, salt=len(self._blocks))
            misaligned = self._way == "misaligned" and name in (*INPUTS, *OUTPUTS)
            block = self._kept[name] = Block(name, shape, dtype, poison, misaligned=misaligned)
        self._blocks.append(block)
        return block

    def _place(self, word: str, source: Array, *, constant: bool = False) -> Array:
        """A copy of an array that the port may only read."""
        if word in self._types:
            source = _converted(word, source, self._types[word])
        if word == "positions" and self._way == "strided positions":
            self._blocks.append(_strided_positions(source, has_axes=bool(self._call.spec.axes)))
        else:
            self._block(word, source.shape, source.dtype).constant = constant
        (view,) = self._blocks[-1].views
        view[...] = source
        self._read_only.append((word, source, view))
        return view

    def _array(self, word: str, piece: Piece) -> Array:
        """One of the arrays that describe the tokens of a piece."""
        if word == "cu_seqlens":
            return np.cumsum((0, *piece.lengths), dtype=np.int32)
        if word == "offsets" and not piece.rows[0].length:
            return np.zeros(1, np.int64)
        if word == "offsets":
            starts = np.cumsum((0, *piece.lengths[:-1]))
            firsts = [first_axis(row.positions)[starts] for row in piece.rows]
            return np.concatenate(firsts).astype(np.int64)
        has_batch_axis = self._is_batched and word not in self._signature.shared
        if word == "positions":
            rows = [row.positions for row in piece.rows]
            return np.stack(rows, axis=-2) if has_batch_axis else rows[0]
        assert self._call.tables is not None
        cos, sin = (_stacked([t[row.tokens] for row in piece.rows]) for t in self._call.tables)
        table = self._table(word, cos, sin)
        return table if has_batch_axis else table[0]

    def _table(self, word: str, cos: Array, sin: Array) -> Array:
        if word == "freqs_cis":
            return np.stack((cos, sin), axis=-1).view(np.complex64)[..., 0]
        table = cos if word in ("cos", "cos_full") else sin
        if self._traits.narrow_tables:
            table = table.astype(self._call.q.dtype, copy=False)
        if word in ("cos", "sin"):
            return table
        if self._call.spec.output_pairing == "half":
            return np.concatenate((table, table), axis=-1)
        return np.repeat(table, 2, axis=-1)

    def _place_caches(self, caches: SharedCaches) -> list[Block]:
        call, pairs = self._call, self._call.spec.pairs
        if not self._signature.has(*CACHES):
            return []
        cache_rows(call.spec, call.positions)
        assert call.cache is not None
        parts = (call.cache, call.cache[:, :pairs], call.cache[:, pairs:])
        return [
            caches.block(word, part, self._types.get(word))
            for word, part in zip(CACHES, parts, strict=True)
            if self._signature.has(word)
        ]

    def _place_constants(self) -> dict[str, Any]:
        call, spec, has = self._call, self._call.spec, self._signature.has
        is_half = (spec.output_pairing if spec.op == "shift" else spec.pairing) == "half"
        values: dict[str, Any] = {
            "spec": spec,
            "head_dim": spec.head_dim,
            "rotary_dim": spec.rotary_dim,
            "rotary_offset": spec.rotary_offset,
            "pairs": spec.pairs,
            "theta": float(spec.theta),
            "mscale": call.mscale,
            "is_neox": is_half,
            "interleaved": not is_half,
        }
        arrays: dict[str, Array] = {}
        if has("config"):
            values["config"] = spec.to_config()
        if has("inv_freq"):
            assert call.inv_freq is not None
            arrays["inv_freq"] = call.inv_freq
        if has("eps", *WEIGHTS):
            if spec.norm is None:
                raise Unsupported("the port takes a norm's weights or eps; add --norm")
            values["eps"] = float(spec.norm.eps)
            for name in "qk":
                arrays[f"{name}_weight"] = np.array(spec.norm.weight(name)).astype(call.q.dtype)
        return values | {word: self._place(word, arrays[word], constant=True) for word in arrays}


def _stacked(rows: list[Array]) -> Array:
    return rows[0][None] if len(rows) == 1 else np.stack(rows)


def _converted(word: str, source: Array, dtype: str) -> Array:
    with np.errstate(invalid="ignore"):
        converted = source.astype(dtype, copy=False)
    if converted.dtype.kind in "iu" and not np.array_equal(converted, source):
        raise Unsupported(f"the prototype's {dtype} cannot hold these {word}")
    return converted


def _strided_positions(positions: Array, *, has_axes: bool) -> Block:
    """The first columns of a wider array, as engines keep M-RoPE's; or every second element."""
    *leading, tokens = positions.shape
    width = tokens + _POSITION_GAP if has_axes else 2 * tokens
    stray = int(bits(np.array(_STRAY_POSITION, positions.dtype)))
    block = Block("positions", (*leading, width), positions.dtype, stray)
    block.restrict_to([block.body[..., :tokens] if has_axes else block.body[..., ::2]])
    return block


def _check(read_only: list[tuple[str, Array, Array]], blocks: list[Block]) -> None:
    for word, source, view in read_only:
        if not same_bits(source, view):
            raise PortFailure("input-changed", f"changed {word}")
    for block in blocks:
        if where := block.stray_write():
            raise PortFailure("stray-write", f"wrote {where}")
