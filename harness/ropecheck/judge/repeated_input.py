"""From outputs alone to an observation, where several tokens had the same input.

A key cache does not show what went into the rotation. But if tokens had the same input, the first
one's key stands for it, and each later key must be that key turned by the distance between them.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ropecheck import oracle
from ropecheck.cases.observation import Observation, Repeats
from ropecheck.core.arrays import FORMATS, Array, Positions, numpy_dtype
from ropecheck.core.narrowing import sixteen_bit_type
from ropecheck.core.spec import RopeSpec
from ropecheck.core.storage import Storage
from ropecheck.judge.bias.sample import WIDEST
from ropecheck.judge.noise import InputNoise, input_noise, quantisation_noise
from ropecheck.judge.stored import grid_formats

# The first key was itself rounded: in the magnitude, with it, in a product and in the cache.
_ROUNDINGS = 4
# With more noise than this share of a typical pair's length, few pairs would be checked at all.
_MOST_NOISE = 0.1


class UnknownInput(NamedTuple):
    """Why the outputs cannot show whether the rotation is right."""

    reason: str


def observe_repeated(
    spec: RopeSpec,
    positions: Positions,
    outputs: Mapping[str, Array],
    *,
    values: Array | None = None,
    token_ids: Array | None = None,
    storage: Storage | None = None,
    detect_storage: bool = True,
    exact_input: bool = False,
    keeps_lengths: bool = True,
) -> Observation | UnknownInput:
    """The observation of the tokens whose input repeats, with an allowance for its noise.

    Args:
        spec: the rotation from one output to another, so with no magnitude.
        outputs: "k" and perhaps "q", each `[tokens, heads, head_dim]`. A quantised k is given as
            floats, with any Hadamard matrix undone.
        values: the same tokens' values. They are not rotated, so they show how alike inputs were.
        token_ids: equal where the inputs were. By default all inputs were.
        storage: how k was quantised.
        detect_storage: whether, without `storage`, to look for a format's grid in k's values.
        exact_input: equal ids give equal inputs but for the order of sums, as in layer 0.
        keeps_lengths: False if a norm with weights follows the rotation.
    """
    ids = np.zeros(positions.shape[-1], np.int64) if token_ids is None else token_ids
    kept = _repeated_rows(ids, positions)
    if not kept.size:
        return UnknownInput("no token occurs at two positions")
    ids, positions = ids[kept], positions[..., kept]
    _, starts, inverse = np.unique(ids, return_index=True, return_inverse=True)
    first = starts[inverse]
    tensors = {name: tensor[kept] for name, tensor in outputs.items()}
    if not all(tensor.any() for tensor in tensors.values()):
        return UnknownInput("the keys or queries are zero at every position")
    if storage is None and detect_storage and (formats := grid_formats(tensors["k"])):
        storage = Storage(formats[0])
    dtype = _coarsest_type(tensors)

    with np.errstate(all="ignore"):
        after = {name: np.ascontiguousarray(x, numpy_dtype(dtype)) for name, x in tensors.items()}
        stored = quantisation_noise(after["k"], first, storage)
        noise = InputNoise.of_summation()
        if not exact_input:
            shown = None if values is None else values[kept]
            noise = input_noise(spec, positions, after, first, shown, stored, keeps_lengths)
        if noise.share > _MOST_NOISE:
            return UnknownInput(
                "the input of the rotation changes with the position, as it does with attention "
                "sinks or a norm after the rotation"
            )
        origins = positions[..., first]
        # The first key's own angle was off, and so was the angle that it stands for in the others.
        of_origin = 2 * float(oracle.angle_budget(spec, positions[..., starts], WIDEST).max())
        # A first key that is not finite must not excuse the others, so it stands for zeros.
        before = {name: _finite(x[first]) for name, x in after.items()}
        typical = max(_typical_length(x[starts]) for x in before.values())
    return Observation(
        spec=spec,
        positions=positions - origins,
        before=before,
        after=after,
        input_error=_ROUNDINGS * FORMATS[dtype].roundoff + stored.share + of_origin,
        input_noise=noise.worst_share * typical + stored.outright,
        repeats=Repeats(ids, origins, stored.spread, noise.share),
    )


def _repeated_rows(ids: Array, positions: Positions) -> Array:
    """The rows whose id occurs at more than one position, in their order."""
    _, starts, inverse = np.unique(ids, return_index=True, return_inverse=True)
    at = np.atleast_2d(positions)
    has_moved = (at != at[:, starts[inverse]]).any(axis=0)
    return np.flatnonzero(np.isin(ids, ids[has_moved]))


def _coarsest_type(tensors: Mapping[str, Array]) -> str:
    """An engine may keep q in float32 and k in 16 bits, and numpy makes float32 of bfloat16."""
    types = [sixteen_bit_type([tensor]) or "float32" for tensor in tensors.values()]
    return min(types, key=lambda name: FORMATS[name].precision)


def _finite(x: Array) -> Array:
    return np.where(np.isfinite(x), x, np.zeros_like(x))


def _typical_length(x: Array) -> float:
    return float(np.sqrt(2 * np.mean(np.square(x.astype(np.float64)))))
