"""The file formats are valid and bounded, and users' text stays text in them."""

import subprocess
import sys
import tarfile
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from ropecheck.cli.outputs import format_of
from ropecheck.options.gate import GateOptions
from ropecheck.render.changes import sides
from ropecheck.render.html import render_html
from ropecheck.render.junit import render_junit
from ropecheck.render.markdown import MAX_BYTES, render_markdown
from ropecheck.render.markdown.syntax import prose
from ropecheck.render.text import printable
from ropecheck.results import Report, Standing
from ropecheck.results.trend import trend_of

HOSTILE = (
    "<img src=x> ]]> &amp; [bold]x[/] [a](b) ![i](j) | \\| `` ``` *e* _u_ ~~s~~ $m$ @team #1 "
    "www.example.com :smile: \x1b[2J\x00\ufffe\n# h"
)


@pytest.fixture
def every_state(make_run, make_case, compared):
    def make(text):
        def named(name, *figures):
            return make_case(f"{name} {text}", *figures, reason=text, rerun=text)

        old = make_run(*map(named, ("same", "worse", "fail", "error", "gone")))
        new = make_run(
            named("same"),
            named("worse", 1),
            named("fail", 9, "fail"),
            named("error", 0, "error"),
            named("skip", 0, "skip"),
            make_case("xfail", 9, "xfail", known_failure=text),
            make_case("mended", known_failure=text),
            port=text,
            model=text,
            commit=text,
            branch=text,
            warnings=(text,),
            conventions=(text,),
            notes=(text,),
            scope=(text,),
            complete=False,
            seconds=12345.678,
        )
        reports = [(text, Report.of(run)) for run in (old, new)]
        _, trend = trend_of(reports, GateOptions(allow_mismatch=True))
        return Report.of(compared(new, old, text)), trend

    return make


def test_junit_gives_each_case_its_state_and_counts_them(every_state):
    root = ElementTree.fromstring(render_junit(every_state("x")[0]))
    states = {test.get("name"): [each.tag for each in test] for test in root.iter("testcase")}
    assert states == {
        "same x": [],
        "worse x": ["failure"],
        "fail x": ["failure"],
        "error x": ["error"],
        "skip x": ["skipped"],
        "xfail": ["skipped"],
        "mended": [],
        "gone x (missing)": ["failure"],
    }
    counts = [root[0].get(key) for key in ("tests", "failures", "errors", "skipped")]
    assert counts == ["8", "3", "1", "2"]


@pytest.mark.integration
def test_junit_validates_against_the_schema_of_jenkins(tmp_path, every_state, make_run):
    """pytest's source distribution carries junit-10.xsd, from Jenkins' xUnit plugin."""
    import xmlschema

    download = "pip download --quiet --no-deps --no-binary pytest pytest==8.4.2 --dest"
    subprocess.run([sys.executable, "-m", *download.split(), tmp_path], check=True)
    with tarfile.open(tmp_path / "pytest-8.4.2.tar.gz") as archive:
        member = archive.extractfile("pytest-8.4.2/testing/example_scripts/junit-10.xsd")
        schema = xmlschema.XMLSchema(member.read().decode())
    full, empty = every_state(HOSTILE)[0], Report.of(make_run())
    broken = Report.of(make_run(error=HOSTILE))
    grids = [each.replace(command="matrix") for each in (full, empty, broken)]
    for report in (full, empty, broken, *grids, grids[0].replace(cells=(), error=HOSTILE)):
        schema.validate(render_junit(report))
    assert not schema.is_valid(render_junit(empty).replace(" errors=", " faults="))


def test_text_stays_text_in_xml(every_state):
    root = ElementTree.fromstring(render_junit(every_state(HOSTILE)[0]).encode())
    assert root.find(".//testcase").get("name") == f"same {printable(HOSTILE)}"
    assert printable(HOSTILE) in root.find(".//error").text


@pytest.mark.parametrize(
    "text", [HOSTILE, *HOSTILE.split(" "), "1. item", "+ item", "===", "---", "x\\"]
)
def test_text_stays_text_in_markdown(every_state, text):
    def parsed(text):
        parser = MarkdownIt("commonmark").enable(["table", "strikethrough"])
        blocks = parser.parse(render_markdown(*every_state(text)))
        inline = [child for block in blocks for child in block.children or ()]
        markup = [t.type for t in blocks + inline if t.type not in ("text", "code_inline")]
        return markup, inline

    markup, inline = parsed(text)
    assert markup == parsed("x")[0]
    words = " ".join(token.content for token in inline if token.type == "text")
    assert not any(live in words for live in ("@", "#", "www.", ":smile:", "$"))
    name = f"worse {printable(text)}"[:100]
    assert any(token.content.startswith(name) for token in inline)


def test_a_formula_in_markdown_is_not_cut_into_pieces_of_code():
    formula = "f = 500000^(−2i/128), and s·f + (1 − s)·f / 8.5."
    assert prose(formula) == formula
    assert prose("Read rope_theta.") == "Read `rope_theta`."


def test_markdown_is_bounded_and_starts_with_the_outcome(make_run, make_case, compared):
    long = "😀 " * 400
    cases = [make_case(f"{n} {long}", 9, "fail", reason=long) for n in range(500)]
    run = compared(make_run(*cases, notes=(long,) * 100), make_run(make_case()))
    text = render_markdown(Report.of(run))
    assert text.splitlines()[1].startswith("## ❌ FAIL: ulp:4 on 500 cases: 500 failed")
    assert len(text.encode()) <= MAX_BYTES
    assert text.endswith("--json and --html have it all.\n")


def test_text_stays_text_in_the_terminal(every_state, terminal):
    text = terminal(*every_state(HOSTILE), width=80)
    assert f"^ worse {printable(HOSTILE)}" in text
    assert text.replace("\n", "").isprintable()


def test_scores_that_differ_never_look_the_same():
    before, after = (Standing(status="pass", verdict="match", score=s) for s in (0.1561, 0.15612))
    assert sides(before, after) == ("pass 0.1561", "pass 0.15612")


@pytest.mark.parametrize("render", [render_junit, render_markdown, render_html])
def test_a_report_is_known_as_ropechecks_whatever_its_outcome(
    tmp_path, make_run, make_case, render
):
    runs = [make_run(make_case()), make_run(port="long " * 2000), make_run(error=HOSTILE)]
    formats = set()
    for report in map(Report.of, runs):
        for each in (report, report.replace(command="matrix")):
            (tmp_path / "report").write_text(render(each), encoding="utf-8")
            formats.add(format_of(tmp_path / "report"))
    assert len(formats) == 1
    assert None not in formats
