"""Results made by hand, and each format's text for them."""

import html
import io
import re

import pytest
from rich.console import Console

from ropecheck.core.contract import Contract
from ropecheck.options.gate import GateOptions
from ropecheck.render.html import render_html
from ropecheck.render.junit import render_junit
from ropecheck.render.markdown import render_markdown
from ropecheck.render.plain import run_text
from ropecheck.render.terminal import print_report
from ropecheck.results import FORMAT_VERSION, CaseResult, Environment, Report, Run
from ropecheck.results.gate.baseline import with_baseline


def as_report(subject):
    return Report.of(subject) if isinstance(subject, Run) else subject


def in_terminal(subject, trend=None, *, width=200, verbose=False):
    console = Console(file=io.StringIO(), width=width)
    print_report(console, as_report(subject), trend, verbose=verbose)
    return console.file.getvalue()


def in_markdown(subject, trend=None):
    return re.sub(r"`|\*\*", "", render_markdown(as_report(subject), trend))


def in_junit(subject):
    return html.unescape(render_junit(as_report(subject)))


def in_html(subject, trend=None):
    page = render_html(subject, trend)
    return html.unescape(re.sub("<[^>]*>", "", page[page.index("<body>") : page.index("<footer")]))


def evenly_spaced(render):
    return lambda *arguments: " ".join(render(*arguments).split())


@pytest.fixture
def terminal():
    return in_terminal


@pytest.fixture(params=[in_terminal, in_markdown, in_junit, in_html, run_text])
def run_as_text(request):
    """What a reader sees of a run in each format, and in an assertion's message."""
    return evenly_spaced(request.param)


@pytest.fixture(params=[in_terminal, in_markdown, in_junit, in_html])
def report_as_text(request):
    return evenly_spaced(request.param)


@pytest.fixture(params=[in_terminal, in_markdown, in_html])
def changes_as_text(request):
    """The formats that list changes and take a trend."""
    return evenly_spaced(request.param)


@pytest.fixture
def compared():
    return lambda run, old, label="main.json": with_baseline(run, old, label, GateOptions())


@pytest.fixture
def make_case():
    def make(name="a", score=0, status="pass", **fields):
        measured = status not in ("skip", "error")
        defaults = {
            "id": f"id of {name}",
            "verdict": {"pass": "match", "skip": None}.get(status, "fault"),
            "max_ulp": int(score) if measured and score is not None else None,
            "score": score if measured else None,
            "elements": 8,
            "over": int(status in ("fail", "xfail")),
            "histogram": (8, *[0] * 10) if measured else (),
            "known_failure": "listed" if status == "xfail" else None,
        }
        return CaseResult(name=name, status=status, **(defaults | fields))

    return make


@pytest.fixture
def make_run():
    def make(*cases, contract="ulp:4", **fields):
        run = Run(
            format_version=FORMAT_VERSION,
            passed=False,
            max_ulp=None,
            contract=Contract.parse(contract),
            reference="rounded",
            port="numpy",
            started="2026-01-01T00:00:00+00:00",
            seconds=1.5,
            environment=Environment(**dict.fromkeys(Environment.__struct_fields__, "x")),
            cases=cases,
        )
        return run.replace(**fields)

    return make
