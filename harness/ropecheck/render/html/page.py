"""Assembling the page.

The verdict and the tables are plain HTML. Each case's panel, the charts' figures and plotly.js
travel gzipped, and the browser unpacks them when the first chart is wanted.
"""

import base64
import gzip
import hashlib
from functools import cache
from pathlib import Path

import jinja2
import msgspec
from markupsafe import Markup

from ropecheck.core.installed import C_SOURCES
from ropecheck.render import changes, conclusions, details, summary
from ropecheck.render.html import chart_data, view
from ropecheck.render.text import printable
from ropecheck.results import Run, Trend

_HERE = Path(__file__).parent
_PLOTLY = C_SOURCES.with_name("plotly") / "plotly.min.js.gz"
# They are joined into one module, since an inline script cannot import another.
_SCRIPTS = ("packed.js", "plotting.js", "heatmap.js", "charts.js", "cases.js", "page.js")


def render_html(run: Run, trend: Trend | None = None) -> str:
    """The report of `run`. With a `trend`, `run` is the last of its runs."""
    rows, words = view.rows(run, trend), summary.words(run)
    panel = templates().get_template("panel.html")
    data = chart_data.of_run(run, trend) | {
        "cases": {
            row.anchor: chart_data.of_case(row.case, row.history)
            | {"panel": panel.render(row=row, run=run, words=words, trend=trend)}
            for row in rows
        }
    }
    style, script, plotly = shared_parts()
    return (
        templates()
        .get_template("page.html")
        .render(
            run=run,
            trend=trend,
            rows=rows,
            words=words,
            anchors={(row.case.id, row.case.name): row.anchor for row in rows},
            style=Markup(style),
            script=Markup(script),
            script_hashes=script_hashes(),
            packed={"data": packed(msgspec.json.encode(data)), "plotly": plotly},
        )
    )


@cache
def shared_parts() -> tuple[str, str, str]:
    """What every report holds: its style sheet, its script, and plotly.js, packed."""
    style = asset("page.css") + asset("cases.css")
    return style, "\n".join(map(asset, _SCRIPTS)), base64.b64encode(_PLOTLY.read_bytes()).decode()


@cache
def script_hashes() -> tuple[str, ...]:
    """Of the scripts that a report may run."""
    _, script, _ = shared_parts()
    return script_hash(script), script_hash(gzip.decompress(_PLOTLY.read_bytes()).decode())


@cache
def templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_HERE / "templates"),
        autoescape=True,
        finalize=_visible,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(
        changes=changes, conclusions=conclusions, details=details, summary=summary, view=view
    )
    return environment


def _visible(value: object) -> object:
    """Control characters in users' text are spelled out. Its line breaks are kept."""
    if isinstance(value, Markup) or not isinstance(value, str) or value.isprintable():
        return value
    return "\n".join(map(printable, value.split("\n")))


def asset(name: str) -> str:
    return (_HERE / "assets" / name).read_text(encoding="utf-8")


def packed(content: bytes) -> str:
    return base64.b64encode(gzip.compress(content, compresslevel=6, mtime=0)).decode()


def script_hash(script: str) -> str:
    """How the page's content security policy names a script that may run."""
    return "sha256-" + base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
