"""Which stage of the computation is wrong, for a table that no known cause reproduces.

A description names a stage only if a change to that stage alone reproduces every measured entry.
The stages with the fewest free values are tried first: a rate or a gain for each pair, a position
for each row, an angle for each entry, and last the entries themselves.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ropecheck.core.arrays import Array, Floats
from ropecheck.diagnose.describe.table_differences import describe_rates, position_used
from ropecheck.diagnose.describe.wording import spans
from ropecheck.diagnose.findings.unknown import Description
from ropecheck.diagnose.hypothesis.behaviour import Behaviour
from ropecheck.diagnose.measure.table import Table
from ropecheck.judge.turning import Rates, wrapped
from ropecheck.oracle.drift import EPS

# The most rows whose position is read back, since each takes a loop over the pairs.
_MAX_READ_ROWS = 16
# A rate is known only up to whole turns, so its true angles may be huge, and coarsely rounded. Such
# a rate may miss by this share of its own error, if doubling a position exactly doubles its angle.
_ALIASED_SLACK, _MIN_DOUBLINGS = 1 / 16, 4


class _Comparison(NamedTuple):
    """A table beside a behaviour's prediction. The arrays are `[rows, pairs]`."""

    behaviour: Behaviour
    table: Table
    due: Array
    tolerance: Floats
    wrong: Array

    @classmethod
    def of(cls, behaviour: Behaviour, table: Table) -> "_Comparison":
        due, tolerance = behaviour.table(table.positions, table.dtype)
        tolerance = tolerance + table.blur * abs(behaviour.m)
        return cls(behaviour, table, due, tolerance, table.misfits(behaviour))


def describe_table(behaviour: Behaviour, table: Table) -> Description | None:
    """None if the behaviour reproduces the table."""
    # Frequencies that are powers of one rounded ratio drift, which must not hide another fault.
    lenient = behaviour.replace(iterated=True)
    both = _Comparison.of(behaviour if table.fits(lenient) else lenient, table)
    if not both.wrong.any():
        return None
    if (both.wrong & ~np.isfinite(table.values)).any():
        return _describe_nonfinite(both)
    gains = _steady_gains(both)
    if gains is None:
        return _describe_entries(both)
    gain_text = _describe_gains(both, gains)
    if gain_text:
        scaled = table.values / np.where(gains == 0, 1, gains)
        table = replace(table, values=scaled, known=table.known & (gains != 0))
        if table.fits(both.behaviour):
            return Description(f"the magnitude is wrong: {gain_text}", "magnitude")
    if replace(table, values=-table.values).fits(both.behaviour):
        return Description("every rotated value has the wrong sign", "magnitude")
    rate_text = _describe_frequencies(_Comparison.of(both.behaviour, table))
    if rate_text and gain_text:
        text = f"the frequencies are wrong: {rate_text}; and the magnitude is wrong: {gain_text}"
        return Description(text, "tables")
    if rate_text:
        return Description(f"the frequencies are wrong: {rate_text}", "frequencies")
    if gain_text:
        return _describe_entries(both)
    return _describe_positions(both) or _describe_angles(both)


def _pairs_in(entries: Array) -> str:
    return spans("pair", np.flatnonzero(entries.any(axis=0)).tolist())


def _wrong_rows(both: _Comparison) -> list[int]:
    """The nearest to position 0 first."""
    rows = np.flatnonzero(both.wrong.any(axis=1)).tolist()
    return sorted(rows, key=lambda row: abs(both.table.given[row]))


def _where(both: _Comparison) -> str:
    given, rows = both.table.given, _wrong_rows(both)
    first, tried = f"{given[rows[0]]:.10g}", len(np.unique(given))
    if tried == 1:
        return f"at position {first}"
    return f"at {len(np.unique(given[rows]))} of the {tried} positions tried, first at {first}"


def _describe_nonfinite(both: _Comparison) -> Description:
    table = both.table
    lost = both.wrong & ~np.isfinite(table.values)
    text, pairs = f"the results of {_pairs_in(lost)} are not finite", lost.any(axis=0)
    if not (lost == table.known)[:, pairs].all():
        return Description(f"{text} {_where(both._replace(wrong=lost))}", "tables")
    # If every pair is lost, the magnitude could be the NaN just as well.
    rest = _Comparison.of(both.behaviour, replace(table, known=table.known & ~pairs))
    others = _describe_frequencies(rest) if rest.wrong.any() else ""
    if pairs.all() or others is None:
        return Description(text)
    return Description(
        f"the frequencies are wrong: {'; '.join(filter(None, (text, others)))}", "frequencies"
    )


def _steady_gains(both: _Comparison) -> Floats | None:
    """Each pair's length over the right one. None if that varies with the position."""
    table, due = both.table, np.abs(both.due)
    known, lengths = table.known & (due > 0), np.abs(table.values)
    allowed = 2 * table.noise + both.behaviour.steady_error(table.dtype)
    ratios = np.where(known, lengths / due, np.nan)
    gains = np.ones(ratios.shape[1])
    for pair in np.flatnonzero((np.abs(ratios - 1) > allowed).any(axis=0)):
        gains[pair] = np.nanmedian(ratios[:, pair])
    is_steady = not (np.abs(ratios - gains) > allowed * gains).any()
    return gains if is_steady else None


def _describe_gains(both: _Comparison, gains: Floats) -> str | None:
    if (gains == 1).all():
        return None
    m, wrong = both.behaviour.m, gains[gains != 1]
    low, high = (f"{m * gain:.6g}" for gain in (wrong.min(), wrong.max()))
    scaled = low if low == high else f"{low} to {high}"
    return f"it scales {_pairs_in(gains[None] != 1)} by {scaled}, not by {m:.6g}"


def _describe_frequencies(both: _Comparison) -> str | None:
    """None unless one rate for each wrong pair gives all of that pair's entries."""
    table, (due, drift) = both.table, both.behaviour.rates()
    pending = np.asarray(both.wrong.any(axis=0))
    # One position fits any rate.
    distinct = np.unique(table.positions[table.known & pending & (table.positions != 0)])
    if len(due) != len(pending) or len(distinct) < 2:
        return None
    rates, error = due.copy(), np.zeros(len(due))
    for reading in (table.rates, _rates_at_farthest(table, due)):
        differs = np.abs(wrapped(reading.values - due)) > reading.error + drift
        taken = pending & differs & _are_reproduced(both, reading)
        rates[taken], error[taken] = reading.values[taken], reading.error[taken]
        pending &= ~taken
    if pending.any():
        return None
    # Pairs that are too close to right to misfit still belong in the description.
    unchanged = (rates == due) & table.is_steady & np.isfinite(table.rates.values)
    rates[unchanged], error[unchanged] = (each[unchanged] for each in table.rates)
    return "; ".join(describe_rates(both.behaviour, Rates(rates, error))) or None


def _rates_at_farthest(table: Table, due: Floats) -> Rates:
    """Supposing that no pair is half a turn off there."""
    row = np.where(table.known, np.abs(table.positions), -1).argmax(axis=0)[None]
    at, values = (np.take_along_axis(each, row, 0)[0] for each in (table.positions, table.values))
    return Rates(due + wrapped(np.angle(values) - due * at) / at, table.noise / np.abs(at))


def _are_reproduced(both: _Comparison, rates: Rates) -> Array:
    """For each pair, whether this rate gives all its entries."""
    table, m, at = both.table, abs(both.behaviour.m), both.table.positions
    change = wrapped(rates.values - both.behaviour.rates()[0])
    miss = np.abs(table.values - both.due * np.exp(1j * at * change)) - both.tolerance

    def within(error: Floats) -> Array:
        return np.asarray(((miss <= m * np.abs(at) * error) | ~table.known).all(axis=0))

    tight = 2 * rates.error + 8 * EPS * np.abs(rates.values)
    loose = tight + _ALIASED_SLACK * np.abs(change)
    return np.asarray(within(tight) | (within(loose) & _doubles_exactly(table, m)))


def _doubles_exactly(table: Table, m: float) -> Array:
    """For each pair, whether every angle at a position 2p is twice that at p."""
    given = table.given
    _, single, double = np.intersect1d(2 * given, given, return_indices=True)
    miss = np.abs(table.values[single] ** 2 / m - table.values[double])
    return np.asarray((miss <= 8 * m * table.noise).all(axis=0) & (len(single) >= _MIN_DOUBLINGS))


def _describe_positions(both: _Comparison) -> Description | None:
    """If each wrong row is the right row of another position."""
    table, rows = both.table, _wrong_rows(both)
    picks = np.unique(np.linspace(0, len(rows) - 1, _MAX_READ_ROWS).astype(int))
    rates, used = Rates(*both.behaviour.rates()), []
    for row in (rows[pick] for pick in picks):
        if (position := position_used(table, row, rates)) in (None, table.given[row]):
            return None
        used.append(position)
    if table.distinct_positions == 1:
        return Description(
            f"it turns position {table.given[rows[0]]:.10g} as it should position {used[0]}. One "
            "position cannot tell a wrong position from scaled frequencies",
            "angles",
        )
    text = f"the positions are wrong {_where(both)}, which it turns as position {used[0]}"
    return Description(text, "positions")


def _describe_angles(both: _Comparison) -> Description:
    """Every entry has the right length."""
    table, pairs = both.table, _pairs_in(both.wrong)
    errors = np.angle(table.values * both.due.conj())
    phase = float(errors[both.wrong][both.tolerance[both.wrong].argmin()])
    turned = replace(table, values=table.values * np.exp(-1j * phase))
    if turned.fits(both.behaviour) and len(np.unique(table.given)) > 1:
        text = f"the angles are wrong: it adds {phase:.4g} radians to each, at every position"
        return Description(text, "angles")
    largest = np.abs(errors[both.wrong]).max()
    text = f"the angles are wrong {_where(both)}: those of {pairs} by up to {largest:.2g} radians"
    return Description(text, "angles")


def _describe_entries(both: _Comparison) -> Description:
    largest = np.abs(both.table.values - both.due)[both.wrong].max()
    return Description(
        f"cos and sin are wrong {_where(both)}: those of {_pairs_in(both.wrong)} by up to "
        f"{largest:.2g}",
        "tables",
    )
