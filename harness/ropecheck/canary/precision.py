"""How precisely an engine's logits show the rotation.

A rotation keeps every pair's length, whatever its angles are. So the scatter of the lengths within
one reading is the engine's own noise: its number format, its cache's, and that of its logprobs.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ropecheck import oracle
from ropecheck.canary.prompts import is_near
from ropecheck.canary.series import Series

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


def scatter(series: Series) -> float:
    """How far the lengths are from their reading's median, as a share. NaN counts as far."""
    lengths, pairs = np.abs(series.values), series.spec.pairs
    parts = [part for part in (lengths[:, :pairs], lengths[:, pairs:]) if part.size]
    shares = [np.abs(part / np.median(part, axis=1, keepdims=True) - 1) for part in parts]
    return max(float(np.quantile(np.nan_to_num(x, nan=1, posinf=1), _QUANTILE)) for x in shares)


def is_too_noisy(series: Series) -> bool:
    """Whether the noise is too large for a pass to mean anything, and may be all that is wrong."""
    noise = scatter(series)
    if not MOST_ALLOWANCE / _MARGIN < noise <= _MOST_SCATTER:
        return False
    right = series.predicted(series.spec, series.positions, series.starts)
    return bool((np.abs(series.values / right - 1) <= _BEYOND_DOUBT * noise).all())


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
    near = [_MARGIN * scatter(part) for each in every if (part := near_part(each)).readings]
    shown = max((each for each in near if each <= MOST_ALLOWANCE), default=MOST_ALLOWANCE)
    least = max(shown, _LEAST_ALLOWANCE)

    def allowance(series: Series) -> float:
        own = scatter(series)
        return least if own > _MOST_SCATTER else min(max(_MARGIN * own, least), MOST_ALLOWANCE)

    return [replace(series, allowance=allowance(series)) for series in every]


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
