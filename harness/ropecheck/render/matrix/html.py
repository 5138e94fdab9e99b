"""A matrix as one page: a grid, whose cells open the reports of their runs.

Each report travels gzipped, without the parts that all reports share. Those are in the page once.
"""

from pathlib import Path

import jinja2
import msgspec
from markupsafe import Markup

from ropecheck.render.html import page
from ropecheck.render.matrix import words
from ropecheck.results import Report, Run

_HERE = Path(__file__).parent
# No report has this character: users' control characters are spelled out in it.
_GAP = "\0"


def render_html(matrix: Report) -> str:
    templates = page.templates().overlay(loader=jinja2.FileSystemLoader(_HERE))
    numbers = {cell.key: number for number, cell in enumerate(matrix.cells)}
    packed = {
        f"cell-{number}": page.packed(_without_shared_parts(cell.run).encode(errors="replace"))
        for number, cell in enumerate(matrix.cells)
        if cell.run is not None
    }
    packed["shared"] = page.packed(msgspec.json.encode(page.shared_parts()))
    script = (_HERE / "grid.js").read_text(encoding="utf-8")
    return templates.get_template("grid.html").render(
        matrix=matrix,
        words=words,
        numbers=numbers,
        packed=packed,
        style=Markup(page.asset("page.css") + (_HERE / "grid.css").read_text(encoding="utf-8")),
        script=Markup(script),
        # A report is opened in a frame, which is held to this page's policy as well as its own.
        script_hashes=(page.script_hash(script), *page.script_hashes()),
    )


def _without_shared_parts(run: Run) -> str:
    report = page.render_html(run)
    for index, part in enumerate(page.shared_parts()):
        report = report.replace(part, f"{_GAP}{index}")
    return report
