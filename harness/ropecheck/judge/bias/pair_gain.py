"""A gain on some pairs and not on others, which the gain of all pairs together can hide."""

import math
from dataclasses import replace

import numpy as np

from ropecheck.cases.observation import Observation
from ropecheck.core.arrays import FORMATS
from ropecheck.core.profile import ROUNDED, Profile
from ropecheck.judge.bias.sample import ANGLE_BINS, CHANCE, Bias, angle_bins, sample_pairs

_TOKENS, _HEADS = 128, 4
# Next to a right angle, the larger table entry hardly moves, so its rounding is a bias.
_BINS_NEXT_TO_AN_AXIS = 32
_FEWEST_BINS = 16
# In v. With few bins a measured spread can be too small, so it counts as at least a table's.
_LEAST_SPREAD = 0.3
# In v. Truncation costs pairs at different angles different amounts.
_SLACK = 0.5


def fit_pair_gains(observation: Observation, name: str, profile: Profile = ROUNDED) -> list[Bias]:
    """How far each pair's gain is from most pairs', for the pairs that turn far enough."""
    if observation.tokens < _FEWEST_BINS:
        return []
    v, pairs = FORMATS[observation.dtype].roundoff, np.arange(observation.spec.pairs)
    spread = observation.take(slice(None, None, math.ceil(observation.tokens / _TOKENS)))
    before, after = ({name: side[name][:, :_HEADS]} for side in (spread.before, spread.after))
    sample = sample_pairs(replace(spread, before=before, after=after), name, pairs, profile)
    bins = angle_bins(sample.table)
    used = sample.usable & (np.minimum(bins, ANGLE_BINS - 1 - bins) >= _BINS_NEXT_TO_AN_AXIS)
    cells = (pairs * ANGLE_BINS + bins)[used]
    counts, sums = (
        np.bincount(cells, weights, pairs.size * ANGLE_BINS).reshape(-1, ANGLE_BINS)
        for weights in (None, sample.error().real[used])
    )
    filled = np.count_nonzero(counts, axis=1)
    fitted = filled >= _FEWEST_BINS
    if not fitted.any():
        return []
    means = (sums / np.where(counts, counts, np.nan))[fitted]
    gains = np.nanmean(means, axis=1)
    noise = np.maximum(np.nanstd(means, axis=1), _LEAST_SPREAD * v) / np.sqrt(filled[fitted])
    floor = sample.floor[:, fitted].mean(axis=0, where=used[:, fitted])
    # A gain that most pairs share is `fit_gain`'s to judge.
    shared = np.clip(0, *np.quantile(gains, (0.25, 0.75)))
    scores = np.abs(gains - shared) / (_SLACK * v + floor + CHANCE * noise)
    return [
        Bias("pair-gain", float(gain), float(score), int(pair))
        for gain, score, pair in zip(gains, scores, pairs[fitted], strict=True)
    ]
