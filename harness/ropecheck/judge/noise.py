"""How much noise keys with the same input may have: no more than its cause can produce.

There are two causes. Quantisation is bounded by its format. An input that was not quite the same
is bounded by the change in the values, which come from the same hidden state but do not rotate.
A wrong rotation is never evidence of noise, so NaN, zeros, random numbers and gains stay faults.
"""

import math
from typing import NamedTuple

import numpy as np

from ropecheck import oracle
from ropecheck.core.arrays import FORMATS, Array, Positions
from ropecheck.core.spec import RopeSpec
from ropecheck.core.storage import BLOCK_STEPS, FLOAT8, Storage, block_peaks, undo_hadamard
from ropecheck.judge.bias.sample import CHANCE

# A key's error is its own, the first key's, and that of being stored again at two context shifts.
_STORES = 4
_FLOAT8_ROUNDOFF = {"e4m3": 2.0**-4, "e4m3fnuz": 2.0**-4, "e5m2": 2.0**-3}
# What another order of float32 sums can do to a key though no value shows it, as a share.
_OF_SUMMATION = 2.0**-22
# Keys and values are sums over the same hidden state, so their noise is alike within this factor.
_KEYS_TO_VALUES = 3
# A few large rows of the weights can give more: 4 in SmolLM2. Slight noise is allowed this factor.
_KEYS_TO_VALUES_IF_SLIGHT = 20
# The bound where there are no values to tell: what 16-bit activations do over many layers.
_WITHOUT_VALUES = 0.02
# The noise of the worst pair is at most this many times the typical one.
_WORST_TO_TYPICAL = 16
# Only the noise along a pair changes its length. This allows for the worst being across it.
_ACROSS_TO_ALONG = 4
# An error follows the angle if a fit to so many samples leaves at most this share of it.
_FEWEST_SAMPLES, _MOST_LEFT = 48, 0.4
_HARMONICS = (2, 4, 6, 8)


class QuantisationNoise(NamedTuple):
    """
    Attributes:
        spread: each element's standard deviation, in the shape of the keys.
        share, outright: an element is off by at most that share of its pair's length, plus that.
    """

    spread: Array
    share: float = 0
    outright: float = 0


class InputNoise(NamedTuple):
    """In the noisiest token and in the worst pair, as shares of a typical pair's length."""

    share: float
    worst_share: float

    @classmethod
    def of_summation(cls) -> "InputNoise":
        return cls(_OF_SUMMATION, _WORST_TO_TYPICAL * _OF_SUMMATION)


def quantisation_noise(keys: Array, first: Array, storage: Storage | None) -> QuantisationNoise:
    """`first` is, for each token, the first one with the same input."""
    if storage is None:
        return QuantisationNoise(np.broadcast_to(np.float32(0), keys.shape))
    values = np.nan_to_num(keys.astype(np.float32), posinf=0, neginf=0)
    # No right key is longer than the first, so garbage cannot widen the allowance.
    longest = np.linalg.norm(values[first], axis=2).max(axis=1)[:, None, None]
    sizes = np.minimum(np.abs(undo_hadamard(values, storage.hadamard)), longest)
    # A calibrated scale may leave the largest codes unused. No step is wider than a nonzero value.
    finest = float(sizes.min(where=sizes > 0, initial=longest.max()))
    if storage.format in FLOAT8:
        roundoff = _FLOAT8_ROUNDOFF[storage.format]
        spread = np.maximum(sizes * roundoff, finest / 2) / math.sqrt(3)
        return QuantisationNoise(spread, (_STORES - 1) * roundoff, _STORES * finest)
    if storage.format in BLOCK_STEPS:
        step = block_peaks(sizes) * BLOCK_STEPS[storage.format]
    else:
        step = np.full_like(sizes, max(float(sizes.max()) / 127, finest))
    variance = step**2 / 12
    if size := storage.hadamard:
        variance = np.repeat(variance.reshape(-1, size).mean(axis=1), size).reshape(keys.shape)
    spread = np.sqrt(variance)
    return QuantisationNoise(spread, outright=CHANCE * math.sqrt(_STORES) * float(spread.max()))


def harmonics(angles: Array) -> Array:
    """The terms of a length that a wrong sine or cosine gives. They repeat every half turn."""
    return np.cos(angles[..., None] * _HARMONICS) - 1


def smooth_fit(terms: Array, errors: Array) -> Array | None:
    """The weights of `terms` `[samples, n]`, if they explain most of `errors`. Noise has none."""
    if len(errors) < _FEWEST_SAMPLES or not np.isfinite(errors).all():
        return None
    weights = np.linalg.lstsq(terms, errors, rcond=1e-6)[0]
    return weights if np.std(errors - terms @ weights) < _MOST_LEFT * np.std(errors) else None


def _stretch_by_angle(spec: RopeSpec, positions: Positions, lengths: Array, first: Array) -> Array:
    """`[tokens, 1, pairs]`: the change in the lengths that follows the angle, as a factor."""
    terms = harmonics(np.atleast_2d(positions)[0][:, None] * oracle.frequencies(spec))
    terms = terms - terms[first]
    changes = (lengths * lengths[first]).sum(axis=1) / np.square(lengths[first]).sum(axis=1) - 1
    usable = np.isfinite(changes)
    weights = smooth_fit(terms[usable], changes[usable])
    return np.ones(1, np.float32) if weights is None else np.asarray(1 + terms @ weights)[:, None]


def input_noise(
    spec: RopeSpec,
    positions: Positions,
    outputs: dict[str, Array],
    first: Array,
    values: Array | None,
    stored: QuantisationNoise,
    keeps_lengths: bool,
) -> InputNoise:
    """A rotation keeps each pair's length, so the change in those lengths measures the noise."""
    change = None if values is None else _change_of_values(values, outputs["k"], first)
    least, most = 0.0, _WITHOUT_VALUES
    if change is not None:
        least = change
        most = max(_KEYS_TO_VALUES * change, min(_KEYS_TO_VALUES_IF_SLIGHT * change, most))
    if not keeps_lengths:
        most = math.inf
    seen = []
    for name, tensor in outputs.items():
        x = tensor.astype(np.float32)
        if name == "q" and spec.query_scale:
            x /= oracle.query_factors(spec.query_scale, positions)[:, None, None]
        lengths = np.hypot(*(x[..., channels] for channels in spec.channels(output=True)))
        explained = (_STORES * FORMATS[tensor.dtype.name].roundoff + stored.share) * lengths[first]
        explained += stored.outright
        due = lengths[first]
        if change is None and keeps_lengths:
            # Nothing else shows the input, so a wrong sine must not widen its own allowance.
            due = due * _stretch_by_angle(spec, positions, lengths, first)
        excess = np.nan_to_num(np.abs(lengths - due) - explained, posinf=0).clip(0)
        typical = np.sqrt(np.mean(np.square(lengths[first], dtype=np.float64)))
        seen.append(
            np.nan_to_num(excess.astype(np.float64) / typical, posinf=0).reshape(len(x), -1)
        )
    # Lengths show only the part of the noise that lies along each pair.
    by_token = 2 * max(np.sqrt(np.mean(each**2, axis=1)).max() for each in seen)
    share = max(min(float(by_token), most), least, _OF_SUMMATION)
    worst = _ACROSS_TO_ALONG * max(float(each.max()) for each in seen)
    return InputNoise(share, min(max(worst, _ACROSS_TO_ALONG * share), _WORST_TO_TYPICAL * share))


def _change_of_values(values: Array, keys: Array, first: Array) -> float | None:
    """How far any token's values are from its first one's, as a share; None if they cannot tell."""
    # DeepSeek-V4's values are its keys.
    if values.shape == keys.shape and np.array_equal(values.astype(keys.dtype), keys):
        return None
    rows = values.reshape(len(values), -1).astype(np.float64)
    changes = np.linalg.norm(rows - rows[first], axis=1) / np.linalg.norm(rows[first], axis=1)
    # NaN spreads to the values from a wrong key in an earlier layer. It is no noise.
    changes = changes[np.isfinite(changes)]
    return float(changes.max()) if changes.size else None
