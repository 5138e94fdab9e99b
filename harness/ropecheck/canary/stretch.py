"""Errors in the lengths that follow the angle. A wrong sine gives them, and noise does not."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ropecheck import oracle
from ropecheck.canary.series import Series
from ropecheck.core.arrays import Array, Floats
from ropecheck.judge.noise import harmonics, smooth_fit

# Pairs that have hardly turned are all rounded alike, which a fit would take for a trend.
_LEAST_ANGLE = 0.3
# Keys in fewer places have so few distinct roundings that a fit could follow them.
_FEWEST_KEY_PLACES = 3


def _angles(series: Series) -> tuple[Floats, Floats]:
    """Of the query and of the key, each `[readings, pairs]`."""
    frequencies = oracle.frequencies(series.spec)
    key_positions = series.starts[:, None] + np.arange(len(frequencies)) // 2
    return series.positions[:, None] * frequencies, key_positions * frequencies


def _terms(series: Series, in_q: bool, in_k: bool) -> Array:
    of_q, of_k = map(harmonics, _angles(series))
    return np.asarray(in_q * of_q + in_k * of_k)


def _log_lengths(series: Series) -> Floats:
    return np.asarray(np.log(np.abs(series.values[:, : series.spec.pairs])))


def stretch(series: Series, evidence: Sequence[Series]) -> Floats | None:
    """The factor on each pair's length, if those in `evidence` are a smooth function of angle."""
    turned = [(each, mask) for each in evidence if (mask := _angles(each)[0] > _LEAST_ANGLE).any()]
    if not turned:
        return None

    def centred(samples: list[Array]) -> Array:
        return np.concatenate([each - each.mean(axis=0) for each in samples])

    errors = centred([_log_lengths(each)[mask] for each, mask in turned])
    places = len({start for each in evidence for start in each.starts})
    fits = []
    for sides in [(True, True), (True, False), *[(False, True)] * (places >= _FEWEST_KEY_PLACES)]:
        terms = centred([_terms(each, *sides)[mask] for each, mask in turned])
        if (weights := smooth_fit(terms, errors)) is not None:
            fits.append((np.std(errors - terms @ weights), _terms(series, *sides) @ weights))
    return np.exp(min(fits, key=lambda fit: fit[0])[1]) if fits else None


def without_stretch(series: Series, others: Sequence[Series] = ()) -> Series:
    """With only the noise left in its lengths. `others` lend their readings if its own are few."""
    factors = stretch(series, [series])
    if factors is None and (factors := stretch(series, others)) is None:
        return series
    values = series.values
    values[:, : series.spec.pairs] /= factors
    rows = zip(series.readings, values, strict=True)
    return replace(series, readings=tuple(each._replace(values=row) for each, row in rows))
