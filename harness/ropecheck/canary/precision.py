"""How precisely an engine's logits show the rotation.

A rotation keeps every pair's length, whatever its angles are. So the scatter of the lengths within
one reading is the engine's own noise: its number format, its cache's, and that of its logprobs.
That holds only for the part that does not follow the angle, and that those causes can produce.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ropecheck import oracle
from ropecheck.canary.prompts import is_near
from ropecheck.canary.series import Series
from ropecheck.canary.stretch import stretch, without_stretch

# A few pairs of the wrong length are a fault and no noise, so the largest tenth is left out.
_QUANTILE = 0.9
# The largest error over that quantile, with room for errors that all pairs share.
_MARGIN = 6
# Where the noise is past the largest allowance, an error of so many times it is still a fault.
_BEYOND_DOUBT = 10
# It covers the norms' epsilon, which the gains leave out.
_LEAST_ALLOWANCE = 1e-3
# With more, the judge could not tell a wrong pair from a right one.
MOST_ALLOWANCE = 0.4
# No number format scatters the lengths by more.
_MOST_SCATTER = 0.3
# The largest `wobble` from 16-bit activations and logits, and from bfloat16 logprobs as well.
# transformers in bfloat16 has up to 0.0065, and mlx_lm.server 0.02.
_MOST_WOBBLE, _MOST_WOBBLE_OF_LOGPROBS = 0.01, 0.03
_FEWEST_READINGS = 4


def scatter(series: Series) -> float:
    """How far the lengths are from their reading's median, as a share. NaN counts as far."""
    lengths, pairs = np.abs(series.values), series.spec.pairs
    parts = [part for part in (lengths[:, :pairs], lengths[:, pairs:]) if part.size]
    shares = [np.abs(part / np.median(part, axis=1, keepdims=True) - 1) for part in parts]
    return max(float(np.quantile(np.nan_to_num(x, nan=1, posinf=1), _QUANTILE)) for x in shares)


def is_too_noisy(series: Series) -> bool:
    """Whether the noise is too large for a pass to mean anything, and may be all that is wrong."""
    noise = scatter(without_stretch(series))
    if not MOST_ALLOWANCE / _MARGIN < noise <= _MOST_SCATTER:
        return False
    right = series.predicted(series.spec, series.positions, series.starts)
    return bool((np.abs(series.values / right - 1) <= _BEYOND_DOUBT * noise).all())


def wobble(series: Series) -> float:
    """The standard deviation of a turning pair's length, as a share, while its key stays in place.

    The cache's rounding of that key is the same each time, and so is left out.
    """
    frequencies, changes = oracle.frequencies(series.spec), []
    for start in set(series.starts):
        same = series.take(np.flatnonzero(series.starts == start))
        turning = np.flatnonzero(frequencies * np.ptp(same.positions) > 1)
        if len(same.readings) >= _FEWEST_READINGS and turning.size:
            lengths = np.abs(same.values[:, turning])
            changes.append((lengths / np.median(lengths, axis=0)).ravel())
    return float(np.concatenate(changes).std()) if changes else 0


def is_beyond_rounding(series: Series, *, has_coarse_logprobs: bool) -> bool:
    """Whether the lengths change with the position in a way that 16-bit rounding cannot cause."""
    factors = stretch(series, [series])
    if factors is not None and np.ptp(factors) > _LEAST_ALLOWANCE:
        return True
    return wobble(series) > (_MOST_WOBBLE_OF_LOGPROBS if has_coarse_logprobs else _MOST_WOBBLE)


def has_uneven_pairs(of_one_layer: Sequence[Series]) -> bool:
    """Whether the scatter is no rounding, because each pair has the same length in every reading.

    The keys must stand in several places, since a key in one place is always rounded alike.
    """
    if len({start for each in of_one_layer for start in each.starts}) < 2:
        return False
    lengths = np.vstack([np.abs(each.values[:, : each.spec.pairs]) for each in of_one_layer])
    change = max(float(np.abs(lengths / lengths[0] - 1).max()), _LEAST_ALLOWANCE / _MARGIN)
    turns = oracle.frequencies(of_one_layer[0].spec).any()
    return bool(turns and scatter(of_one_layer[0]) > _BEYOND_DOUBT * change)


def with_allowances(every: Sequence[Series]) -> list[Series]:
    """Each gets its own allowance, and at least that of the nearest prompts in any layer.

    A layer that does not rotate has the same value in every pair, and so shows no scatter.
    """
    noises = [without_stretch(each, every) for each in every]
    near = [_MARGIN * scatter(part) for each in noises if (part := near_part(each)).readings]
    shown = max((each for each in near if each <= MOST_ALLOWANCE), default=MOST_ALLOWANCE)
    least = max(shown, _LEAST_ALLOWANCE)

    def allowance(series: Series) -> float:
        own = scatter(series)
        return least if own > _MOST_SCATTER else min(max(_MARGIN * own, least), MOST_ALLOWANCE)

    return [
        replace(series, allowance=allowance(noise))
        for series, noise in zip(every, noises, strict=True)
    ]


def near_part(series: Series) -> Series:
    near = (each for each in series.readings if is_near(series.layer, each.prompt))
    return replace(series, readings=tuple(near))


def slow_pairs(of_one_type: Sequence[Series]) -> list[int]:
    """The pairs that turn, but by so little that no reading would show it if they stood still."""
    readable = np.zeros(of_one_type[0].spec.pairs, bool)
    for series in of_one_type:
        frequencies = oracle.frequencies(series.spec)
        distance = (series.positions - series.starts).max()
        readable |= (frequencies == 0) | (frequencies * distance > 2 * series.allowance)
    return [int(pair) for pair in np.flatnonzero(~readable)]
