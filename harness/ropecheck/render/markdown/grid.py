"""A report of many runs in Markdown."""

from collections.abc import Iterator

from ropecheck.render import grid
from ropecheck.render.markdown.syntax import (
    MAX_ROWS,
    code,
    fenced,
    heading,
    paragraph,
    paragraphs,
    prose,
    table,
)
from ropecheck.render.text import SYMBOLS
from ropecheck.results import Cell, Report


def grid_blocks(report: Report) -> Iterator[str]:
    """The failures come before the grid, which may be too long to fit."""
    yield heading(report.outcome, grid.grid_headline(report))
    yield "From `ropecheck matrix`."
    for cell in grid.problems(report):
        model = grid.model_label(report, cell.key)
        yield f"{_entry(cell)}: {code(cell.port)} on {code(model)}"
        yield "\n".join(f"- {paragraph(line)}" for line in grid.explanation(cell))
        if cell.rerun:
            yield fenced([cell.rerun])
    rows = [[code(row.label), *map(_entry, row.cells)] for row in grid.grid_rows(report)]
    for start in range(0, len(rows), MAX_ROWS):
        yield table(["model", *map(code, report.ports)], rows[start : start + MAX_ROWS])
    if states := grid.state_counts(report):
        yield ", ".join(f"{SYMBOLS[each]} {grid.STATES[each].counted_as}" for each in states)
    for group in grid.unchecked_cells(report):
        yield f"- {code(group.ports)} on {code(group.models)}: {paragraph(group.text)}"
    yield from paragraphs(grid.grid_remarks(report))


def _entry(cell: Cell | None) -> str:
    return "" if cell is None else f"{SYMBOLS[grid.state(cell)]} {prose(grid.cell_label(cell))}"
