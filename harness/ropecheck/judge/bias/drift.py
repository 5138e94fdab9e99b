"""A drift in the frequency of a slow pair."""

import numpy as np

from ropecheck import oracle
from ropecheck.cases.observation import Observation
from ropecheck.core.arrays import FORMATS, Array, Floats, bits, numpy_dtype
from ropecheck.core.profile import ROUNDED, Profile
from ropecheck.judge.bias.gain import is_shortened
from ropecheck.judge.bias.sample import (
    CHANCE,
    FEWEST_SAMPLES,
    WIDEST,
    Bias,
    Sample,
    sample_pairs,
    stored_in,
    truncated_to,
)

_DRIFT_HEADS = 4096
# Closer than this to a multiple of a right angle, in v, results are nearly the inputs themselves,
# and their rounding is no longer noise.
_SMALLEST_ANGLE = 4
# An input whose smaller member is only this share of its length has that member rounded as much
# more finely, and so shows an angle that is as much smaller.
_LOPSIDED = 1 / 16
# Past this many radians, one element shows a wrong frequency as well as many do.
_LARGEST_ANGLE = 4.0
# Tables that are each off by a share d turn a pair by up to 2d·|cos·sin|. This allows for tables
# that are rounded and then scaled, or truncated, and all the same way.
_OF_TABLES = 3


def fit_drifts(observation: Observation, name: str, profile: Profile = ROUNDED) -> list[Bias]:
    """How far off the frequency is, for each slow pair that has samples enough."""
    if observation.tables is not None:
        return []
    spec, dtype, heads = observation.spec, observation.dtype, observation.before[name].shape[1]
    v = FORMATS[dtype].roundoff
    reach = np.abs(np.atleast_2d(observation.positions)).max(axis=0)
    far = observation.take(np.argsort(reach)[-max(1, _DRIFT_HEADS // heads) :])
    steps = oracle.pair_positions(spec, far.positions) * spec.as_rotation().direction
    angles = steps * oracle.frequencies(spec)
    widest, smallest = np.abs(angles).max(axis=0), _SMALLEST_ANGLE * v
    pairs = np.flatnonzero((widest >= smallest * _LOPSIDED) & (widest <= _LARGEST_ANGLE))
    if not pairs.size or far.tokens * heads < FEWEST_SAMPLES:
        return []

    sample = sample_pairs(far, name, pairs, profile)
    cos_times_sin = np.abs((sample.table.real * sample.table.imag) / np.abs(sample.table) ** 2)
    of_angles = np.repeat(oracle.angle_budget(spec, far.positions, WIDEST)[:, pairs], heads, 0)
    of_sine = oracle.rounding_budget(spec, "float32", WIDEST).length
    steady = _OF_TABLES * v * cos_times_sin + of_angles + of_sine + sample.floor
    angle = np.repeat(angles[:, pairs], heads, axis=0)
    correct = _correct_outputs(sample, dtype)
    if is_shortened(observation, name):
        correct.append(_truncated_at_every_step(sample, dtype))
    turns = [sample.error(y).imag for y in (sample.got, *correct)]

    usable = sample.usable & _is_first(sample.x, dtype)
    smaller = np.minimum(np.abs(sample.x.real), np.abs(sample.x.imag))
    is_lopsided = smaller <= _LOPSIDED * np.abs(sample.x)
    of_any = usable & (cos_times_sin >= smallest)
    of_lopsided = usable & is_lopsided & (cos_times_sin >= smallest * _LOPSIDED)
    fitted: list[Bias] = []
    for chosen in (of_any, of_lopsided):
        fitted += _fit_slopes(pairs, np.where(chosen, angle, 0), turns, steady)
    # Of a pair's two fits, the one with the higher score comes last and stays.
    by_pair = {bias.pair: bias for bias in sorted(fitted, key=lambda bias: bias.score)}
    return [by_pair[pair] for pair in pairs.tolist() if pair in by_pair]


def _fit_slopes(pairs: Array, angle: Floats, turns: list[Floats], steady: Floats) -> list[Bias]:
    """The slope of each pair's turn against its angle. Each array is `[samples, pairs]`.

    Args:
        angle: 0 for a sample that is left out.
        turns: the port's errors in radians, and then those of correct kernels.
        steady: what rounding may turn a sample by, in the same direction for all.
    """
    used = angle != 0
    counts = used.sum(axis=0)
    # A pair with no sample is left out below, so any weight will do for it.
    weight = np.where(counts > 0, (angle * angle).sum(axis=0), 1)

    def slope(values: Floats) -> Floats:
        return np.asarray((values * angle).sum(axis=0, where=used) / weight)

    own, *correct = turns
    drift = slope(own)
    squares = ((own - drift * angle) ** 2).sum(axis=0, where=used)
    noise = np.sqrt(squares / np.maximum(counts, 1) / weight)
    # Inputs that are much alike round alike. So see what rounding does to these very inputs.
    of_inputs = np.max([np.abs(slope(each)) for each in correct], axis=0)
    limit = slope(steady * np.sign(angle)) + of_inputs + CHANCE * noise
    return [
        Bias("drift", float(drift[at]), float(abs(drift[at]) / limit[at]), int(pairs[at]))
        for at in np.flatnonzero(counts >= FEWEST_SAMPLES)
    ]


def _is_first(x: Array, dtype: str) -> Array:
    """True for one of each column's equal inputs, whose errors would not be independent."""
    high, low = (bits(part.astype(numpy_dtype(dtype))) for part in (x.real, x.imag))
    keys = high.astype(np.uint32) << 16 | low
    order = np.argsort(keys, axis=0)
    rising = np.take_along_axis(keys, order, axis=0)
    is_new = np.ones(keys.shape, bool)
    is_new[1:] = rising[1:] != rising[:-1]
    is_first = np.empty_like(is_new)
    np.put_along_axis(is_first, order, is_new, axis=0)
    return is_first


def _correct_outputs(sample: Sample, dtype: str) -> list[Array]:
    """The outputs of kernels that round once, that round their products too, and that truncate."""

    def stored(values: Array) -> Array:
        return stored_in(values.real, dtype) + 1j * stored_in(values.imag, dtype)

    x, table = sample.x, sample.table
    exact = x * table
    return [
        stored(exact),
        stored(stored(x * table.real) + stored(x * 1j * table.imag)),
        truncated_to(exact.real, dtype) + 1j * truncated_to(exact.imag, dtype),
    ]


def _truncated_at_every_step(sample: Sample, dtype: str) -> Array:
    """The outputs of a kernel that cuts its tables and products too, which turns lopsided pairs."""

    def cut(values: Array) -> Array:
        return truncated_to(values.real, dtype) + 1j * truncated_to(values.imag, dtype)

    x, table = sample.x, cut(sample.table)
    return cut(cut(x * table.real) + cut(x * 1j * table.imag))
