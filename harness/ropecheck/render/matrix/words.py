"""What every form of a matrix says, in plain text."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ropecheck.render.summary import counted, sentence
from ropecheck.results import Cell, CellKey, Report, Status

_COUNTED_AS: dict[Status, str] = {
    "pass": "passed",
    "fail": "failed",
    "error": "in error",
    "xfail": "known to fail",
    "skip": "not checked",
}
_MAX_NAMED = 4


class Row(NamedTuple):
    """A model in one type. A cell is None if another shard has it."""

    label: str
    cells: list[Cell | None]


class Group(NamedTuple):
    """Cells of which the same is said. `ports` and `models` name the first few."""

    status: Status
    ports: str
    models: str
    text: str


def rows(matrix: Report) -> Iterator[Row]:
    cells = {cell.key: cell for cell in matrix.cells}
    for model in matrix.models:
        for dtype in matrix.dtypes:
            row = [cells.get(CellKey(model, dtype, port)) for port in matrix.ports]
            if any(row):
                yield Row(model_label(matrix, model, dtype), row)


def model_label(matrix: Report, model: str, dtype: str) -> str:
    return model if matrix.dtypes == ("float32",) else f"{model} ({dtype})"


def tone(cell: Cell) -> str:
    """Its status, unless that would hide that it is worse than the baseline or has a fault."""
    if cell.status in ("fail", "error"):
        return cell.status
    if cell.regressed:
        return "worse"
    return "fault" if cell.status == "pass" and cell.verdict == "fault" else cell.status


def label(cell: Cell) -> str:
    """A word or two for the grid: the first finding, the verdict, or that there is none."""
    if cell.verdict is None:
        return "error" if cell.status == "error" else "not checked"
    word = cell.findings[0].id if cell.findings else cell.verdict
    if cell.skipped and cell.verdict != "fault":
        return f"{word} {cell.checked}/{cell.checked + cell.skipped}"
    return word


def explanation(cell: Cell) -> list[str]:
    """Sentences on all that is not plain about a cell."""
    lines = [sentence(finding) for finding in cell.findings]
    lines += [f"Fix: {finding.fix}" for finding in cell.findings if finding.fix]
    if cell.reason and not cell.findings:
        lines.append(cell.reason)
    if cell.regressed:
        lines.append("It is worse than in the baseline.")
    if cell.known_failure and cell.status == "pass":
        lines.append(f"It is listed as a known failure, and passes: {cell.known_failure}")
    elif cell.known_failure:
        lines.append(f"Known failure: {cell.known_failure}")
    return [*lines, *cell.run.notes]


def troubles(matrix: Report) -> list[Cell]:
    """The cells that need a word of their own, the failures first."""
    cells = [
        cell
        for cell in matrix.cells
        if cell.regressed or (cell.verdict and explanation(cell)) or cell.status == "fail"
    ]
    return sorted(cells, key=lambda cell: not cell.failed)


def gaps(matrix: Report) -> list[Group]:
    """Why the other cells have no verdict, errors first."""
    troubled = {cell.key for cell in troubles(matrix)}
    groups: dict[tuple[Status, str], list[Cell]] = {}
    for cell in sorted(matrix.cells, key=lambda cell: cell.status != "error"):
        if cell.verdict is None and cell.key not in troubled:
            groups.setdefault((cell.status, " ".join(explanation(cell))), []).append(cell)
    return [
        Group(status, _few(cell.port for cell in cells), _few(cell.model for cell in cells), text)
        for (status, text), cells in groups.items()
    ]


def _few(repeated: Iterable[str]) -> str:
    names = list(dict.fromkeys(repeated))
    more = len(names) - _MAX_NAMED
    return ", ".join(names[:_MAX_NAMED]) + (f" and {more:,} more" if more > 0 else "")


def remarks(matrix: Report) -> list[str]:
    """What a reader must know to trust the passes."""
    lines = []
    for port in matrix.ports:
        runs = [cell.run for cell in matrix.cells if cell.port == port and cell.run]
        if any(run.tables for run in runs):
            lines.append(f"{port} is given its tables, so none of its frequencies was tested.")
        conventions = dict.fromkeys(text for run in runs for text in run.conventions)
        lines += [f"A convention of {port}: {text}" for text in conventions]
    if warned := [cell.model for cell in matrix.cells if cell.run and cell.run.warnings]:
        lines.append(f"`ropecheck spec` shows warnings on the configs of {_few(warned)}.")
    lines += [
        f"Missing: {place.model} on {place.port} in {place.dtype} is in the baseline, and not here."
        for place in matrix.missing
    ]
    return lines


def outcome(matrix: Report) -> str:
    return matrix.outcome


def headline(matrix: Report) -> str:
    grid = f"{counted(len(matrix.models), 'model')} × {counted(len(matrix.ports), 'port')}"
    if len(matrix.dtypes) > 1:
        grid += f" × {len(matrix.dtypes)} types"
    if matrix.shard:
        grid += f", shard {matrix.shard.index}/{matrix.shard.count}"
    counts = matrix.counts
    tally = [f"{counts[status]:,} {word}" for status, word in _COUNTED_AS.items() if counts[status]]
    parts = [f"{grid}: {', '.join(tally) or 'no cell'}"]
    if partial := sum(bool(cell.checked and cell.skipped) for cell in matrix.cells):
        parts.append(f"{counted(partial, 'cell')} checked in part")
    if matrix.baseline is not None:
        worse = len(matrix.missing) + sum(cell.regressed for cell in matrix.cells)
        parts.append(f"{worse:,} worse than the baseline" if worse else "no regression")
    return "; ".join(parts)
