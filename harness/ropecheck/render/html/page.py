"""Assembling the page.

The outcome and the tables are plain HTML. Each case's panel, the charts' figures, the runs behind a
grid and plotly.js travel gzipped, and the browser unpacks each when it is first needed.
"""

import base64
import gzip
import hashlib
from functools import cache
from pathlib import Path
from typing import NamedTuple

import jinja2
import msgspec
from markupsafe import Markup

from ropecheck.core.installed import PLOTLY_JS
from ropecheck.render import changes, conclusions, details, findings, grid, summary
from ropecheck.render.html import chart_data, view
from ropecheck.render.rows import group_changes
from ropecheck.render.text import SYMBOLS, printable
from ropecheck.results import Report, Run, Trend

_HERE = Path(__file__).parent
_MAX_TITLE = 200
_STYLES = ("page.css", "cases.css", "grid.css")
# They are joined into one module, since an inline script cannot import another.
_SCRIPTS = (
    *("packed.js", "plotting.js", "heatmap.js", "charts.js", "trend.js", "drawing.js"),
    *("cases.js", "grid.js", "page.js"),
)


class _RunView(NamedTuple):
    """A run's part of the page, and what the scripts need to open its cases and draw its charts."""

    html: str
    data: dict[str, object]


def render_html(report: Report | Run, trend: Trend | None = None) -> str:
    """A page for a report, or for one run. With a `trend`, that is the last of its runs."""
    if isinstance(report, Run):
        report = Report.of(report)
    if report.is_matrix:
        names = {cell.key: f"cell-{number}" for number, cell in enumerate(report.cells)}
        body = _render("grid.html", report=report, names=names)
        packed = {names[cell.key]: _packed_cell(cell.run, names[cell.key]) for cell in report.cells}
    else:
        body, data = _run_view(report.run, trend, "run", in_grid=False)
        packed = {"run": _packed(data)}
    subject = "matrix" if report.is_matrix else report.run.port[-_MAX_TITLE:]
    script, plotly = _assets(_SCRIPTS), PLOTLY_JS.read_bytes()
    return _render(
        "page.html",
        title=f"{report.outcome} · {subject}",
        body=Markup(body),
        style=Markup(_assets(_STYLES)),
        script=Markup(script),
        script_hashes=(_script_hash(script.encode()), _plotly_hash()),
        packed=packed | {"plotly": base64.b64encode(plotly).decode()},
    )


def _packed_cell(run: Run, name: str) -> str:
    html, data = _run_view(run, None, name, in_grid=True)
    return _packed(data | {"view": html})


def _run_view(run: Run, trend: Trend | None, name: str, *, in_grid: bool) -> _RunView:
    rows = view.table_rows(run, trend, f"{name}/" if in_grid else "")
    shared = {"run": run, "trend": trend, "words": summary.words(run)}
    data = chart_data.of_run(run, trend)
    data["cases"] = {
        row.anchor: chart_data.of_case(row.case, row.history)
        | {"panel": _render("panel.html", row=row, **shared)}
        for row in rows
    }
    html = _render(
        "run.html",
        name=name,
        in_grid=in_grid,
        rows=rows,
        anchors=view.anchors_of(rows),
        has_sweep=bool(data["sweep"]),
        **shared,
    )
    return _RunView(html, data)


def _render(template: str, **values: object) -> str:
    return _templates().get_template(template).render(values)


@cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_HERE / "templates"),
        autoescape=True,
        finalize=_visible,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    modules = (changes, conclusions, details, findings, grid, summary, view)
    environment.globals.update({module.__name__.split(".")[-1]: module for module in modules})
    environment.globals.update(group_changes=group_changes, SYMBOLS=SYMBOLS)
    return environment


def _visible(value: object) -> object:
    """Control characters in users' text are spelled out. Its line breaks are kept."""
    if isinstance(value, Markup) or not isinstance(value, str) or value.isprintable():
        return value
    return "\n".join(map(printable, value.split("\n")))


def _assets(names: tuple[str, ...]) -> str:
    return "\n".join((_HERE / "assets" / name).read_text(encoding="utf-8") for name in names)


def _packed(data: object) -> str:
    content = gzip.compress(msgspec.json.encode(data), compresslevel=6, mtime=0)
    return base64.b64encode(content).decode()


@cache
def _plotly_hash() -> str:
    return _script_hash(gzip.decompress(PLOTLY_JS.read_bytes()))


def _script_hash(script: bytes) -> str:
    """How the page's content security policy names a script that may run."""
    return "sha256-" + base64.b64encode(hashlib.sha256(script).digest()).decode()
