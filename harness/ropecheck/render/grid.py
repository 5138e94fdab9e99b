"""A report of many runs as a grid of models against ports, in plain text for every format."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from ropecheck.render.changes import tally
from ropecheck.render.conclusions import scope_flags
from ropecheck.render.findings import by_effect, finding_details
from ropecheck.render.ranking import failures, leading_findings
from ropecheck.render.summary import (
    breach,
    call_failure,
    counted,
    culprit,
    fails_only_by_rounding,
    first_few,
    sentence,
)
from ropecheck.results import Cell, CellKey, Report

CellState = Literal["pass", "fail", "worse", "error", "incomplete", "xfail", "skip"]
_MAX_NAMED = 4


class StateWords(NamedTuple):
    """What cells in one state are counted as, and what the legend says of them."""

    counted_as: str
    meaning: str


STATES: dict[CellState, StateWords] = {
    "pass": StateWords("passed", "everything in scope was checked, and holds the contract"),
    "fail": StateWords("failed", "it has a fault, breaks the contract, or a call failed"),
    "worse": StateWords("worse than the baseline", "it holds, but is worse than the baseline"),
    "error": StateWords("in error", "the check could not be run"),
    "incomplete": StateWords("incomplete", "nothing failed, but cases were skipped"),
    "xfail": StateWords("known to fail", "it fails, and is listed as a known failure"),
    "skip": StateWords("not checked", "it is out of scope, or the skips were accepted"),
}


class GridRow(NamedTuple):
    """A model in one type. A cell is None if another shard has it."""

    label: str
    cells: list[Cell | None]


class UncheckedCells(NamedTuple):
    """Cells that were not checked in full for one reason. `ports` and `models` name a few."""

    state: CellState
    ports: str
    models: str
    text: str


def grid_rows(report: Report) -> Iterator[GridRow]:
    cells = {cell.key: cell for cell in report.cells}
    for model in report.models:
        for dtype in report.dtypes:
            keys = [CellKey(model, dtype, port) for port in report.ports]
            if any(key in cells for key in keys):
                yield GridRow(model_label(report, keys[0]), [cells.get(key) for key in keys])


def model_label(report: Report, key: CellKey) -> str:
    return key.model if report.dtypes == ("float32",) else f"{key.model} ({key.dtype})"


def cell_name(report: Report, key: CellKey) -> str:
    return f"{key.port} on {model_label(report, key)}"


def state(cell: Cell) -> CellState:
    if cell.status in ("fail", "error"):
        return cell.status
    if cell.regressed:
        return "worse"
    return "incomplete" if cell.outcome == "INCOMPLETE" else cell.status


def state_counts(report: Report) -> dict[CellState, int]:
    counts = Counter(map(state, report.cells))
    return {each: counts[each] for each in STATES if counts[each]}


def cell_label(cell: Cell) -> str:
    """A word or two for the grid: the worst finding or the verdict, and how much was checked."""
    if cell.verdict is None:
        return "error" if cell.status == "error" else "not checked"
    if findings := [each for each, _ in leading_findings(cell.run)] or by_effect(cell.findings):
        return findings[0].id
    if cell.verdict == "fault":
        broken = (call_failure(case) for case in failures(cell.run)[:1] if case.gave_no_output)
        return next(broken, "fault")
    return f"{cell.verdict} {cell.checked}/{len(cell.run.cases)}" if cell.skipped else cell.verdict


def explanation(cell: Cell) -> list[str]:
    """Sentences on why a cell is not a plain pass."""
    run = cell.run
    lines: list[str] = []
    for finding, case in leading_findings(run):
        lines.append(sentence(finding, culprit(case, run)))
        lines += [f"{key.capitalize()}: {text}" for key, text in finding_details(finding)]
    if not lines and (reason := _reason(cell)):
        lines.append(reason)
    if flags := scope_flags(run):
        lines.append(f"If the port is not meant to handle the skipped cases, add: {flags}")
    if run.comparison is not None and cell.regressed:
        lines.append(f"Against the baseline: {tally(run.comparison)}.")
    if cell.known_failure and cell.status == "pass":
        lines.append(f"It is listed as a known failure, but passes: {cell.known_failure}")
    elif cell.known_failure:
        lines.append(f"Known failure: {cell.known_failure}")
    return lines


def _reason(cell: Cell) -> str | None:
    """Skips are told without the case's name, so that cells with the same reason can be joined."""
    run = cell.run
    if failed := failures(run):
        no_fault = "No fault, only rounding differences. " * fails_only_by_rounding(run)
        return f"{no_fault}In {failed[0].name}: {breach(failed[0], run.contract)}."
    skips = [case for case in run.cases if case.status == "skip" and cell.status == "skip"]
    reasons = Counter(case.reason for case in [each for each in skips if each.incomplete] or skips)
    return f"Cases were skipped ({reasons.most_common(1)[0][0]})." if reasons else cell.reason


def problems(report: Report) -> list[Cell]:
    """The cells that are each described on their own, the failures first."""
    cells = [cell for cell in report.cells if cell.failed or cell.known_failure]
    return sorted(cells, key=lambda cell: (not cell.failed, cell.verdict != "fault"))


def unchecked_cells(report: Report) -> list[UncheckedCells]:
    """The other cells that did not pass, joined by reason, the errors first."""
    described = {cell.key for cell in problems(report)}
    groups: dict[tuple[CellState, str], list[Cell]] = {}
    for cell in sorted(report.cells, key=lambda cell: list(STATES).index(state(cell))):
        if state(cell) != "pass" and cell.key not in described:
            groups.setdefault((state(cell), " ".join(explanation(cell))), []).append(cell)
    return [
        UncheckedCells(kind, _few(c.port for c in cells), _few(c.model for c in cells), text)
        for (kind, text), cells in groups.items()
    ]


def _few(repeated: Iterable[str]) -> str:
    return first_few(list(dict.fromkeys(repeated)), _MAX_NAMED)


def grid_remarks(report: Report) -> list[str]:
    """What a reader must know to trust the passes."""
    lines = list(report.notes)
    for port in report.ports:
        runs = [cell.run for cell in report.cells if cell.port == port]
        if any(run.tables for run in runs):
            lines.append(f"{port} is given its tables, so none of its frequencies was tested.")
        conventions = dict.fromkeys(text for run in runs for text in run.conventions)
        lines += [f"A convention of {port}: {text}" for text in conventions]
    if warned := [cell.model for cell in report.cells if cell.run.warnings]:
        lines.append(f"`ropecheck spec` shows warnings about the configs of {_few(warned)}.")
    lines += [
        f"Missing: {cell_name(report, key)} is in the baseline, but not in this grid."
        for key in report.missing
    ]
    return lines


def contracts(report: Report) -> str:
    """Such as "rounding", or "rounding (a, b), ulp:4 (c)" where the ports' contracts differ."""
    ports: dict[str, list[str]] = {}
    for cell in report.cells:
        if cell.run.cases:
            ports.setdefault(str(cell.run.contract), []).append(cell.port)
    if len(ports) == 1:
        return next(iter(ports))
    return ", ".join(f"{contract} ({_few(names)})" for contract, names in ports.items())


def grid_headline(report: Report) -> str:
    """What follows the outcome in the last line."""
    if report.error is not None:
        return report.error
    size = f"{counted(len(report.models), 'model')} × {counted(len(report.ports), 'port')}"
    if len(report.dtypes) > 1:
        size += f" × {len(report.dtypes)} types"
    if report.shard:
        size += f", shard {report.shard.index}/{report.shard.count}"
    counts = [f"{n:,} {STATES[each].counted_as}" for each, n in state_counts(report).items()]
    parts = [f"{size}: {', '.join(counts) or 'no cell'}"]
    failed = [cell.run for cell in report.cells if cell.status == "fail"]
    if failed and all(map(fails_only_by_rounding, failed)):
        parts.append("no fault, only rounding differences")
    if report.missing:
        parts.append(f"{counted(len(report.missing), 'cell')} of the baseline missing")
    elif report.baseline is not None and not any(cell.regressed for cell in report.cells):
        parts.append("no regression")
    if partial := sum(bool(state(cell) == "pass" and cell.skipped) for cell in report.cells):
        parts.append(f"{counted(partial, 'passing cell')} checked in part")
    if text := contracts(report):
        parts.append(f"contract {text}")
    if scope := dict.fromkeys(phrase for run in report.runs for phrase in run.scope):
        parts.append(f"scope: {first_few(list(scope), _MAX_NAMED)}")
    return "; ".join(parts)
