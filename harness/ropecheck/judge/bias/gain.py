"""A gain on the length of every pair, and the truncation that can be mistaken for one."""

import math

import numpy as np

from ropecheck import oracle
from ropecheck.cases.observation import Observation
from ropecheck.core.arrays import FORMATS
from ropecheck.core.profile import ROUNDED, Profile
from ropecheck.judge.bias.sample import (
    CHANCE,
    FEWEST_SAMPLES,
    GAIN_SLACK,
    Bias,
    Sample,
    angle_bins,
    as_complex,
    sample_pairs,
    stored_in,
    truncated_to,
)

_GAIN_PAIRS = 1 << 15
# Each truncation shortens a pair by about 0.72: those of the input, a table, a product and the sum.
_MOST_TRUNCATION = 3.0
# A truncating store costs a value just above a power of two 0.25 more than one just below the
# next. A gain costs both the same. This lies between the two.
_TRUNCATION_SLOPE = 0.1


def is_shortened(observation: Observation, name: str) -> bool:
    """Whether the pairs are, on average, as much too short as truncation makes them.

    It goes by lengths, which an angle's error leaves alone. A pair that needed no rounding shows
    nothing, and nor does one so short that flushing could cost it as much.
    """
    if observation.dtype == "float32":
        return False
    spec, form, spread = observation.spec, FORMATS[observation.dtype], _spread(observation, name)
    with np.errstate(all="ignore"):
        exact = oracle.exact_output(
            spec, name, spread.before[name], spread.positions, tables=spread.tables
        )
        due, got = (
            as_complex(tensor, spec, np.arange(spec.pairs), output=True)
            for tensor in (exact, spread.after[name])
        )
        shares = np.abs(got) / np.abs(due) - 1
    is_long = np.abs(due) >= form.smallest_normal / form.roundoff
    telling = np.isfinite(shares) & is_long & (got != due)
    if not telling.any():
        return False
    shortening = -float(np.mean(shares[telling].clip(-1, 1))) / form.roundoff
    return GAIN_SLACK < shortening < 2 * _MOST_TRUNCATION


def fit_gain(observation: Observation, name: str, profile: Profile = ROUNDED) -> Bias | None:
    """The gain that all pairs share, whether or not it is a fault. None with too few samples."""
    v = FORMATS[observation.dtype].roundoff
    pairs = np.arange(observation.spec.pairs)
    sample = sample_pairs(_spread(observation, name), name, pairs, profile)
    bins = angle_bins(sample.table[sample.usable])
    counts = np.bincount(bins)
    means = np.bincount(bins, sample.error().real[sample.usable])[counts > 0] / counts[counts > 0]
    if len(means) < FEWEST_SAMPLES:
        return None
    gain = float(means.mean())
    slack = GAIN_SLACK * v + float(sample.floor[sample.usable].mean())
    limit = slack + CHANCE * float(means.std()) / math.sqrt(len(means))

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
    rounded = float(stored_in(np.array(m), dtype)) / m
    gains = [0.0, rounded - 1]
    if spec.op == "shift":
        gains.append(1 / rounded - 1)  # it may divide the forward tables by their magnitude
    return gains, float(truncated_to(np.full(1, m), dtype)[0]) / m - 1


def _may_truncate(sample: Sample, v: float) -> bool:
    """False if there are samples enough to show that the stores round to nearest."""
    # A pair that does not turn is stored as it came, however the stores round.
    turned = sample.usable & (sample.table != 1)
    exact, got = (sample.x * sample.table)[turned], sample.got[turned]
    first_is_larger = np.abs(exact.real) > np.abs(exact.imag)
    due = np.abs(np.where(first_is_larger, exact.real, exact.imag))
    loss = (1 - np.abs(np.where(first_is_larger, got.real, got.imag)) / due) / v
    is_coarse = np.frexp(due)[0] < math.sqrt(0.5)
    coarse, fine = loss[is_coarse], loss[~is_coarse]
    if min(len(coarse), len(fine)) < FEWEST_SAMPLES:
        return True
    uncertainty = math.sqrt(coarse.var() / len(coarse) + fine.var() / len(fine))
    return bool(coarse.mean() - fine.mean() + CHANCE * uncertainty > _TRUNCATION_SLOPE)


def _spread(observation: Observation, name: str) -> Observation:
    """Tokens from all over the call, enough for a gain."""
    per_token = observation.before[name].shape[1] * observation.spec.pairs
    return observation.take(slice(None, None, 1 + observation.tokens * per_token // _GAIN_PAIRS))
