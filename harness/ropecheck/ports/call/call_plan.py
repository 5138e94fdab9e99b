"""Cutting a case into the calls that a signature can take.

Every token of the case is in some call, at its own position. Where a call must start at position 0,
or must reach a certain length, filler tokens go between the case's, and their results are dropped.
"""

import math
from collections.abc import Iterable, Iterator
from itertools import count, pairwise
from typing import NamedTuple

import numpy as np

from ropecheck.cases.case import MAX_ELEMENTS, MAX_TOKENS
from ropecheck.cases.positions import first_axis, is_fractional, on_every_axis
from ropecheck.core.arrays import Array, Positions
from ropecheck.core.calls import Way
from ropecheck.core.errors import Unsupported
from ropecheck.core.scalings import LongRope
from ropecheck.core.spec import RopeSpec
from ropecheck.ports.declare.signature import CACHES, TOKEN_TABLES
from ropecheck.ports.declare.traits import Traits
from ropecheck.ports.protocol import Call

ALL, NONE = slice(None), slice(0)
# A filled call with more elements than this is made a few heads at a time, if the port allows it.
_COMFORTABLE_ELEMENTS = 1 << 24


class Row(NamedTuple):
    """One row of a call's batch.

    Attributes:
        tokens: for each slot of the row, the index of the case's token that it holds.
        kept: the slots whose results count. They go to the output of `way`.
        negated: its values are negated, so that they differ from the other row's.
    """

    tokens: slice | Array
    positions: Positions
    kept: slice | Array = ALL
    way: Way = "dense"
    negated: bool = False

    @property
    def length(self) -> int:
        return int(self.positions.shape[-1])

    @property
    def kept_tokens(self) -> slice | Array:
        return self.tokens if self.kept is ALL else _indices(self.tokens)[self.kept]


class Piece(NamedTuple):
    """One call. `lengths` are those of the sequences that follow one another in each row."""

    rows: tuple[Row, ...]
    lengths: tuple[int, ...]
    q_heads: slice = ALL
    kv_heads: slice = ALL


def cut(call: Call, traits: Traits, way: Way) -> list[Piece]:
    """The calls for one way. Raises `Unsupported` if the signature cannot reach every token.

    The way `batch row 0` stands for both rows.
    """
    if way == "empty":
        pieces = [Piece((_run(call, 0, 0)._replace(way=way),), (0,))]
    elif way == "dense" and (batch := _as_batch(call, traits)):
        pieces = [batch]
    else:
        pieces = _by_tokens(call, traits, way)
    if traits.one_head:
        return [part for piece in pieces for part in _few_heads_each(piece, call, 1)]
    if traits.grouping == "any":
        return pieces
    return [part for piece in pieces for part in _by_heads(piece, call, traits)]


def _as_batch(call: Call, traits: Traits) -> Piece | None:
    """One call with a row for each of `call.rows` sequences, if the signature can express that."""
    if call.rows == 1 or not traits.has_batch_axis or traits.grouping in ("token", "packed"):
        return None
    length = len(call.q) // call.rows
    rows = tuple(_run(call, start, start + length) for start in range(0, len(call.q), length))
    if traits.grouping != "any":
        positions = _counted_positions(call, traits).reshape(call.rows, length)
        starts_anywhere = traits.grouping != "from-zero" or not positions[:, 0].any()
        if not starts_anywhere or (np.diff(positions) != 1).any():
            return None
    shares_positions = traits.signature.shared or traits.grouping in ("run", "from-zero")
    if shares_positions and any((row.positions != rows[0].positions).any() for row in rows):
        return None
    return Piece(rows, (length,))


def _by_tokens(call: Call, traits: Traits, way: Way) -> list[Piece]:
    if traits.grouping != "any":
        rows = _sequences(call, traits, way)
    elif traits.signature.shared:
        rows = [_run(call, 0, len(call.q))]
    else:
        return [_whole(call, way)]
    if traits.grouping == "packed":
        pieces = [_packed(group) for group in _groups(rows, _most_tokens(call, traits))]
    else:
        pieces = [Piece((row,), (row.length,)) for row in rows]
    if way == "batch row 0":
        return [each for piece in pieces for each in _in_each_row(piece, traits)]
    return [piece._replace(rows=(piece.rows[0]._replace(way=way),)) for piece in pieces]


def _whole(call: Call, way: Way) -> Piece:
    rows = [Row(ALL, call.positions, way=way)]
    if way == "batch row 0":
        moved = np.roll(np.arange(len(call.q)), 1)
        rows.append(Row(moved, call.positions[..., moved], way="batch row 1"))
    return Piece(tuple(rows), (len(call.q),))


def _sequences(call: Call, traits: Traits, way: Way) -> list[Row]:
    """Rows of consecutive positions that together hold every token of the call."""
    signature, positions = traits.signature, _counted_positions(call, traits)
    if traits.grouping == "token":
        return [_run(call, start, start + 1) for start in range(len(positions))]
    breaks = (np.flatnonzero(np.diff(positions) != 1) + 1).tolist()
    if way == "split":
        breaks = sorted({*breaks, *_uneven_breaks(len(positions))})
    runs = list(pairwise([0, *breaks, len(positions)]))
    from_zero = not signature.has("offset", "offsets", "positions", *TOKEN_TABLES)
    if from_zero and positions.min() < 0:
        raise Unsupported(f"a run from position 0 cannot reach position {positions.min()}")
    needed = _needed_length(call, traits)
    whole, partial = [], []
    for start, stop in runs:
        if (from_zero and positions[start] != 0) or positions[stop - 1] + 1 < needed:
            partial.append(np.arange(start, stop))
        else:
            whole.append(_run(call, start, stop))
    # Filling each run by itself gives many lengths; filling them together, few calls.
    together = partial if way == "split" or not partial else [np.concatenate(partial)]
    return whole + [
        row
        for tokens in together
        for row in _filled(call, traits, tokens, 0 if from_zero else None, needed)
    ]


def reads_length_from_position(traits: Traits) -> bool:
    """Whether it gets one token a call, and nothing else that would tell it the length."""
    tells_length = traits.signature.has("spec", "inv_freq", *TOKEN_TABLES, *CACHES)
    return traits.grouping == "token" and not tells_length


def reachable_tokens(spec: RopeSpec, positions: Positions, traits: Traits) -> Array:
    """bool `[tokens]`: the tokens to which the port can give this spec's frequencies.

    A port that takes the length to be a token's position plus one is right to give the earlier
    tokens of a long call other frequencies.
    """
    lengths = first_axis(positions) + 1
    original = spec.original_length or 0
    if not reads_length_from_position(traits) or spec.anchor is None or spec.anchor < original:
        return np.ones(len(lengths), bool)
    return np.asarray(lengths > (original if isinstance(spec.scaling, LongRope) else spec.anchor))


def _counted_positions(call: Call, traits: Traits) -> Array:
    """int64 `[tokens]`: each token's position, for a signature that takes one whole number."""
    positions = first_axis(call.positions)
    if not traits.signature.has("positions", *TOKEN_TABLES):
        if (call.positions != positions).any():
            raise Unsupported("the axes of a position differ, and the port takes only one number")
        if (positions != np.trunc(positions)).any():
            raise Unsupported("a position is fractional, and the port takes only whole ones")
    elif traits.signature.has("pos", "offset", "offsets") and is_fractional(positions):
        raise Unsupported("a position is fractional, and the port takes only whole ones")
    return positions.astype(np.int64)


def _run(call: Call, start: int, stop: int) -> Row:
    return Row(slice(start, stop), call.positions[..., start:stop])


def _uneven_breaks(tokens: int) -> Iterator[int]:
    """The ends of runs of 1, 2, 3, 3, 4, 5, 7, 8, 9 … tokens: each power of two, and ±1."""
    end = 0
    for power in count(1):
        for length in (2**power - 1, 2**power, 2**power + 1):
            end += length
            if end >= tokens:
                return
            yield end


def _needed_length(call: Call, traits: Traits) -> float:
    """How long a call must be for a port that infers the length to get the case's frequencies."""
    spec = call.spec
    if spec.anchor is None or call.positions.max() != spec.anchor:
        return -math.inf
    original = spec.original_length or 0
    if spec.anchor < original or traits.signature.has("inv_freq", *TOKEN_TABLES, *CACHES):
        return -math.inf
    if traits.signature.has("positions") and (spec.axes or is_fractional(call.positions)):
        return -math.inf  # such positions cannot be extended with filler tokens
    return original + 1 if isinstance(spec.scaling, LongRope) else spec.anchor + 1


def _filled(
    call: Call, traits: Traits, tokens: Array, start: int | None, needed: float
) -> Iterator[Row]:
    """Runs with each of `tokens` at its position. A repeated position needs another run."""
    while tokens.size:
        positions, firsts = np.unique(first_axis(call.positions)[tokens], return_index=True)
        first = int(positions[0]) if start is None else start
        stop = int(max(positions[-1] + 1, needed))
        _require_tokens(stop - first, traits)
        slots = positions.astype(np.int64) - first
        filling = np.arange(stop - first) % len(call.q)
        filling[slots] = tokens[firsts]
        run = np.arange(first, stop).astype(call.positions.dtype)
        yield Row(filling, on_every_axis(run, call.spec), kept=slots)
        tokens = np.delete(tokens, firsts)


def _require_tokens(tokens: int, traits: Traits) -> None:
    needs = f"the port would need a call of {tokens:,} tokens to reach these positions"
    if traits.max_tokens is not None and tokens > traits.max_tokens:
        raise Unsupported(f"{needs}, which is past --max-tokens")
    if tokens > MAX_TOKENS:
        raise Unsupported(f"{needs}; the limit is {MAX_TOKENS:,}")


def _most_tokens(call: Call, traits: Traits) -> int:
    """The token limit of a packed call. The case's own tokens always fit in one."""
    comfortable = _COMFORTABLE_ELEMENTS // (call.q[0].size + call.k[0].size)
    return max(len(call.q), min(comfortable, traits.max_tokens or MAX_TOKENS))


def _groups(rows: Iterable[Row], most_tokens: int) -> Iterator[list[Row]]:
    group: list[Row] = []
    tokens = 0
    for row in rows:
        if group and tokens + row.length > most_tokens:
            yield group
            group, tokens = [], 0
        group.append(row)
        tokens += row.length
    yield group


def _packed(rows: list[Row]) -> Piece:
    lengths = tuple(row.length for row in rows)
    starts = np.cumsum((0, *lengths))
    tokens = [_indices(row.tokens) for row in rows]
    kept = [
        start + np.arange(row.length)[row.kept] for start, row in zip(starts, rows, strict=False)
    ]
    positions = np.concatenate([row.positions for row in rows], axis=-1)
    return Piece((Row(np.concatenate(tokens), positions, np.concatenate(kept)),), lengths)


def _indices(tokens: slice | Array) -> Array:
    return np.arange(tokens.start, tokens.stop) if isinstance(tokens, slice) else tokens


def _in_each_row(piece: Piece, traits: Traits) -> list[Piece]:
    """The piece as row 0 and as row 1, beside a row of other values whose results are dropped."""
    (row,) = piece.rows
    other = row._replace(kept=NONE, negated=True)
    if traits.grouping == "rows" and not traits.signature.shared:
        other = other._replace(positions=row.positions - row.positions[..., :1])
    return [
        piece._replace(rows=(row._replace(way="batch row 0"), other._replace(way="batch row 1"))),
        piece._replace(rows=(other._replace(way="batch row 0"), row._replace(way="batch row 1"))),
    ]


def _by_heads(piece: Piece, call: Call, traits: Traits) -> list[Piece]:
    """The piece itself, or else calls with one k head and some q heads each."""
    tokens, (_, q_heads, head_dim), kv_heads = piece.rows[0].length, call.q.shape, call.k.shape[1]
    per_head = len(piece.rows) * tokens * head_dim
    is_large = per_head * (q_heads + kv_heads) > _COMFORTABLE_ELEMENTS and tokens > len(call.q)
    may_split = is_large and traits.heads != "model"
    fewest = 2 if may_split else q_heads + kv_heads
    if per_head * fewest > MAX_ELEMENTS:
        raise Unsupported(
            f"the port would need a call of {per_head * fewest:,} elements to reach these "
            f"positions; the limit is {MAX_ELEMENTS:,}"
        )
    if not may_split:
        return [piece]
    size = max(min(_COMFORTABLE_ELEMENTS // per_head - 1, math.ceil(q_heads / kv_heads)), 1)
    return _few_heads_each(piece, call, size)


def _few_heads_each(piece: Piece, call: Call, size: int) -> list[Piece]:
    """Calls with `size` q heads and one k head."""
    q_heads, kv_heads = call.q.shape[1], call.k.shape[1]
    q_parts = [slice(start, start + size) for start in range(0, q_heads, size)]
    kv_parts = [slice(head, head + 1) for head in range(kv_heads)]
    return [
        piece._replace(q_heads=q_parts[index % len(q_parts)], kv_heads=kv_parts[index % kv_heads])
        for index in range(max(len(q_parts), kv_heads))
    ]
