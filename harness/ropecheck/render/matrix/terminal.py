"""A matrix in the terminal: the grid, the failures, the gaps, and one verdict."""

from collections.abc import Iterator

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from ropecheck.render.matrix import words
from ropecheck.render.terminal import STATUS_STYLES, paragraph, print_lines, text_width
from ropecheck.render.text import printable
from ropecheck.results import Cell, Report

MAX_DETAILED = 20
_GAP = "  "
_INDENT = " " * 4
_STYLES = STATUS_STYLES | {"fault": "yellow", "skip": "dim"}
_MARKS = {"fail": "FAIL ", "xfail": "XFAIL ", "worse": "WORSE "}


def print_matrix(console: Console, matrix: Report, *, verbose: bool = False) -> None:
    width = text_width(console)
    lines = [*_grids(matrix, console.width), *_troubles(matrix, width, verbose)]
    for group in words.gaps(matrix):
        text = f"{group.ports} on {group.models}: {group.text}"
        lines += paragraph(text, width, f"{group.status.upper():6}", _STYLES[group.status])
    if words.gaps(matrix):
        lines.append(Text())
    for remark in words.remarks(matrix):
        lines += [*paragraph(remark, width), Text()]
    style = "bold green" if matrix.passed else "bold red"
    lines.append(Text.assemble((f"{words.outcome(matrix)} ", style), words.headline(matrix)))
    print_lines(console, lines)


def _entry(cell: Cell | None) -> Text:
    if cell is None:
        return Text()
    tone = words.tone(cell)
    return Text(printable(_MARKS.get(tone, "") + words.label(cell)), _STYLES[tone])


def _grids(matrix: Report, width: int) -> Iterator[Text]:
    """As many grids, one under another, as it takes for every port's column to fit."""
    rows = list(words.rows(matrix))
    models = _column("model", [Text(printable(row.label)) for row in rows])
    ports = [
        _column(port, [_entry(row.cells[index]) for row in rows])
        for index, port in enumerate(matrix.ports)
    ]
    while ports:
        shown = [models, ports.pop(0)]
        while ports and sum(cell_len(column[0].plain) for column in [*shown, ports[0]]) <= width:
            shown.append(ports.pop(0))
        for entries in zip(*shown, strict=True):
            line = Text.assemble(*entries)
            line.rstrip()
            yield line
        yield Text()


def _column(head: str, entries: list[Text]) -> list[Text]:
    column = [Text(printable(head), "bold"), *entries]
    width = max(entry.cell_len for entry in column) + len(_GAP)
    return [Text.assemble(entry, " " * (width - entry.cell_len)) for entry in column]


def _troubles(matrix: Report, width: int, verbose: bool) -> Iterator[Text]:
    cells = words.troubles(matrix)
    shown = cells if verbose else cells[:MAX_DETAILED]
    for cell in shown:
        tone = words.tone(cell)
        subject = f"{cell.port} on {words.model_label(matrix, cell.model, cell.dtype)}"
        yield Text.assemble((f"{tone.upper()} ", _STYLES[tone]), printable(subject))
        for line in words.explanation(cell):
            yield from paragraph(line, width, _INDENT)
        yield Text(_INDENT + printable(cell.rerun), "dim")
        yield Text()
    if len(cells) > len(shown):
        yield Text(f"… and {len(cells) - len(shown):,} more, which --verbose shows.")
        yield Text()
