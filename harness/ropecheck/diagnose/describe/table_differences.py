"""Measured rates and positions beside the expected ones, in words."""

from collections.abc import Iterator

import numpy as np

from ropecheck.core.arrays import Array, Floats
from ropecheck.diagnose.describe.wording import spans
from ropecheck.diagnose.hypothesis.behaviour import Behaviour
from ropecheck.diagnose.measure.table import Table
from ropecheck.judge.turning import Rates, wrapped
from ropecheck.oracle.drift import EPS

# A pair's whole turns are taken from its slower neighbour if that comes this near, in radians.
_CONTINUES = 0.5
# A position is read off only if some pair's phase is known to this many radians.
_INFORMATIVE_PHASE = 0.5
# From here on a ratio reads better as "2 times" than as a percentage, and then without decimals.
_TIMES, _MANY_TIMES = 1.95, 10


def unaliased(due: Floats, measured: Rates) -> tuple[Rates, Array]:
    """Add the missing whole turns to measured rates, and flag the pairs where that is a guess.

    At whole positions, 4 radians a position cannot be told from 4 − 2π. So the pairs are gone
    through from the slowest on, each expected to be as many times too fast as the one before it.
    """
    rates, error = (array.copy() for array in measured)
    unsure, ratio = np.zeros(len(rates), bool), 1.0
    for pair in np.argsort(np.abs(due), kind="stable"):
        if not (due[pair] and np.isfinite(rates[pair])):
            continue
        for expected in (due[pair], ratio * due[pair]):
            if abs(wrapped(rates[pair] - expected)) < _CONTINUES * min(abs(expected), 1):
                rates[pair] = expected + wrapped(rates[pair] - expected)
                break
        else:
            unsure[pair] = abs(ratio * due[pair]) > np.pi / 2
        if not unsure[pair] and abs(rates[pair]) > 2 * error[pair]:
            ratio = rates[pair] / due[pair]
    # Rates that point both ways are what is left of some that are far too fast.
    is_clear = np.abs(rates) > 2 * error
    if (is_clear & (rates * due > 0)).any() and (is_clear & (rates * due < 0)).any():
        unsure |= ~(np.isclose(np.abs(rates), np.abs(due), 1e-2, 0) | ~is_clear)
    return Rates(rates, error), unsure


def steady_rates(table: Table) -> Rates:
    """NaN for the pairs that do not turn steadily: their rates are no frequencies."""
    rates, error = table.rates
    return Rates(np.where(table.is_steady, rates, np.nan), error)


def describe_rates(due: Behaviour, measured: Rates) -> Iterator[str]:
    """A phrase for each group of pairs that is wrong in the same way."""
    expected, drift = (np.resize(array, len(measured.values)) for array in due.rates())
    (rates, error), unsure = unaliased(expected, measured)
    counted = np.isfinite(rates) & (np.arange(len(rates)) < due.spec.pairs)
    off = counted & (np.abs(np.abs(rates) - np.abs(expected)) > 2 * error + drift)
    still = off & (np.abs(rates) <= error)
    turning = off & ~still & ~unsure & (expected != 0)
    ratio = np.abs(rates / expected)
    if still.any():
        yield _say_of_pairs(still, "does not turn", "do not turn")
    groups = {
        "where the model has frequency zero": off & (expected == 0),
        "backwards": counted & ~unsure & (rates * expected < 0) & (np.abs(rates) > 2 * error),
    }
    for how, mask in (("too fast", turning & (ratio > 1)), ("too slowly", turning & (ratio < 1))):
        if mask.any():
            groups[f"{describe_ratios(ratio[mask])} {how}"] = mask
    if (aliased := off & ~still & unsure).any():
        pair = int(aliased.argmax())
        how = (
            f"by {wrapped(rates[pair]):.4g} radians a position, give or take whole turns, where "
            f"{expected[pair]:.4g} is due"
        )
        if np.count_nonzero(aliased) > 1:
            how = f"by other angles, pair {pair} {how}"
        groups[how] = aliased
    for how, mask in groups.items():
        if mask.any():
            yield _say_of_pairs(mask, f"turns {how}", f"turn {how}")


def _say_of_pairs(mask: Array, singular: str, plural: str) -> str:
    pairs = np.flatnonzero(mask).tolist()
    return f"{spans('pair', pairs)} {singular if len(pairs) == 1 else plural}"


def describe_ratios(ratios: Floats) -> str:
    """Say how far ratios are from 1, as in `3%` or `up to 2.8 times`. All lie on one side."""
    times = np.maximum(ratios, 1 / ratios)
    most = float(times.max())
    if most >= _MANY_TIMES:
        amount = f"{most:,.0f} times" if most < 1e6 else f"{most:.2g} times"
    elif most >= _TIMES:
        amount = f"{most:.2g} times"
    else:
        amount = f"{100 * float(np.abs(ratios - 1).max()):.2g}%"
    are_alike = times.min() - 1 >= 0.99 * (most - 1)
    return amount if are_alike else f"up to {amount}"


def position_used(table: Table, row: int, frequencies: Rates) -> int | None:
    """Recover a row's position. Each pair settles the whole turns of the next faster one."""
    entries, (rates, error) = table.values[row], frequencies
    usable = table.known[row] & np.isfinite(entries * rates) & (entries * rates != 0)
    usable &= table.positions[row] == table.positions[row, 0]
    if not usable.any():
        return None
    phases, rates, error = np.angle(entries[usable]), rates[usable], error[usable]
    read = int(table.positions[row, 0])
    for start in (read, 0):
        used = float(start)
        for pair in np.argsort(np.abs(rates)):
            used += wrapped(phases[pair] - rates[pair] * used) / rates[pair]
        for whole in (read, round(used)):
            apart = np.abs(np.exp(1j * phases) - np.exp(1j * rates * whole))
            slack = 4 * table.noise + abs(whole) * (2 * error + 8 * EPS * np.abs(rates))
            if (apart <= slack).all() and slack.min() < _INFORMATIVE_PHASE:
                return whole
    return None
