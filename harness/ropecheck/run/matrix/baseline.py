"""A matrix against an earlier one. Each cell's run is held to its baseline as a lone run is."""

from collections.abc import Mapping

from ropecheck.core.contract import Contract
from ropecheck.core.errors import InputError
from ropecheck.options.settings import Settings
from ropecheck.render.changes import sentence
from ropecheck.results.gate.baseline import (
    STRICT,
    Rules,
    Terms,
    require_comparable,
    with_baseline,
    without_comparison,
)
from ropecheck.results.gate.changes import REGRESSIONS
from ropecheck.run.matrix.results import Cell, Matrix
from ropecheck.run.references import reference_name


def admit(baseline: Matrix, label: str, rules: Rules, ports: Mapping[str, Settings]) -> None:
    """Refuse, before it spends its time, a matrix that could not be compared."""
    if baseline.shard and baseline.shard.count > 1:
        raise InputError(
            f"{label}: only shard {baseline.shard.index}/{baseline.shard.count} of a matrix; "
            "merge the shards with `ropecheck matrix --merge SHARD.json… --json WHOLE.json`"
        )
    runs = {cell.port: cell.run for cell in baseline.cells if cell.checked and cell.run}
    if not runs:
        raise InputError(f"{label}: this matrix checked nothing, so it cannot be a baseline")
    for port in runs.keys() & ports.keys():
        settings = ports[port]
        terms = Terms("run", Contract.parse(settings.contract), reference_name(settings), None)
        require_comparable(runs[port], label, terms, rules.allow_mismatch)


def compare_matrices(
    matrix: Matrix, baseline: Matrix, label: str = "the baseline", rules: Rules = STRICT
) -> Matrix:
    """`matrix` with its regressions, in place of any that it had."""
    admit(baseline, label, rules, {})
    earlier = {cell.place: cell for cell in baseline.cells if cell.checked}
    cells = (_compared(cell, earlier.get(cell.place), label, rules) for cell in matrix.cells)
    present = set(matrix.places())
    missing = () if rules.allow_missing else tuple(p for p in earlier if p not in present)
    return matrix.settled(cells=tuple(cells), baseline=label, missing=missing)


def _compared(cell: Cell, earlier: Cell | None, label: str, rules: Rules) -> Cell:
    run = cell.run and without_comparison(cell.run)
    cell = cell.replace(run=run, regression=None)
    if earlier is None or earlier.run is None:
        return cell
    if run is None or not cell.checked:
        return cell.replace(regression="it was checked in the baseline, and is not now")
    try:
        run = with_baseline(run, earlier.run, label, rules)
    except InputError as error:
        return cell.replace(regression=f"it cannot be compared: {error}")
    changes = run.comparison.changes if run.comparison else ()
    worse = (
        f"{change.name} is {sentence(change, run.contract.unit)}"
        for change in changes
        if change.kind in REGRESSIONS
    )
    return cell.replace(run=run, regression=next(worse, None))
