"""What a saved cache does not state, told from the lengths of its pairs.

A rotation keeps those lengths, whatever its angles. So they show which channels pair up, whether
the keys were multiplied by a Hadamard matrix, and which keys are those of the same token.
"""

from itertools import product

import numpy as np

from ropecheck.audit.cache.layers import CacheReader
from ropecheck.audit.cache.saved import SavedCache, SavedLayer
from ropecheck.audit.expectation import Expectation
from ropecheck.core.arrays import Array, Floats
from ropecheck.core.errors import InputError
from ropecheck.core.spec import Pairing, RopeSpec
from ropecheck.judge.stored import grid_formats

_TELLING_TOKENS = 128
# The usual reading is kept unless another has less than this share of its error.
_CLEARLY_BETTER = 0.9
# The keys of one token differ by less than this share in the length of a typical pair.
_SAME_TOKEN, _SAME_TOKEN_QUANTISED = 0.03, 0.2
_NEIGHBOURS = 16
# A claim about the ids rests on at least this many pairs of tokens.
_FEWEST_TWINS = 4


def reader_for(
    cache: SavedCache, expectation: Expectation, ids: Array | None, *, any_pairing: bool
) -> CacheReader:
    """The reader under which a token's pairs keep their lengths best.

    Raises `InputError` if the keys show that they are not those of `ids`.
    """
    length = max(int(layer.positions.max()) for layer in cache.layers.values()) + 1
    rotating = (item for item in cache.layers.items() if any(expectation.specs_of(item[0])))
    index, layer = next(rotating, next(iter(cache.layers.items())))
    own = expectation.model.specs[0].output_pairing
    other: Pairing = "half" if own == "interleaved" else "interleaved"
    readers = [
        CacheReader(expectation._replace(pairing=pairing), has_hadamard, length)
        for pairing, has_hadamard in product((None, other), (True, False))
    ]
    by_row = np.zeros(len(layer.positions), int) if ids is None else ids[layer.positions]
    errors = [_change_of_lengths(reader, index, layer, by_row) for reader in readers]

    def best(count: int) -> CacheReader:
        chosen = int(np.argmin(errors[:count]))
        return readers[chosen if errors[chosen] < _CLEARLY_BETTER * errors[0] else 0]

    if not cache.is_llama_cpp:
        rows = np.arange(len(by_row))[:_TELLING_TOKENS]
        lengths = _lengths(best(len(readers)), index, layer, rows)
        is_quantised = bool(layer.stored_as or grid_formats(readers[0].keys(layer, rows)))
        limit = _SAME_TOKEN_QUANTISED if is_quantised else _SAME_TOKEN
        if ids is None:
            _require_one_token(lengths, limit, index)
        else:
            _require_fitting_ids(lengths, by_row[rows], limit)
    return best(len(readers) if any_pairing else len(readers) // 2)


def _lengths(reader: CacheReader, index: int, layer: SavedLayer, rows: Array) -> Floats:
    keys = reader.keys(layer, rows)
    return _pair_lengths(keys, next(reader.specs(index, keys))[1])


def _change_of_lengths(reader: CacheReader, index: int, layer: SavedLayer, ids: Array) -> float:
    """The mean square change from each token's first occurrence to its later ones."""
    _, starts, inverse = np.unique(ids, return_index=True, return_inverse=True)
    later = np.flatnonzero(starts[inverse] != np.arange(len(ids)))
    if not later.size:
        return 0
    later = later[:: 1 + len(later) // _TELLING_TOKENS]
    first, again = (_lengths(reader, index, layer, x) for x in (starts[inverse][later], later))
    return float(np.mean(np.nan_to_num(again - first) ** 2))


def _pair_lengths(keys: Array, spec: RopeSpec) -> Floats:
    """`[tokens, heads · pairs]`, over each token's mean. No rotation or gain changes these."""
    with np.errstate(all="ignore"):
        x = keys.astype(np.float64)
        lengths = np.hypot(*(x[..., channels] for channels in spec.channels(output=True)))
        lengths = lengths.reshape(len(x), -1)
        return np.asarray(lengths / lengths.mean(axis=1, keepdims=True))


def _difference(a: Floats, b: Floats) -> Floats:
    """By what share the typical pair's length differs, between rows of `_pair_lengths`."""
    with np.errstate(all="ignore"):
        return np.asarray(np.median(np.nan_to_num(2 * np.abs(a - b) / (a + b)), axis=-1))


def _require_one_token(lengths: Floats, limit: float, index: int) -> None:
    """Without ids the prompt must be one token repeated, or a right engine would be blamed."""
    steps = _difference(lengths[1:_NEIGHBOURS], lengths[: _NEIGHBOURS - 1][: len(lengths) - 1])
    if steps.size and max(steps[0], np.median(steps)) > limit:
        remedy = "give the prompt's token ids as --tokens FILE"
        if index > 0:
            remedy = f"layer {index} sees earlier tokens too, so feed one token with no start token"
        raise InputError(f"its first keys are not those of one repeated token; {remedy}")


def _require_fitting_ids(lengths: Floats, ids: Array, limit: float) -> None:
    """Refuse ids if the keys do repeat, but not where the ids do."""
    apart = np.array([_difference(row, lengths) for row in lengths])
    is_later = np.tri(len(ids), k=-1, dtype=bool) & np.isfinite(lengths).all(axis=1, keepdims=True)
    are_twins, same_id = (apart < limit)[is_later], (ids[:, None] == ids)[is_later]
    if min(are_twins.sum(), same_id.sum()) < _FEWEST_TWINS:
        return
    if max(are_twins[same_id].mean(), same_id[are_twins].mean()) < 0.5:
        raise InputError(
            "the token ids do not fit: its keys repeat at other positions than the ids do. "
            "Give the ids that the engine was fed, with any start token"
        )
