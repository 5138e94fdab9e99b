"""A report of many runs, in every format."""

from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from ropecheck.render.junit import render_junit
from ropecheck.render.markdown import render_markdown
from ropecheck.results import Cell, CellKey, Finding, Report

THETA = Finding(id="theta", message="uses theta 10000", fix="Read it from the config.")
STARTED = "2026-01-01T00:00:00+00:00"


@pytest.fixture
def runs(make_run, make_case, compared):
    """A run for each state of a cell."""
    skip = {"status": "skip", "reason": "too far", "scope_flags": "--max-position 4096"}
    return {
        "right": make_run(make_case()),
        "wrong": make_run(make_case("a", 9, "fail", findings=(THETA,)), rerun="ropecheck run -k a"),
        "rounds": make_run(make_case("a", 9, "fail", verdict="rounding")),
        "worse": compared(make_run(make_case(score=2)), make_run(make_case())),
        "unread": make_run(error="config.json is not JSON"),
        "partial": make_run(make_case(), make_case("b", **skip)),
        "excused": make_run(make_case("a", 9, "xfail")),
        "unrotated": make_run(notes=("it does not rotate",)),
    }


def grid_of(runs, *names, **fields):
    cells = [Cell(model=name, port="mine", dtype="float32", run=runs[name]) for name in names]
    axes = {"models": names, "ports": ("mine",), "dtypes": ("float32",)}
    return Report(
        command="matrix", started=STARTED, seconds=1, cells=tuple(cells), **axes, **fields
    )


@pytest.mark.parametrize(
    ("other", "outcome", "said"),
    [
        ("excused", "PASS", "Known failure: listed"),
        ("unrotated", "PASS", "it does not rotate"),
        ("wrong", "FAIL", "The port uses theta 10000."),
        ("wrong", "FAIL", "Fix: Read it from the config."),
        ("wrong", "FAIL", "ropecheck explain theta"),
        ("wrong", "FAIL", "ropecheck run -k a"),
        ("rounds", "FAIL", "No fault, only rounding differences."),
        ("worse", "FAIL", "Against the baseline: 1 worse, 0 unchanged."),
        ("unread", "ERROR", "config.json is not JSON"),
        ("partial", "INCOMPLETE", "--max-position 4096"),
    ],
)
def test_each_state_of_a_cell_is_explained(runs, report_as_text, other, outcome, said):
    report = grid_of(runs, "right", other)
    assert said in report_as_text(report)
    junit = ElementTree.fromstring(render_junit(report))
    assert (report.outcome, junit.get("tests")) == (outcome, "2")
    assert (junit.get("failures") == junit.get("errors") == "0") == (outcome == "PASS")


def test_the_terminal_spells_out_each_state_and_counts_every_cell_once(runs, terminal):
    lines = terminal(grid_of(runs, *runs)).splitlines()
    assert dict(line.split(maxsplit=1) for line in lines[1:9]) == {
        "right": "match",
        "wrong": "FAIL theta",
        "rounds": "FAIL rounding",
        "worse": "WORSE match",
        "unread": "error",
        "partial": "INCOMPLETE match 1/2",
        "excused": "XFAIL fault",
        "unrotated": "not checked",
    }
    assert lines[-1] == (
        "FAIL 8 models × 1 port: 1 passed, 2 failed, 1 worse than the baseline, 1 in error, "
        "1 incomplete, 1 known to fail, 1 not checked; contract ulp:4"
    )


@pytest.mark.parametrize(
    ("names", "fields", "said"),
    [
        ((), {"error": "no such port"}, "no such port"),
        (("unrotated",), {}, "INCOMPLETE"),
        (("right",), {"missing": (CellKey("gone", "float32", "old"),)}, "gone"),
    ],
)
def test_a_grid_can_fall_short_with_no_failing_cell(runs, report_as_text, names, fields, said):
    report = grid_of(runs, *names, **fields)
    assert said in report_as_text(report)
    junit = ElementTree.fromstring(render_junit(report))
    assert int(junit.get("failures")) + int(junit.get("errors")) == 1


def test_a_models_name_stays_text(runs, terminal):
    name = "<b>[red]|`\x1b[2J"
    report = grid_of({name: runs["wrong"]}, name)
    assert r"<b>[red]|`\x1b[2J" in terminal(report)
    assert "<b>" not in MarkdownIt("commonmark").enable("table").render(render_markdown(report))
    test = ElementTree.fromstring(render_junit(report)).find(".//testcase")
    assert test.get("name") == r"<b>[red]|`\x1b[2J"
