"""A report of many runs in the terminal: the grid, the failures, the gaps, and one outcome."""

from collections.abc import Iterator

from rich.console import Console
from rich.text import Text

from ropecheck.render import grid
from ropecheck.render.terminal.layout import GAP, STATUS_STYLES, last_line, paragraph, text_width
from ropecheck.render.text import printable
from ropecheck.results import Cell, Report

MAX_DETAILED = 20
_INDENT = " " * 4
_STYLES = STATUS_STYLES | {"incomplete": "yellow", "skip": "dim"}
# These states are spelled out in the grid, since a log has no colours.
_MARKED = ("fail", "xfail", "worse", "incomplete")


def grid_lines(console: Console, report: Report, verbose: bool) -> Iterator[Text]:
    width = text_width(console)
    yield from _grids(report, console.width)
    yield from _problems(report, width, verbose)
    for group in grid.unchecked_cells(report):
        text = f"{group.ports} on {group.models}: {group.text}"
        yield from (
            *paragraph(text, width, f"{group.state.upper()} ", _STYLES[group.state]),
            Text(),
        )
    for remark in grid.grid_remarks(report):
        yield from (*paragraph(remark, width), Text())
    yield last_line(report.outcome, grid.grid_headline(report))


def _entry(cell: Cell | None) -> Text:
    if cell is None:
        return Text()
    state = grid.state(cell)
    mark = f"{state.upper()} " if state in _MARKED else ""
    return Text(printable(mark + grid.cell_label(cell)), _STYLES[state])


def _grids(report: Report, width: int) -> Iterator[Text]:
    """As many grids, one under another, as it takes for every port's column to fit."""
    rows = list(grid.grid_rows(report))
    models = _column("model", [Text(printable(row.label)) for row in rows])
    ports = [
        _column(port, [_entry(row.cells[index]) for row in rows])
        for index, port in enumerate(report.ports)
    ]
    while rows and ports:
        shown = [models, ports.pop(0)]
        while ports and sum(column[0].cell_len for column in [*shown, ports[0]]) <= width:
            shown.append(ports.pop(0))
        for entries in zip(*shown, strict=True):
            line = Text.assemble(*entries)
            line.rstrip()
            yield line
        yield Text()


def _column(head: str, entries: list[Text]) -> list[Text]:
    column = [Text(printable(head), "bold"), *entries]
    width = max(entry.cell_len for entry in column) + len(GAP)
    return [Text.assemble(entry, " " * (width - entry.cell_len)) for entry in column]


def _problems(report: Report, width: int, verbose: bool) -> Iterator[Text]:
    cells = grid.problems(report)
    shown = cells if verbose else cells[:MAX_DETAILED]
    for cell in shown:
        state = grid.state(cell)
        name = printable(grid.cell_name(report, cell.key))
        yield Text.assemble((f"{state.upper()} ", _STYLES[state]), name)
        for line in grid.explanation(cell):
            yield from paragraph(line, width, _INDENT)
        if cell.rerun:
            yield Text(_INDENT + printable(cell.rerun), "dim")
        yield Text()
    if len(cells) > len(shown):
        yield from (Text(f"{len(cells) - len(shown):,} more; --verbose shows them all."), Text())
