"""A matrix as Markdown, for a CI job's summary or a pull request."""

from collections.abc import Iterator

from ropecheck.render.html.view import BADGES
from ropecheck.render.markdown import MAX_BYTES, MAX_ROWS, code, prose, table
from ropecheck.render.matrix import words
from ropecheck.results import Cell, Report

_LONGEST_LINE = 2000


def render_markdown(matrix: Report) -> str:
    """The verdict first, and at most `MAX_BYTES`: what does not fit is left out, and said to be."""
    cut = "The rest is left out; the matrix file has it all."
    blocks, room = [], MAX_BYTES - len(cut) - 1
    for block in _blocks(matrix):
        room -= len(block.encode()) + 2
        if room < 0:
            blocks.append(cut)
            break
        blocks.append(block)
    return "\n\n".join(blocks) + "\n"


def _blocks(matrix: Report) -> Iterator[str]:
    yield f"### ropecheck matrix: {words.outcome(matrix)}"
    yield words.headline(matrix)
    for cell in words.troubles(matrix):
        model = words.model_label(matrix, cell.model, cell.dtype)
        said = prose(" ".join(words.explanation(cell)), _LONGEST_LINE)
        yield f"- {_entry(cell)} {code(cell.port)} on {code(model)}: {said}"
        yield f"  {code(cell.rerun, _LONGEST_LINE)}"
    rows = [[code(row.label), *map(_entry, row.cells)] for row in words.rows(matrix)]
    for start in range(0, len(rows), MAX_ROWS):
        yield table(["model", *map(code, matrix.ports)], rows[start : start + MAX_ROWS])
    for group in words.gaps(matrix):
        ports, models = (code(names, _LONGEST_LINE) for names in (group.ports, group.models))
        yield f"- {ports} on {models}: {prose(group.text, _LONGEST_LINE)}"
    for remark in words.remarks(matrix):
        yield prose(remark, _LONGEST_LINE)


def _entry(cell: Cell | None) -> str:
    return "" if cell is None else f"{BADGES[words.tone(cell)]} {prose(words.label(cell))}"
