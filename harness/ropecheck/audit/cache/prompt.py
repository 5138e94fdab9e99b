"""Which token stands at each position of a saved cache."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ropecheck.audit.cache.saved import SavedCache, SavedLayer
from ropecheck.cases.case import MAX_TOKENS
from ropecheck.core.arrays import Array
from ropecheck.core.errors import InputError
from ropecheck.core.files import naming, require_file

TokenSource = str | Path | Sequence[int] | Array

_MAX_FILE_BYTES = 16 * MAX_TOKENS


def _read_ids(source: TokenSource) -> Array:
    """From a text file of numbers, with any spaces, commas and brackets, or from the numbers."""
    if not isinstance(source, str | Path):
        ids = np.asarray(source).ravel()
        if ids.dtype.kind not in "iu" or not ids.size or ids.min() < 0:
            raise InputError("tokens: expected token ids, which are integers from 0 up")
        return ids.astype(np.int64)
    path = Path(source).expanduser()
    with naming(source):
        require_file(path, _MAX_FILE_BYTES)
        # llama-server's /tokenize puts this key before the list.
        text = path.read_text("utf-8-sig").replace('"tokens":', "")
        words = re.findall(r"[^\s,\[\]{}()]+", text)
        for word in words:
            if not re.fullmatch(r"[0-9]{1,9}", word):
                raise InputError(f"{word[:40]!r} is no token id; expected numbers from 0 up")
        if not words:
            raise InputError("it holds no token ids")
    return np.array(words, np.int64)


def token_ids(cache: SavedCache, given: TokenSource | None) -> Array | None:
    """By position: the file's own, or else those given. None if neither says."""
    layer = next(iter(cache.layers.values()))
    count = len(layer.positions)
    if given is None:
        if cache.token_ids is None and _is_unused(cache, count - 1):
            raise InputError(
                "its last keys are zero, as in a cache that is not full; give the prompt's token "
                "ids as --tokens FILE"
            )
        if cache.token_ids is not None and not cache.token_ids.size:
            raise InputError("it was saved without its token ids; give them as --tokens FILE")
        return cache.token_ids
    ids = _read_ids(given)
    if cache.token_ids is not None and cache.token_ids.size:
        if not np.array_equal(ids, cache.token_ids):
            raise InputError("the token ids do not fit: it holds other ones, so leave out --tokens")
        return ids
    count = int(layer.positions.max()) + 1
    if len(ids) > count or (len(ids) < count and not _is_unused(cache, len(ids))):
        raise InputError(
            f"the token ids do not fit: there are {len(ids):,}, and it holds {count:,} tokens"
        )
    return ids


def _is_unused(cache: SavedCache, row: int) -> bool:
    """An engine may write out its whole buffer, which is zero after the prompt."""
    layers = cache.layers.values()
    return not cache.is_llama_cpp and not any(x.read_keys(np.array([row])).any() for x in layers)


def within(cache: SavedCache, ids: Array | None, max_position: int | None) -> SavedCache:
    """Without the positions that have no id, or that the user left out."""
    limit = min(max_position or np.inf, np.inf if ids is None else len(ids))

    def cut(layer: SavedLayer) -> SavedLayer:
        kept, values = np.flatnonzero(layer.positions < limit), layer.read_values
        return layer._replace(
            positions=layer.positions[kept],
            read_keys=lambda rows: layer.read_keys(kept[rows]),
            read_values=None if values is None else lambda rows: values(kept[rows]),
        )

    layers = {i: cut(layer) for i, layer in cache.layers.items() if layer.positions.min() < limit}
    if not layers:
        raise InputError(f"it holds no token below position {limit:,}")
    return cache._replace(layers=layers)
