"""Faults that hide inside a 16-bit budget, and show once tokens and heads are pooled.

Rounding is noise, whose mean falls as samples are added. A wrong magnitude or frequency is bias,
which stays. Dividing a pair's output by its exact value, as complex numbers, gives 1 + error: the
real part of that error is a gain, and the imaginary part a turn in radians.

Sizes here are in units of v, the type's roundoff: 2⁻⁸ for bfloat16 and 2⁻¹¹ for float16.
docs/contracts.md has the method.
"""

import math
from typing import Literal, NamedTuple

import numpy as np

from ropecheck import oracle
from ropecheck.arrays import FORMATS, Array, Floats, bits, numpy_dtype
from ropecheck.judge.channels import is_fused
from ropecheck.observation import Observation
from ropecheck.profile import Profile
from ropecheck.spec import RopeSpec

# Standard errors that a mean may be off by chance. A normal mean gets that far once in 4e11.
_CHANCE = 7
# With fewer independent samples a standard error is itself too uncertain, and nothing is claimed.
_FEWEST_SAMPLES = 64

_GAIN_PAIRS = 1 << 15
# A table's rounding depends on the angle alone, so all pairs at one angle are one sample.
_ANGLE_BINS = 256
# Rounding has a small bias of its own where cos is next to 1.
_GAIN_SLACK = 0.1
# Each truncation shortens a pair by about 0.72: those of the input, a table, a product and the sum.
_MOST_TRUNCATION = 3.0
# A truncating store costs a value just above a power of two 0.25 more than one just below the
# next. A gain costs both the same. This lies between the two.
_TRUNCATION_SLOPE = 0.1

_DRIFT_HEADS = 4096
# Closer than this to a multiple of a right angle, in v, results are nearly the inputs themselves,
# and their rounding is no longer noise.
_SMALLEST_ANGLE = 4
# Past this many radians, one element shows a wrong frequency as well as many do.
_LARGEST_ANGLE = 4.0
# Tables that are each off by a share d turn a pair by up to 2d·|cos·sin|. This allows for tables
# that are rounded and then scaled, or truncated, and all the same way.
_OF_TABLES = 3

# What sets the floor of a pair's error, and the error of its float32 angle.
_WIDEST = Profile(math="fast-sine", frequency="iterated", flush="on", narrow="mscale")


class Bias(NamedTuple):
    """
    Attributes:
        kind: `gain` is on the length of every pair, and `drift` on the frequency of `pair`.
        size: as a share, so 0.002 is 0.2% too large.
        score: its excess over what rounding explains, as a multiple of what chance does.
    """

    kind: Literal["gain", "drift"]
    size: float
    score: float
    pair: int | None = None


class _Sample(NamedTuple):
    """Each is `[heads of all tokens, pairs]`. `floor` is a share of the pair's length."""

    x: Array
    table: Array
    got: Array
    floor: Floats
    usable: Array

    def error(self, got: Array | None = None) -> Array:
        relative = (self.got if got is None else got) / (self.x * self.table) - 1
        return np.where(self.usable, relative, 0)


def pooled_bias(observation: Observation, name: str) -> Bias | None:
    """The bias that is furthest past what rounding explains, if any is."""
    can_pool = observation.has_exact_input and not is_fused(observation.spec, name)
    if observation.dtype == "float32" or not can_pool:
        return None
    with np.errstate(all="ignore"):
        fitted = [fit_gain(observation, name), *fit_drifts(observation, name)]
    faults = [bias for bias in fitted if bias is not None and bias.score > 1]
    return max(faults, key=lambda bias: bias.score, default=None)


def is_shortened(observation: Observation, name: str) -> bool:
    """Whether the pairs are, on average, as much too short as truncation makes them."""
    if observation.dtype == "float32":
        return False
    with np.errstate(all="ignore"):
        spread = _spread(observation, name)
        exact = oracle.exact_output(
            spread.spec, name, spread.before[name], spread.positions, tables=spread.tables
        )
        sizes = np.abs(exact)
        shares = np.abs(spread.after[name].astype(np.float64)) / sizes - 1
        large = np.isfinite(shares) & (sizes >= np.median(sizes, axis=-1, keepdims=True))
    if not large.any():
        return False
    shortening = -float(np.mean(shares[large].clip(-1, 1))) / FORMATS[observation.dtype].roundoff
    return _GAIN_SLACK < shortening < 2 * _MOST_TRUNCATION


def fit_gain(observation: Observation, name: str) -> Bias | None:
    """The gain that all pairs share, whether or not it is a fault. None with too few samples."""
    v = FORMATS[observation.dtype].roundoff
    sample = _sample(_spread(observation, name), name, np.arange(observation.spec.pairs))
    quarter = np.angle(sample.table[sample.usable]) / (math.pi / 2) % 1
    bins = (quarter * _ANGLE_BINS).astype(np.int64)
    counts = np.bincount(bins)
    means = np.bincount(bins, sample.error().real[sample.usable])[counts > 0] / counts[counts > 0]
    if len(means) < _FEWEST_SAMPLES:
        return None
    gain = float(means.mean())
    slack = _GAIN_SLACK * v + float(sample.floor[sample.usable].mean())
    limit = slack + _CHANCE * float(means.std()) / math.sqrt(len(means))

    rounded, truncated = _magnitude_gains(observation)
    excess = min(abs(gain - explained) for explained in rounded)
    if excess > limit and _may_truncate(sample, v):
        lowest, highest = truncated - _MOST_TRUNCATION * v, max(rounded)
        excess = min(excess, max(lowest - gain, gain - highest, 0))
    return Bias("gain", gain, excess / limit)


def _magnitude_gains(observation: Observation) -> tuple[list[float], float]:
    """The gains of a magnitude that is exact or rounded to 16 bits, and of one that is cut."""
    spec, dtype = observation.spec, observation.dtype
    if observation.tables is not None:
        return [0.0], 0.0
    m = oracle.magnitude(spec.replace(op="forward") if spec.op == "shift" else spec)
    rounded = float(_stored(np.array(m), dtype)) / m
    gains = [0.0, rounded - 1]
    if spec.op == "shift":
        gains.append(1 / rounded - 1)  # it may divide the forward tables by their magnitude
    return gains, float(_truncated(np.full(1, m), dtype)[0]) / m - 1


def _may_truncate(sample: _Sample, v: float) -> bool:
    """False if there are samples enough to show that the stores round to nearest."""
    exact, got = (sample.x * sample.table)[sample.usable], sample.got[sample.usable]
    first_is_larger = np.abs(exact.real) > np.abs(exact.imag)
    due = np.abs(np.where(first_is_larger, exact.real, exact.imag))
    loss = (1 - np.abs(np.where(first_is_larger, got.real, got.imag)) / due) / v
    is_coarse = np.frexp(due)[0] < math.sqrt(0.5)
    coarse, fine = loss[is_coarse], loss[~is_coarse]
    if min(len(coarse), len(fine)) < _FEWEST_SAMPLES:
        return True
    uncertainty = math.sqrt(coarse.var() / len(coarse) + fine.var() / len(fine))
    return bool(coarse.mean() - fine.mean() + _CHANCE * uncertainty > _TRUNCATION_SLOPE)


def fit_drifts(observation: Observation, name: str) -> list[Bias]:
    """How far off the frequency is, for each slow pair that has samples enough."""
    if observation.tables is not None:
        return []
    spec, dtype, heads = observation.spec, observation.dtype, observation.before[name].shape[1]
    v = FORMATS[dtype].roundoff
    reach = np.abs(np.atleast_2d(observation.positions)).max(axis=0)
    far = observation.take(np.argsort(reach)[-max(1, _DRIFT_HEADS // heads) :])
    steps = oracle.pair_positions(spec, far.positions) * spec.as_rotation().direction
    angles = steps * oracle.frequencies(spec)
    widest = np.abs(angles).max(axis=0)
    pairs = np.flatnonzero((widest >= _SMALLEST_ANGLE * v) & (widest <= _LARGEST_ANGLE))
    if not pairs.size or far.tokens * heads < _FEWEST_SAMPLES:
        return []

    sample = _sample(far, name, pairs)
    angle = np.repeat(angles[:, pairs], heads, axis=0)
    cos_times_sin = np.abs((sample.table.real * sample.table.imag) / np.abs(sample.table) ** 2)
    usable = sample.usable & (cos_times_sin >= _SMALLEST_ANGLE * v) & _is_first(sample.x, dtype)
    sample, angle = sample._replace(usable=usable), np.where(usable, angle, 0)
    counts, weight = usable.sum(axis=0), (angle * angle).sum(axis=0)

    def slope(turns: Floats) -> Floats:
        return np.asarray((turns * angle).sum(axis=0) / weight)

    turns = sample.error().imag
    drift = slope(turns)
    noise = np.sqrt(((turns - drift * angle) ** 2).sum(axis=0) / counts / weight)
    # Inputs that are much alike round alike. So see what rounding does to these very inputs.
    of_inputs = np.max([np.abs(slope(sample.error(y).imag)) for y in _honest(sample, dtype)], 0)
    of_angles = np.repeat(oracle.angle_budget(spec, far.positions, _WIDEST)[:, pairs], heads, 0)
    of_tables = _OF_TABLES * v * cos_times_sin
    steady = np.where(usable, of_tables + of_angles + sample.floor, 0)
    limit = slope(steady * np.sign(angle)) + of_inputs + _CHANCE * noise
    return [
        Bias("drift", float(drift[at]), float(abs(drift[at]) / limit[at]), int(pairs[at]))
        for at in np.flatnonzero(counts >= _FEWEST_SAMPLES)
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


def _honest(sample: _Sample, dtype: str) -> list[Array]:
    """The outputs of kernels that round once, that round their products too, and that truncate."""

    def stored(values: Array) -> Array:
        return _stored(values.real, dtype) + 1j * _stored(values.imag, dtype)

    x, table = sample.x, sample.table
    exact = x * table
    return [
        stored(exact),
        stored(stored(x * table.real) + stored(x * 1j * table.imag)),
        _truncated(exact.real, dtype) + 1j * _truncated(exact.imag, dtype),
    ]


def _truncated(values: Array, dtype: str) -> Array:
    spare_bits = FORMATS["float32"].precision - FORMATS[dtype].precision
    return (bits(values.astype(np.float32)) >> spare_bits << spare_bits).view(np.float32)


def _stored(values: Array, dtype: str) -> Array:
    return values.astype(np.float32).astype(numpy_dtype(dtype)).astype(np.float32)


def _spread(observation: Observation, name: str) -> Observation:
    """Tokens from all over the call, enough for a gain."""
    per_token = observation.before[name].shape[1] * observation.spec.pairs
    return observation.take(slice(None, None, 1 + observation.tokens * per_token // _GAIN_PAIRS))


def _sample(observation: Observation, name: str, pairs: Array) -> _Sample:
    spec, dtype = observation.spec, observation.dtype
    x = _as_complex(observation.before[name], spec, pairs, output=False)
    got = _as_complex(observation.after[name], spec, pairs, output=True)
    if observation.tables is None:
        # A float64 angle is good to far less than v at any position that the budget can check.
        steps = oracle.pair_positions(spec, observation.positions) * spec.direction
        angle = (steps * oracle.frequencies(spec))[:, pairs]
        cos, sin = (oracle.magnitude(spec) * part(angle) for part in (np.cos, np.sin))
    else:
        cos, sin = (table[:, pairs] for table in observation.tables)
    table = cos - 1j * sin if spec.op == "backward" else cos + 1j * sin
    table = np.repeat(table, observation.before[name].shape[1], axis=0)

    form, length = FORMATS[dtype], np.abs(x * table)
    floor = oracle.rounding_budget(spec, dtype, _WIDEST).floor / length
    usable = np.isfinite(got) & (floor <= form.roundoff) & (2 * length <= form.largest)
    # An angle that is off by a shortens a pair's projection by a²/2, which must not count.
    lost = oracle.angle_budget(spec, observation.positions, _WIDEST)[:, pairs]
    is_sharp = lost * lost / 2 <= _GAIN_SLACK * form.roundoff / 4
    usable &= np.repeat(is_sharp, observation.before[name].shape[1], axis=0)
    return _Sample(x, table, got, floor, usable)


def _as_complex(tensor: Array, spec: RopeSpec, pairs: Array, *, output: bool) -> Array:
    first, second = (
        tensor[..., channels][..., pairs].reshape(-1, len(pairs))
        for channels in spec.as_rotation().channels(output=output)
    )
    result = np.empty(first.shape, np.complex128)
    result.real, result.imag = first.astype(np.float32), second.astype(np.float32)
    return result
