"""Which stage of a measured table is wrong, for which pairs and how far, with no cause supposed."""

from collections.abc import Iterator

import numpy as np

from ropecheck.core.arrays import Array, Floats
from ropecheck.diagnose.describe.wording import spans
from ropecheck.diagnose.hypothesis.behaviour import Behaviour
from ropecheck.diagnose.measure.table import Rates, Table, wrapped
from ropecheck.oracle.drift import EPS

TOO_SMALL = "the error is just past the budget, and too small to place"
# A pair's whole turns are taken from its slower neighbour if that comes this near, in radians.
_CONTINUES = 0.5
# A position is read off only if some pair's phase is known to this many radians.
_INFORMATIVE_PHASE = 0.5
# From here on a ratio reads better as "2 times" than as a percentage, and then without decimals.
_TIMES, _MANY_TIMES = 1.95, 10


def describe_table(behaviour: Behaviour, table: Table) -> str:
    """How the table differs from a behaviour that does not reproduce it."""
    # What is right near position 0, and is the right turn for another position farther out,
    # would also bend the rates that are read from it.
    is_right_near = table.near.fits(behaviour) and table.has_length(behaviour.m)
    if is_right_near and (moved := _describe_moved(behaviour, table)):
        return moved
    if is_right_near and _strays_beyond_its_rates(behaviour, table):
        return _describe_angles(behaviour, table)
    parts = []
    if lost := _pairs_in(table.near.known & ~np.isfinite(table.near.values)):
        parts.append(f"the results of {lost} are not finite")
    if rates := list(describe_rates(behaviour.replace(iterated=True), table)):
        wrong = table.near.misfits(behaviour.replace(magnitude=table.magnitude)).any(axis=0)
        if (unsteady := wrong & ~table.is_steady).any():
            rates.append(_say_of_pairs(unsteady, "has no steady rate", "have no steady rate"))
        parts.append(f"the frequencies are wrong: {'; '.join(rates)}")
    if lengths := _describe_lengths(behaviour, table):
        parts.append(f"the magnitude is wrong: {lengths}")
    if parts:
        return "; and ".join(parts)
    return _describe_moved(behaviour, table) or _describe_angles(behaviour, table)


def _strays_beyond_its_rates(behaviour: Behaviour, table: Table) -> bool:
    """Whether some angle is much further off than the measured frequencies would put it."""
    (due, drift), (rates, error) = behaviour.replace(iterated=True).rates(), table.rates
    if len(due) != len(rates):
        return False
    apart = np.angle(table.values * behaviour.table(table.positions, table.dtype)[0].conj())
    by_rates = (np.abs(wrapped(rates - due)) + 2 * error + drift) * np.abs(table.positions)
    return bool((table.known & (np.abs(apart) > 2 * by_rates + 4 * table.noise)).any())


def _pairs_in(entries: Array) -> str | None:
    """Those with any of these entries, `[rows, pairs]`."""
    pairs = np.flatnonzero(entries.any(axis=0)).tolist()
    return spans("pair", pairs) if pairs else None


def _describe_lengths(behaviour: Behaviour, table: Table) -> str | None:
    lengths, m = np.abs(table.values), behaviour.m
    wrong = table.known & np.isfinite(lengths) & (np.abs(lengths - m) > 4 * table.noise * m)
    if not wrong.any():
        return None
    low, high = (f"{length:.6g}" for length in (lengths[wrong].min(), lengths[wrong].max()))
    scaled = low if low == high else f"{low} to {high}"
    nearest = np.abs(table.positions[wrong]).min()
    start = f", first at position {nearest:.10g}" if nearest > 1 else ""
    return f"it scales {_pairs_in(wrong)} by {scaled}, not by {m:.6g}{start}"


def unaliased(due: Floats, table: Table) -> tuple[Rates, Array]:
    """The measured rates with their whole turns, and the pairs for which those are not known.

    At whole positions, 4 radians a position cannot be told from 4 − 2π. So the pairs are gone
    through from the slowest on, each expected to be as many times too fast as the one before it.
    """
    rates, error = (array.copy() for array in table.rates)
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


def describe_rates(due: Behaviour, table: Table) -> Iterator[str]:
    """Only of the pairs that turn steadily: other rates are no frequencies."""
    expected, drift = (np.resize(array, table.values.shape[1]) for array in due.rates())
    (rates, error), unsure = unaliased(expected, table)
    counted = table.is_steady & (np.arange(len(rates)) < due.spec.pairs)
    off = counted & (np.abs(np.abs(rates) - np.abs(expected)) > 2 * error + drift)
    still = off & (np.abs(rates) <= error)
    turning = off & ~still & ~unsure & (expected != 0)
    ratio = np.abs(rates / expected)
    if still.any():
        yield _say_of_pairs(still, "does not turn", "do not turn")
    groups = {
        "although the model leaves them still": off & (expected == 0),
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
    """How far from 1, such as `3%` or `up to 2.8 times`. They are all on one side of it."""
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


def position_used(behaviour: Behaviour, table: Table, row: int) -> int | None:
    """Read from the slowest pair to the fastest, each of which settles the next one's turns."""
    entries, (rates, error) = table.values[row], table.rates
    if table.near.fits(behaviour):
        rates, error = behaviour.replace(iterated=True).rates()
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


def _wrong_rows(table: Table, wrong: Array) -> list[int]:
    """Those with any of these entries, the nearest to position 0 first."""
    return sorted(np.flatnonzero(wrong.any(axis=1)).tolist(), key=lambda row: abs(table.given[row]))


def _scope(table: Table, rows: list[int]) -> str:
    first = f"{table.given[rows[0]]:.10g}"
    if len(table.given) == 1:
        return f"at position {first}"
    return f"at {len(rows)} of the {len(table.given)} positions tried, first at {first}"


def _describe_moved(behaviour: Behaviour, table: Table) -> str | None:
    """If the first wrong row is that of another position, and the last one is too."""
    if not (rows := _wrong_rows(table, table.misfits(behaviour))):
        return None
    used = {row: position_used(behaviour, table, row) for row in (rows[0], rows[-1])}
    if any(position in (None, table.given[row]) for row, position in used.items()):
        return None
    scope = _scope(table, rows)
    return f"the positions are wrong {scope}, which it turns as position {used[rows[0]]}"


def _describe_angles(behaviour: Behaviour, table: Table) -> str:
    wrong = table.misfits(behaviour)
    if not (rows := _wrong_rows(table, wrong)):
        return TOO_SMALL
    if table.fits(behaviour.replace(magnitude=-behaviour.m)):
        return "every rotated value has the wrong sign"
    errors = np.abs(table.values - behaviour.table(table.positions, table.dtype)[0])[wrong]
    far = f"are off by up to {errors.max():.2g}" if np.isfinite(errors).all() else "are not finite"
    return f"the angles are wrong {_scope(table, rows)}: cos and sin of {_pairs_in(wrong)} {far}"
