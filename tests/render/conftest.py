"""Results made by hand, and each format's text for them."""

import html
import io
import re

import pytest
from rich.console import Console

from ropecheck.options.gate import GateOptions
from ropecheck.render.html import render_html
from ropecheck.render.junit import render_junit
from ropecheck.render.markdown import render_markdown
from ropecheck.render.plain import run_text
from ropecheck.render.terminal import print_report
from ropecheck.results import Report, Run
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
