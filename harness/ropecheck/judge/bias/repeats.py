"""Faults in outputs whose input is unknown, but was the same for several tokens.

Turning each output back by its exact angle should give that same input every time. What is left
once their mean is taken away must look like the noise of storage: it must not grow with the angle
(a drift), scale a whole token (a gain), or be larger than the format can make it (scatter).
"""

import math
from typing import NamedTuple

import numpy as np

from ropecheck import oracle
from ropecheck.cases.observation import Observation
from ropecheck.cases.positions import first_axis
from ropecheck.core.arrays import FORMATS, Array, Floats
from ropecheck.judge.bias.sample import CHANCE, WIDEST, Bias, as_complex

# In v, as a share of its pair's length: the least standard deviation assumed of an output.
_OF_ROUNDING = 0.4
# In v: tables that are rounded, and then scaled or truncated, all the same way.
_OF_TABLES = 3
# What a fast sine and the float32 products can lose, as a share.
_OF_SINE = 2.0**-18
# A key is stored again at each context shift, so its variance may be this many stores'.
_MOST_STORES = 6
# A mean of fewer squares than this can be large by chance.
_FEWEST_SAMPLES = 16
# An error that is uniform over one step has a standard deviation of that step over this.
_STEP = math.sqrt(12)
# A format that clamps, as q4_0 does, shortens a key by at most this share of its error.
_SHORTENING = 0.1


class Unturned(NamedTuple):
    """The outputs turned back, in order of id and then position; each `[tokens, heads, pairs]`.

    Attributes:
        tokens: each row's index in the observation, `[tokens]`.
        starts: the first row of each id.
        angle: what each row was turned back by, `[tokens, 1, pairs]`.
        value, mean: complex; each row, and the mean of those with its id.
        variance: of each of a value's two components, from rounding and quantisation.
        of_angle: the error across a value that need not average out: its angle's and its tables'.
        roundoff: v, of the outputs' type.
        of_input: the same in any direction, from an input that was not quite the same.
    """

    tokens: Array
    starts: Array
    angle: Floats
    value: Array
    mean: Array
    variance: Floats
    of_angle: Floats
    roundoff: float
    of_input: float

    def summed_by_id(self, values: Array) -> Array:
        """For each row, the sum over the rows with its id."""
        return _summed_by_id(values, self.starts)


def _summed_by_id(values: Array, starts: Array) -> Array:
    counts = np.diff(starts, append=len(values))
    sums = np.add.reduceat(values, starts, axis=0)
    return sums if len(starts) == 1 else np.repeat(sums, counts, axis=0)


def _mean_by_id(values: Array, starts: Array) -> Array:
    counts = _summed_by_id(np.ones((len(values), 1, 1), np.float32), starts)
    return np.asarray(_summed_by_id(values, starts) / counts)


def unturned(observation: Observation, name: str) -> Unturned:
    """`observation` has `repeats`."""
    assert observation.repeats is not None
    order = np.lexsort((first_axis(observation.positions), observation.repeats.ids))
    repeats, spec = observation.repeats.take(order), observation.spec
    positions, pairs = observation.positions[..., order], np.arange(spec.pairs)
    shape, form = (len(order), -1, spec.pairs), FORMATS[observation.dtype]
    angle = oracle.pair_positions(spec, positions) * spec.direction * oracle.frequencies(spec)
    got = as_complex(observation.after[name][order], spec, pairs, output=True).reshape(shape)
    value = (got * np.exp(-1j * angle)[:, None]).astype(np.complex64)
    if name == "q" and spec.query_scale:
        value /= oracle.query_factors(spec.query_scale, positions)[:, None, None]
    starts = np.flatnonzero(np.append(True, repeats.ids[1:] != repeats.ids[:-1]))
    mean = _mean_by_id(value, starts)

    length, is_quantised = np.abs(value), name == "k" and repeats.key_spread.any()
    # Quantisation hides the type that the keys were computed in.
    v = FORMATS["bfloat16"].roundoff if is_quantised else form.roundoff
    variance = (_OF_ROUNDING * v * length) ** 2 + _least_variance(length, form.smallest)
    if is_quantised:
        spread = as_complex(repeats.key_spread, spec, pairs, output=True).reshape(shape)
        variance += np.abs(spread) ** 2 / 2
    absolute = observation.reported_positions[..., order]
    turned = np.abs(oracle.pair_positions(spec, absolute)) * oracle.frequencies(spec)
    radians = oracle.angle_budget(spec, absolute, WIDEST) + _OF_SINE
    radians += _OF_TABLES * v * np.minimum(turned, 0.5)
    typical = math.sqrt(np.mean(np.square(length[starts], dtype=np.float64)))
    of_angle = length * radians[:, None].astype(np.float32)
    of_input = repeats.noise * typical
    return Unturned(order, starts, angle[:, None], value, mean, variance, of_angle, v, of_input)


def _least_variance(length: Array, smallest: float) -> float:
    """Above 0 in float32, so that a pair of zeros can be divided by it."""
    return max(smallest, float(length.max()) * FORMATS["float32"].roundoff, 1e-15) ** 2


def fit_repeats(observation: Observation, name: str) -> list[Bias]:
    """The worst token's gain, the worst pair's drift, and the worst scatter."""
    rows = unturned(observation, name)
    scores = np.nan_to_num(np.abs((drifts := _drifts(rows)).size) / drifts.limit)
    pair = int(scores.argmax())
    drift = Bias("drift", float(drifts.size[pair]), float(scores[pair]), pair)
    gains = token_gains(rows)
    scores = np.nan_to_num(np.abs(gains.size) / gains.limit)
    row = int(scores.argmax())
    token = int(rows.tokens[row])
    gain = Bias("token-gain", float(gains.size[row]), float(scores[row]), token=token)
    return [gain, drift, *_scatters(rows)]


class Fits(NamedTuple):
    """Shares, and the most of each that noise explains."""

    size: Floats
    limit: Floats


def token_gains(rows: Unturned) -> Fits:
    """How much longer each row is than the mean of its id."""

    def total(values: Array) -> Floats:
        return np.asarray(values.sum(axis=(1, 2), dtype=np.float64))

    length, residual = np.abs(rows.mean), rows.value - rows.mean
    weight = 1 / (rows.variance + rows.of_input**2)
    evidence = total(weight * length**2)
    gain = total(weight * (residual * rows.mean.conj()).real) / evidence
    left = np.abs(residual - gain[:, None, None].astype(np.float32) * rows.mean) ** 2
    measured = total(weight * left) / (2 * residual[0].size)
    noise = np.sqrt(measured.clip(1, _MOST_STORES) / evidence)
    # Truncation, the tables' rounding and the input's noise can act on all pairs alike.
    shared = (_OF_TABLES * rows.roundoff + _OF_SINE) * length + rows.of_input
    shared = shared + _SHORTENING * np.sqrt(rows.variance)
    # An angle that is off by a shortens the projection on the mean by up to a².
    shared = shared + rows.of_angle**2 / np.where(length > 0, length, 1)
    return Fits(gain, total(weight * length * shared) / evidence + CHANCE * noise)


def _drifts(rows: Unturned) -> Fits:
    """The slope of each pair's leftover turn against its angle."""

    def total(values: Array) -> Floats:
        return np.asarray(values.sum(axis=(0, 1), dtype=np.float64))

    length, angle = np.abs(rows.mean), rows.angle.astype(np.float32)
    variance = _mean_by_id(rows.variance, rows.starts)
    step = _STEP * np.sqrt(variance)
    # Values less than half a step apart round alike, so together they count as one sample.
    share = np.minimum(2 * np.abs(np.diff(angle, axis=0, prepend=0)) * length / step, 1)
    share[rows.starts] = 1
    centre = rows.summed_by_id(share * angle) / rows.summed_by_id(share)
    arc = (angle - centre) * length
    across = ((rows.value - rows.mean) * rows.mean.conj()).imag / np.where(length > 0, length, 1)
    weight = share / (variance + rows.of_input**2)
    evidence = total(weight * arc**2)
    slope = total(weight * arc * across) / evidence

    left = across - slope.astype(np.float32) * arc
    measured = total(weight * left**2) / total(share)
    noise = np.sqrt(measured.clip(1, _MOST_STORES) / evidence)
    steady = total(weight * np.abs(arc) * (rows.of_angle + rows.of_input)) / evidence
    # A value that is already on the grid stays where it is if it is turned by less than a step.
    span = _STEP**2 * rows.summed_by_id(share * arc**2) / rows.summed_by_id(share)
    stuck = total(weight * arc**2 * step**2 / np.maximum(span, step**2)) / evidence
    return Fits(slope, steady + stuck + CHANCE * noise)


def _allowed_squares(rows: Unturned) -> Floats:
    """The mean squared distance from its mean that a right value may have."""
    of_truncation = _OF_TABLES * rows.roundoff * np.abs(rows.value)
    steady = np.maximum(rows.of_angle, of_truncation) + rows.of_input
    own = 2 * _MOST_STORES * rows.variance + steady**2
    # The mean has the errors of the others in it.
    return np.asarray(np.maximum(own, _mean_by_id(own, rows.starts)))


def _scatters(rows: Unturned) -> list[Bias]:
    """Of the worst pair, over tokens and heads, and of the worst token, over heads and pairs."""
    excess = np.abs(rows.value - rows.mean) ** 2 / _allowed_squares(rows)
    tokens, heads, pairs = excess.shape
    found = []
    if tokens * heads >= _FEWEST_SAMPLES:
        by_pair = np.sqrt(excess.mean(axis=(0, 1)))
        pair = int(by_pair.argmax())
        found.append(Bias("scatter", float(by_pair[pair]), float(by_pair[pair]), pair))
    if heads * pairs >= _FEWEST_SAMPLES:
        by_token = np.sqrt(excess.mean(axis=(1, 2)))
        worst, token = float(by_token.max()), int(rows.tokens[by_token.argmax()])
        found.append(Bias("scatter", worst, worst, token=token))
    return found


def unresolved_elements(observation: Observation, name: str) -> int:
    """The elements of the pairs that are too short, beside their noise, to show a wrong angle."""
    with np.errstate(all="ignore"):
        rows = unturned(observation, name)
        tokens, heads, _ = rows.value.shape
        signal = np.mean(np.abs(rows.value) ** 2 / _allowed_squares(rows), axis=(0, 1))
    resolved = (signal > 1) & (tokens * heads >= _FEWEST_SAMPLES)
    return int(observation.after[name].size - 2 * tokens * heads * np.count_nonzero(resolved))
