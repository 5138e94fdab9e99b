"""A correct numpy kernel for each way of calling, and a twin of it with a fault."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from rope_ports import port as right
from rope_ports.core import cos_sin


def turn(x, positions, spec):
    """`x` is `[tokens, heads, head_dim]`."""
    positions = np.asarray(positions)
    if spec.axes and positions.ndim == 1:
        positions = np.tile(positions, (spec.axis_count, 1))
    return right(x, x[:, :1], positions, spec)[0]


def by_tables(x, cos, sin, is_neox=True):
    """`cos` and `sin` are `[tokens, pairs]`."""
    pair = np.arange(cos.shape[-1])
    first, second = (pair, pair + len(pair)) if is_neox else (2 * pair, 2 * pair + 1)
    x0, x1, c, s = (a.astype(np.float32) for a in (x[..., first], x[..., second], cos, sin))
    c, s, y = c[..., None, :], s[..., None, :], x.copy()
    y[..., first], y[..., second] = x0 * c - x1 * s, x0 * s + x1 * c
    return y


def run_from(offset, x):
    return offset + np.arange(len(x))


def packed_positions(cu_seqlens, offsets):
    return np.concatenate(
        [at + np.arange(n) for at, n in zip(offsets, np.diff(cu_seqlens), strict=True)]
    )


def by_rows(x, offsets, spec):
    return np.stack(
        [turn(row, run_from(at, row), spec) for row, at in zip(x, offsets, strict=True)]
    )


def from_cache(x, positions, cache, is_neox):
    return by_tables(x, *np.split(cache[positions], 2, axis=-1), is_neox)


def from_frequencies(x, positions, inv_freq, mscale, is_neox):
    return by_tables(x, *cos_sin(positions[:, None].astype(np.float32) * inv_freq, mscale), is_neox)


def from_full_tables(x, cos, sin, is_neox):
    pairs = slice(cos.shape[-1] // 2) if is_neox else slice(0, None, 2)
    return by_tables(x, cos[..., pairs], sin[..., pairs], is_neox)


def from_shared_tables(x, tables, is_neox):
    cos, sin = tables
    assert cos.shape[:-1] == sin.shape[:-1] == (x.shape[1],)
    return by_tables(x, cos, sin, is_neox)


def restarting(x, cu_seqlens, spec):
    parts = (x[start:stop] for start, stop in pairwise(cu_seqlens))
    return np.concatenate([turn(part, run_from(0, part), spec) for part in parts])


class Twins(NamedTuple):
    """`finding` is what diagnosis calls the faulty one."""

    args: str
    correct: object
    faulty: object
    finding: str
    layout: str = "thd"


TWINS = {
    "positions": Twins(
        "x,positions,spec",
        turn,
        lambda x, positions, spec: turn(x, run_from(positions[0], x), spec),
        "positions-consecutive",
    ),
    "pos": Twins(
        "pos,x,spec",
        lambda pos, x, spec: turn(x, [pos], spec),
        lambda pos, x, spec: turn(x, [pos + 1], spec),
        "position-offset",
    ),
    "offset": Twins(
        "x,offset,spec",
        lambda x, offset, spec: turn(x, run_from(offset, x), spec),
        lambda x, offset, spec: turn(x, run_from(0, x), spec),
        "offset-ignored",
    ),
    "offset, not advanced": Twins(
        "x,offset,tokens,spec",
        lambda x, offset, tokens, spec: turn(x, offset + np.arange(tokens), spec),
        lambda x, offset, tokens, spec: turn(x, np.full(tokens, offset), spec),
        "offset-not-advanced",
    ),
    "packed": Twins(
        "x,cu_seqlens,offsets,spec",
        lambda x, cu, offsets, spec: turn(x, packed_positions(cu, offsets), spec),
        lambda x, cu, offsets, spec: turn(x, packed_positions(cu, 0 * offsets + offsets[0]), spec),
        "offset-shared",
    ),
    "packed from zero": Twins(
        "x,cu_seqlens,spec",
        restarting,
        lambda x, cu_seqlens, spec: turn(x, run_from(0, x), spec),
        "sequence-not-reset",
    ),
    "an offset for each row": Twins(
        "x,offsets,spec",
        by_rows,
        lambda x, offsets, spec: by_rows(x, 0 * offsets + offsets[0], spec),
        "batch-positions",
        "bthd",
    ),
    "one offset for all rows": Twins(
        "x,offset,spec",
        lambda x, offset, spec: by_rows(x, [offset] * len(x), spec),
        lambda x, offset, spec: by_rows(x[[0] * len(x)], [offset] * len(x), spec),
        "batch-dependent",
        "bthd",
    ),
    "from zero": Twins(
        "x,spec",
        lambda x, spec: turn(x, run_from(0, x), spec),
        lambda x, spec: turn(x, run_from(1, x), spec),
        "position-offset",
    ),
    "tables": Twins(
        "x,cos,sin,is_neox",
        by_tables,
        lambda x, cos, sin, is_neox: by_tables(x, cos, -sin, is_neox),
        "direction",
    ),
    "full tables": Twins(
        "x,cos_full,sin_full,is_neox",
        from_full_tables,
        lambda x, cos, sin, is_neox: from_full_tables(x, cos[:1], sin[:1], is_neox),
        "batch-positions",
        "bthd",
    ),
    "one pair of tables for all rows": Twins(
        "x,shared_cos+shared_sin,is_neox",
        from_shared_tables,
        lambda x, tables, is_neox: from_shared_tables(x[[0] * len(x)], tables, is_neox),
        "batch-dependent",
        "bthd",
    ),
    "one row of positions for all rows": Twins(
        "x,shared_positions,spec",
        lambda x, positions, spec: np.stack([turn(row, positions, spec) for row in x]),
        lambda x, positions, spec: np.stack([turn(row, positions + 1, spec) for row in x]),
        "position-offset",
        "bthd",
    ),
    "complex table": Twins(
        "x,freqs_cis,is_neox",
        lambda x, table, is_neox: by_tables(x, table.real, table.imag, is_neox),
        lambda x, table, is_neox: by_tables(x, table.real, table.imag, not is_neox),
        "pairing",
    ),
    "cache": Twins(
        "x,positions,cos_sin_cache,is_neox",
        from_cache,
        lambda x, positions, cache, is_neox: from_cache(x, run_from(0, x), cache, is_neox),
        "token-index",
    ),
    "two caches": Twins(
        "x,offset,cos_cache,sin_cache,is_neox",
        lambda x, at, cos, sin, neox: by_tables(x, cos[at:][: len(x)], sin[at:][: len(x)], neox),
        lambda x, at, cos, sin, neox: by_tables(x, cos[: len(x)], sin[: len(x)], neox),
        "offset-ignored",
    ),
    "frequencies": Twins(
        "x,positions,inv_freq,mscale,is_neox",
        from_frequencies,
        lambda x, positions, inv_freq, _, neox: from_frequencies(x, positions, inv_freq, 1, neox),
        "magnitude-missing",
    ),
}
