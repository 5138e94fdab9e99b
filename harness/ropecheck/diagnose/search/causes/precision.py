"""General causes of lost precision: angles or data in a narrower type, and coarse tables."""

import math
from collections.abc import Iterator
from itertools import product

import numpy as np

from ropecheck.cases.observation import Observation
from ropecheck.core.arrays import FORMATS
from ropecheck.core.profile import Profile
from ropecheck.diagnose.findings.precision import (
    ANGLES_NARROW,
    COARSE_SINE,
    DATA_NARROW,
    TABLES_COARSE,
)
from ropecheck.diagnose.hypothesis.behaviour import NARROW, Behaviour, rounded
from ropecheck.diagnose.hypothesis.guess import Cause, cause, setting
from ropecheck.diagnose.hypothesis.prediction import sample
from ropecheck.diagnose.measure.table import Table
from ropecheck.judge import is_rounding

# A larger error is no approximation of a sine.
_MAX_TABLE_ERROR = 2.0**-5
# A coarse table is wrong in at least this many pairs and rows. Nearer to position 0, where the
# first quarter of its wrong rows lie, it already has this share of its largest error.
_MIN_WRONG, _EARLY_SHARE = 4, 0.25
# With fewer distinct values than these, outputs can lie on a narrow type's grid by chance.
_FEW_VALUES = 16


def propose_narrow_angles(behaviour: Behaviour, table: Table) -> Iterator[Cause]:
    """The product of position and frequency is in a narrow type, and either factor may be."""
    for name, has_positions, has_frequencies in product(NARROW, (False, True), (False, True)):
        stages = {"positions": has_positions, "frequencies": has_frequencies}
        also = " and ".join(stage for stage, is_narrow in stages.items() if is_narrow)
        change = setting(
            angle_type=name,
            position_type=name if has_positions else None,
            frequency_type=name if has_frequencies else None,
        )
        message = f"computes its angles in {name}" + (f", from {also} in {name}" if also else "")
        yield cause(ANGLES_NARROW, message, change, 1.2 + 0.1 * sum(stages.values()))


def _narrower_than(dtype: str) -> list[str]:
    return [name for name, form in NARROW.items() if form.precision < FORMATS[dtype].precision]


def propose_narrow_inputs(seen: Observation) -> Iterator[Cause]:
    for name, cuts in product(_narrower_than(seen.dtype), (False, True)):
        message = f"{'cuts' if cuts else 'rounds'} q and k to {name} before it rotates them"
        yield cause(DATA_NARROW, message, setting(input_type=name, cuts_input=cuts), 1.2)


def propose_narrow_results(seen: Observation) -> Iterator[Cause]:
    """If every rotated output is a value of a narrower type than the data's."""
    tokens, start = sample(seen), seen.spec.rotary_offset
    block = slice(start, start + seen.spec.rotary_dim)
    got = np.concatenate([x[tokens, :, block] for x in seen.after.values()], axis=None)
    values = np.unique(got[np.isfinite(got)].astype(np.float64))
    for name in _narrower_than(seen.dtype):
        if len(values) >= _FEW_VALUES and np.array_equal(rounded(values, name), values):
            message = f"cuts its results to {name}, although the data is {seen.dtype}"
            yield cause(DATA_NARROW, message, setting(output_type=name))
            return


def propose_coarse_tables(
    behaviour: Behaviour, table: Table, seen: Observation, profile: Profile
) -> Iterator[Cause]:
    """Small errors in cos and sin that do not grow with the position."""
    if step := _fixed_point_step(behaviour, table):
        error, what = step, f"holds cos and sin as multiples of 1/{1 / step:.0f}"
    elif size := _bounded_error(behaviour, table):
        error, what = (
            2 * size,
            f"has a coarse sine or table: cos and sin are off by up to {size:.2g}",
        )
    else:
        return
    kind = TABLES_COARSE
    if is_rounding(seen.by_way()["dense"], profile.replace(sine="coarse")):
        kind, error = COARSE_SINE, max(error, 2.0**-10.5)
    message = f"{what}, at near and far positions alike. Its frequencies are right"
    yield cause(kind, message, setting(table_error=error), 2)


def _fixed_point_step(behaviour: Behaviour, table: Table) -> float | None:
    """Basis vectors show a small sine with all its digits, even in a 16-bit type."""
    parts = np.abs(np.concatenate((table.values.real, table.values.imag), axis=None))
    parts = parts[parts > 0]
    if not table.from_basis or not parts.size or not behaviour.m:
        return None
    steps = np.unique(parts / parts.min())
    steps = steps[steps * table.noise < 0.25]
    is_grid = len(steps) >= 2 * _MIN_WRONG and np.allclose(steps, np.rint(steps), table.noise, 0)
    # The magnitude may be applied before or after the table is read.
    step = float(parts.min()) / abs(behaviour.m)
    return step if is_grid and 2.0**-20 < step <= 2 * _MAX_TABLE_ERROR else None


def _bounded_error(behaviour: Behaviour, table: Table) -> float | None:
    """The largest error as a share of the magnitude, if it is of the kind that a table has."""
    due, tolerance = behaviour.table(table.positions, table.dtype)
    wrong = table.misfits(behaviour)
    rows = np.flatnonzero(wrong.any(axis=1))
    if len(rows) < _MIN_WRONG or wrong.any(axis=0).sum() < min(_MIN_WRONG, wrong.shape[1]):
        return None
    ratios = (table.values / due)[wrong]
    # The same error in every entry is a phase or a gain.
    if not np.std(ratios) > _EARLY_SHARE * np.abs(ratios - 1).max() / 2:
        return None
    excess = np.where(wrong, np.abs(table.values - due) - tolerance, 0).max(axis=1)
    order = np.argsort(np.abs(table.given), kind="stable")
    early, size = excess[order[: math.ceil(len(order) / 3)]].max(), float(excess.max())
    size_share = size / abs(behaviour.m)
    return size_share if early >= _EARLY_SHARE * size and size_share <= _MAX_TABLE_ERROR else None
