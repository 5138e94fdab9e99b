"""Values of theta and of a factor that would give the measured rates. They are only candidates.

Each comes with its count of digits, and is as round as the measurement allows.
"""

from collections.abc import Iterator

import numpy as np

from ropecheck import oracle
from ropecheck.core.arrays import Floats
from ropecheck.core.scalings import DynamicNTK, LongRope
from ropecheck.core.spec import MAX_THETA, RopeSpec
from ropecheck.diagnose.hypothesis.behaviour import Behaviour
from ropecheck.diagnose.hypothesis.guess import roundest
from ropecheck.diagnose.measure.table import Table
from ropecheck.oracle.frequencies import is_extended

Fit = tuple[float, int]
_FACTORS = (1e-3, 1e9)
# No model has a smaller theta, and one near 1 would fit any frequencies that are all alike.
_MIN_THETA = 10
# Nobody scales positions by less, so a divisor nearer to 1 is some other fault.
_MIN_STRETCH = 0.01
# The errors are worst cases, so a value is also tried as if they were this many times smaller.
_OPTIMISM = 8
# How far along the measured pairs the slope is taken: ramps spare the fast ones.
_SLOPE_ENDS = (1 / 9, 2 / 9, 8 / 9)


def _ratios(behaviour: Behaviour, table: Table) -> Iterator[tuple[Floats, Floats]]:
    """Measured over predicted frequencies, with their relative error, for each estimate."""
    due, drift = behaviour.rates()
    readings = [table.near.rates, table.rates]
    if np.isnan(table.near.rates.values).any():
        readings += table.rates_from_zero(due)
    for values, error in readings:
        yield np.abs(values / due), np.abs(error / values) + np.abs(drift / due) / 2


def _roundings(estimate: float, uncertainty: float) -> list[Fit]:
    return [roundest(estimate, uncertainty), roundest(estimate, uncertainty / _OPTIMISM)]


def _exponents(spec: RopeSpec) -> Floats:
    return (
        np.arange(spec.pairs) / spec.pairs if spec.exponents is None else np.array(spec.exponents)
    )


def fit_thetas(behaviour: Behaviour, table: Table) -> list[Fit]:
    """Fit theta to the slope of the log frequencies."""
    spec, fitted = behaviour.spec, []
    exponents = _exponents(spec)
    for ratio, error in _ratios(behaviour, table):
        usable = np.flatnonzero(np.isfinite(ratio) & (ratio > 0))
        if not usable.size:
            continue
        usable = usable[np.argsort(exponents[usable], kind="stable")]
        first = usable[0]
        for pair in {int(usable[int(len(usable) * end)]) for end in _SLOPE_ENDS}:
            if exponents[pair] > exponents[first]:
                power = 1 / (exponents[pair] - exponents[first])
                estimate = spec.theta * (ratio[first] / ratio[pair]) ** power
                fitted += _roundings(estimate, power * (error[pair] + error[first]))
        if exponents[first] > 0:  # the fast pairs are hidden; that of exponent 0 has no error
            power = 1 / exponents[first]
            fitted += _roundings(spec.theta / ratio[first] ** power, power * error[first])
    return [each for each in dict.fromkeys(fitted) if _MIN_THETA <= each[0] <= MAX_THETA]


def fit_divisors(behaviour: Behaviour, table: Table) -> list[Fit]:
    """Fit one divisor of all frequencies, to the best measured pair and to a slow one."""
    fitted = []
    for ratio, error in _ratios(behaviour, table):
        usable = np.flatnonzero((1 / ratio > _FACTORS[0]) & (1 / ratio < _FACTORS[1]))
        if usable.size:
            # A small divisor takes the fast pairs past half a turn, where they are misread.
            for pair in (usable[error[usable].argmin()], usable[len(usable) // 2]):
                fitted += _roundings(1 / ratio[pair], error[pair])
    return [each for each in dict.fromkeys(fitted) if abs(each[0] - 1) >= _MIN_STRETCH]


def fit_slowest_divisors(behaviour: Behaviour, table: Table) -> list[Fit]:
    """Fit a divisor to the slowest measured pairs, which a ramp scales in full."""
    fitted = []
    for ratio, error in _ratios(behaviour, table):
        usable = np.flatnonzero((1 / ratio > 1) & (1 / ratio < _FACTORS[1]) & (error < 0.5))
        slowest = usable[ratio[usable] * (1 - error[usable]) <= ratio[usable].min(initial=1)]
        if slowest.size:
            pair = slowest[error[slowest].argmin()]
            fitted += _roundings(1 / ratio[pair], error[pair])
    return list(dict.fromkeys(fitted))


def fit_factors(behaviour: Behaviour, table: Table) -> list[Fit]:
    """Fit the scaling's factor to the slowest pair, which it changes the most."""
    spec, scaling, fitted = behaviour.spec, behaviour.spec.scaling, []
    now = oracle.frequencies(spec)
    if scaling is None or isinstance(scaling, LongRope) or not now.any():
        return []
    pair = int(np.flatnonzero(now)[-1])
    plain, factor = spec.theta ** -_exponents(spec)[pair], scaling.factor
    for ratio, error in _ratios(behaviour, table):
        measured = ratio[pair] * now[pair]
        if isinstance(scaling, DynamicNTK):
            if not (is_extended(spec) and pair):
                continue
            stretch = (plain / measured) ** ((spec.pairs - 1) / pair)
            estimate = (stretch - 1) / ((spec.seq_len or 0) / scaling.original_max_position - 1)
            gain = stretch / (stretch - 1)
        else:
            # The frequency is plain · (1 − weight + weight / factor).
            weight = 1 if factor == 1 else (1 - now[pair] / plain) / (1 - 1 / factor)
            slow = measured / plain - (1 - weight)
            estimate, gain = weight / slow, measured / plain / slow
        if _FACTORS[0] < estimate < _FACTORS[1]:
            fitted += _roundings(estimate, abs(gain) * error[pair])
    return list(dict.fromkeys(fitted))
