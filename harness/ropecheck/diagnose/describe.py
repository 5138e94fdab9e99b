"""A measured table beside the expected one, in figures and in words, with no cause supposed."""

from collections.abc import Iterator

import msgspec
import numpy as np

from ropecheck import oracle
from ropecheck.arrays import Array
from ropecheck.cases.case import Case
from ropecheck.diagnose.behaviour import Behaviour
from ropecheck.diagnose.guess import spans
from ropecheck.diagnose.report import Measurement, Rotation
from ropecheck.diagnose.table import Table
from ropecheck.spec import RopeSpec


def measurement(case: Case, behaviour: Behaviour | None, table: Table | None) -> Measurement:
    """`behaviour` has the wiring on which `table` was measured, and whatever explains it."""
    spec = case.spec
    expected = _rotation(spec, oracle.magnitude(spec), oracle.frequencies(spec))
    result = Measurement(
        case=case.name, description=case.describe(), expected=expected, recovered=Rotation()
    )
    if behaviour is None or table is None:
        return result
    rates = table.rates.values
    sign = int(np.sign(np.nansum(np.sign(rates)))) or None
    rows = _telling_rows(behaviour, table)
    recovered = msgspec.structs.replace(
        _rotation(behaviour.spec, table.magnitude, np.abs(rates)),
        direction=sign,
        positions=tuple(position_used(behaviour, table, row) for row in rows),
    )
    given = tuple(int(table.given[row]) for row in rows)
    return msgspec.structs.replace(
        result,
        expected=msgspec.structs.replace(expected, positions=given),
        recovered=recovered,
        differences=tuple(_of_rates(Behaviour(spec=spec, iterated=True), table)),
    )


def _rotation(spec: RopeSpec, magnitude: float | None, frequencies: Array) -> Rotation:
    return Rotation(
        pairing=spec.pairing,
        output_pairing=spec.output_pairing,
        rotary_dim=spec.rotary_dim,
        rotary_offset=spec.rotary_offset,
        direction=spec.direction,
        magnitude=magnitude and float(f"{magnitude:.6g}"),
        axes=spec.axes,
        frequencies=tuple(
            float(f"{value:.7g}") if np.isfinite(value) else None for value in frequencies.tolist()
        ),
    )


def _plain(behaviour: Behaviour) -> Behaviour:
    """Without its faults in the positions."""
    return behaviour.replace(shift=0, position_type=None, rows=None, negative=None)


def _telling_rows(behaviour: Behaviour, table: Table) -> list[int]:
    """The two lowest positions, the first at which the port goes astray, and the farthest."""
    order = np.argsort(np.abs(table.given), kind="stable").tolist()
    astray = np.asarray(table.misfits(_plain(behaviour)).any(axis=1))
    return list(dict.fromkeys([*order[:2], *[row for row in order if astray[row]][:1], order[-1]]))


def position_used(behaviour: Behaviour, table: Table, row: int) -> int | None:
    """Read from the slowest pair to the fastest, each of which settles the next one's turns."""
    entries, (rates, error) = table.values[row], table.rates
    if table.near.fits(behaviour):
        rates, error = behaviour.replace(iterated=True).rates()
    usable = table.known[row] & np.isfinite(entries * rates) & (entries * rates != 0)
    if not usable.any():
        return None
    phases, rates, error = np.angle(entries[usable]), rates[usable], error[usable]
    read = int(table.positions[row, 0])
    for start in (read, 0):
        used = float(start)
        for pair in np.argsort(np.abs(rates)):
            used += ((phases[pair] - rates[pair] * used + np.pi) % (2 * np.pi) - np.pi) / rates[
                pair
            ]
        for whole in (read, round(used)):
            apart = np.abs(np.exp(1j * phases) - np.exp(1j * rates * whole))
            slack = 4 * table.noise + abs(whole) * (2 * error + 4e-7 * np.abs(rates))
            if (apart <= slack).all() and slack.min() < 0.5:
                return whole
    return None


def _of_rates(due: Behaviour, table: Table) -> Iterator[str]:
    (expected, drift), (rates, error) = due.rates(), table.rates
    count = min(len(expected), len(rates))
    expected, drift, rates, error = (array[:count] for array in (expected, drift, rates, error))
    off = np.abs(np.abs(rates) - np.abs(expected)) > 2 * error + drift
    still = off & (np.abs(rates) <= error)
    ratio = np.abs(rates / expected)
    groups = {
        "": still,
        "although the model leaves them still": off & (expected == 0),
        "backwards": (rates * expected < 0) & (np.abs(rates) > 2 * error),
        "too fast": off & (ratio > 1) & (expected != 0),
        "too slowly": off & (ratio < 1) & ~still,
    }
    for how, mask in groups.items():
        if not mask.any():
            continue
        if how.startswith("too"):
            times = np.maximum(ratio, 1 / ratio)[mask]
            most = float(times.max())
            amount = f"{most:.2g} times" if most >= 1.95 else f"{100 * (most - 1):.2g}%"
            amount = f"{most:,.0f} times" if most >= 10 else amount
            how = f"{'up to ' * bool(times.min() - 1 < 0.99 * (most - 1))}{amount} {how}"
        pairs = np.flatnonzero(mask).tolist()
        verb = ("turn", "turns") if how else ("do not turn", "does not turn")
        yield f"{spans('pair', pairs)} {verb[len(pairs) == 1]} {how}".rstrip()


def remainder(behaviour: Behaviour, table: Table) -> str:
    """How the table differs from a behaviour that does not reproduce it."""
    parts = list(_of_rates(behaviour.replace(iterated=True), table))
    near = table.near
    lost = (near.known & ~np.isfinite(near.values)).any(axis=0)
    if lost.any():
        parts.append(
            f"the results of {spans('pair', np.flatnonzero(lost).tolist())} are not finite"
        )
    lengths = np.where(near.known, np.abs(near.values), np.nan)
    scaled = (np.abs(lengths - behaviour.m) > 4 * table.noise * behaviour.m).any(axis=0) & ~lost
    if scaled.any():
        low, high = np.nanmin(lengths[:, scaled]), np.nanmax(lengths[:, scaled])
        pairs = spans("pair", np.flatnonzero(scaled).tolist())
        parts.append(f"the magnitude of {pairs} is {low:.7g} to {high:.7g}, not {behaviour.m:.7g}")
    return "; ".join(parts) or _of_positions(behaviour, table)


def _of_positions(behaviour: Behaviour, table: Table) -> str:
    wrong = table.misfits(behaviour)
    rows = sorted(np.flatnonzero(wrong.any(axis=1)).tolist(), key=lambda row: abs(table.given[row]))
    if not rows:
        return "its cosines and sines are right on basis vectors"
    position, used = int(table.given[rows[0]]), position_used(behaviour, table, rows[0])
    scope = f"it is wrong at {len(rows)} of the {len(wrong)} positions tried"
    if used not in (None, position):
        return f"{scope}, first at {position}, which it turns as position {used}"
    errors = np.abs(table.values - behaviour.table(table.positions, table.dtype)[0])[wrong]
    pairs = spans("pair", np.flatnonzero(wrong.any(axis=0)).tolist())
    return (
        f"{scope}, first at {position}: cos and sin of {pairs} are off by up to {errors.max():.2g}"
    )
