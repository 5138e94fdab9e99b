"""The measured rotation and the expected one, as the figures that `diagnose` prints."""

import msgspec
import numpy as np

from ropecheck import oracle
from ropecheck.cases.case import Case
from ropecheck.core.arrays import Array
from ropecheck.core.spec import RopeSpec
from ropecheck.diagnose.describe.table_differences import (
    describe_rates,
    position_used,
    steady_rates,
    unaliased,
)
from ropecheck.diagnose.hypothesis.behaviour import Behaviour
from ropecheck.diagnose.measure.table import Table
from ropecheck.diagnose.result import Measurement, Rotation
from ropecheck.judge.turning import Rates


def measurement(case: Case, behaviour: Behaviour, table: Table | None) -> Measurement:
    """Summarise `table`, which was measured under the pairing and width of `behaviour`."""
    spec = case.spec.as_rotation()
    expected = _rotation(spec, oracle.magnitude(spec), oracle.frequencies(spec))
    result = Measurement(
        case=case.name, description=case.describe(), expected=expected, recovered=Rotation()
    )
    if table is None:
        return result
    (rates, _), unsure = unaliased(behaviour.rates()[0], table.rates)
    rates = np.where(unsure | ~table.is_steady, np.nan, rates)
    sign = int(np.sign(np.nansum(np.sign(rates)))) or None
    rows = _informative_rows(behaviour, table)
    used = table.rates
    if table.near.fits(behaviour):
        used = Rates(*behaviour.replace(iterated=True).rates())
    recovered = msgspec.structs.replace(
        _rotation(behaviour.spec, table.magnitude, np.abs(rates)),
        direction=sign,
        positions=tuple(position_used(table, row, used) for row in rows),
    )
    given = tuple(int(table.given[row]) for row in rows)
    return msgspec.structs.replace(
        result,
        expected=msgspec.structs.replace(expected, positions=given),
        recovered=recovered,
        differences=tuple(
            describe_rates(Behaviour.correct(case.spec, iterated=True), steady_rates(table))
        ),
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


def _informative_rows(behaviour: Behaviour, table: Table) -> list[int]:
    """Rows worth showing: the two lowest positions, the first wrong one, and the farthest."""
    order = np.argsort(np.abs(table.given), kind="stable")
    order = order[table.given[order] % 1 == 0]
    right_positions = behaviour.replace(shift=0, position_type=None, rows=None, negative=None)
    astray = np.asarray(table.misfits(right_positions).any(axis=1))
    rows = np.concatenate((order[:2], order[astray[order]][:1], order[-1:]))
    return list(dict.fromkeys(rows.tolist()))
