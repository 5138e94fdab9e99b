"""When a run passes, and that every report says what happened."""

import io
from xml.etree import ElementTree

import pytest
from rich.console import Console

from ropecheck.render.html import render_html
from ropecheck.render.junit import render_junit
from ropecheck.render.markdown import render_markdown
from ropecheck.render.plain import run_text
from ropecheck.render.summary import headline
from ropecheck.render.terminal import print_run, print_verdict
from ropecheck.results import Distance, Finding, Shard
from ropecheck.results.files import read_run, write_run
from ropecheck.results.gate.api import merge_runs

PASS, SKIP = {}, {"status": "skip"}
FAIL = {"status": "fail", "score": 9}
RAISES = {"status": "error", "failure": "raised"}
EXCUSED = RAISES | {"status": "xfail", "histogram": (), "score": None, "max_ulp": None}
PARTLY = {"unchecked": 3}
BEYOND = {"beyond_budget": True}
GAIN = Finding(id="magnitude", message="scales every pair by 1.007", fix="Leave the gain out.")


def in_terminal(run):
    console = Console(file=io.StringIO(), width=200)
    print_run(console, run)
    print_verdict(console, run)
    return console.file.getvalue()


def in_html(run):
    page = render_html(run)
    return page[page.index("<body>") : page.index("<footer")].replace("&#39;", "'")


@pytest.fixture(params=[in_terminal, run_text, render_markdown, render_junit, in_html])
def report(request):
    """Each kind of report, without the quotes that Markdown puts around a word."""
    return lambda run: " ".join(request.param(run).replace("`", "").split())


@pytest.mark.parametrize(
    ("cases", "fields", "status"),
    [
        ((PASS, SKIP), {}, 0),
        ((PARTLY, PASS), {}, 0),
        ((PASS, EXCUSED), {}, 0),
        ((PASS, PASS), {"complete": True}, 0),
        ((PASS, SKIP), {"complete": True}, 1),
        ((PASS, PARTLY), {"complete": True}, 1),
        ((PARTLY | BEYOND, SKIP | BEYOND), {"complete": True}, 0),
        ((SKIP, SKIP), {"complete": True}, 2),
        ((PASS, SKIP), {"command": "sweep"}, 2),
        ((FAIL, SKIP), {"command": "sweep"}, 1),
        ((PASS, PARTLY), {"command": "sweep"}, 0),
        ((EXCUSED, EXCUSED), {}, 2),
        ((EXCUSED, SKIP), {}, 2),
        ((RAISES, RAISES), {}, 1),
        ((FAIL, RAISES | {"verdict": None}), {}, 2),
    ],
)
def test_a_run_its_file_and_its_shards_have_one_status(
    make_run, make_case, tmp_path, cases, fields, status
):
    one, two = (make_case(name, **each) for name, each in zip("ab", cases, strict=True))
    run = make_run(one, two, **fields)
    assert (run.exit_status, run.passed) == (status, status == 0)
    for index, (mine, other) in enumerate([(one, two), (two, one)], 1):
        shard = Shard(index=index, count=2, elsewhere=(other.id,))
        write_run(make_run(mine, shard=shard, **fields), tmp_path / f"{index}.json")
    write_run(merge_runs(tmp_path.iterdir()), tmp_path / "whole.json")
    assert read_run(tmp_path / "whole.json") == make_run(one, two, seconds=3, **fields)
    junit = ElementTree.fromstring(render_junit(run))
    assert (junit.get("failures") == junit.get("errors") == "0") == (status == 0)


def test_the_verdict_names_the_port_and_what_went_unchecked(make_run, make_case, report):
    run = make_run(make_case("a", **PARTLY), make_case("b", **SKIP, unchecked=8), port="mine.py")
    assert "max 0 ULP; 1 case and 3 elements unchecked; port mine.py" in report(run)
    assert "unchecked" not in report(make_run(make_case()))


def test_the_verdict_is_the_last_line_however_narrow_the_terminal(make_run, make_case):
    run, console = make_run(make_case(**PARTLY)), Console(file=io.StringIO(), width=30)
    print_verdict(console, run)
    assert console.file.getvalue().splitlines()[-1] == f"PASS {headline(run)}"


def test_an_incomplete_run_names_its_gaps(make_run, make_case, report):
    cases = make_case("a", **PARTLY), make_case("b", **PARTLY, **BEYOND)
    text = report(make_run(*cases, complete=True, contract="budget"))
    assert "unchecked in 1 case (a)." in text
    assert "ulp and pair-ulp can" in text
    assert "--complete excuses 1 case (b)" in report(make_run(cases[1], complete=True))


def test_a_sweep_with_gaps_says_how_to_stop_before_them(make_run, make_case, report):
    gaps = [make_case(str(at), **SKIP, first_unchecked_position=at) for at in (8192, 4096)]
    text = report(make_run(make_case(), *gaps, command="sweep"))
    assert "2 segments of 3 went unchecked" in text
    assert "add --max-position 4096." in text


def test_a_sweep_gives_the_first_position_that_rounding_cannot_explain(make_run, make_case, report):
    rounds = make_case("a", **FAIL, verdict="rounding", first_failing_position=1)
    wrong = make_case("b", **FAIL, first_failing_position=4096, first_fault_position=5000)
    text = report(make_run(rounds, wrong, command="sweep"))
    assert "The first position that rounding cannot explain is 5000." in text
    assert "first failing position" not in text


@pytest.mark.parametrize(("kind", "deed"), [("crashed", "crashed"), ("timeout", "timed out")])
def test_a_call_that_never_returned_is_not_told_as_a_distance(
    make_run, make_case, report, kind, deed
):
    broken = make_case("b", status="error", failure=kind, reason="stopped in line 7")
    text = report(make_run(make_case(), broken))
    assert f"1 in error ({deed}); max 0 ULP in those that gave an output" in text
    assert f"The port {deed} in 1 case. In b: stopped in line 7" in text
    assert "Rounding" not in text
    assert "max " not in headline(make_run(broken))


def test_a_fault_of_the_reference_is_not_laid_on_the_port(make_run, make_case, report):
    text = report(make_run(make_case(**FAIL, blame="reference"), reference="wrong.c"))
    assert "the fault is the reference's" in text
    assert "there is a fault" not in text


def test_a_wrong_reference_is_mentioned_where_the_contract_ignores_it(make_run, make_case, report):
    far = Distance(pair_ulp=900, budget=50, rounding=50)
    run = make_run(make_case(reference_distance=far), contract="rounding")
    assert "The reference itself is further from the exact result" in report(run)


def test_a_pass_with_a_fault_says_so_and_names_it(make_run, make_case, report, tmp_path):
    biased = make_case("b", 1, verdict="fault", blame="port", findings=(GAIN,), reason="too long")
    run = make_run(make_case(), biased, contract="pair-ulp")
    text = report(run)
    assert "a fault in 1 that passed" in text
    assert "pair-ulp:4 holds in spite of a fault in 1 case (b)" in text
    assert "In b: too long" in text
    assert "The port scales every pair by 1.007." in text
    write_run(run, tmp_path / "run.json")
    assert read_run(tmp_path / "run.json").passed


@pytest.mark.parametrize(
    ("verdict", "budget", "rounding", "shown"),
    [("fault", 0.17, 3.5, "3.5"), ("rounding", 2237, 0.4, "0.4"), ("fault", 0.9, 1.0001, "1.01")],
)
def test_the_budget_column_agrees_with_the_verdict(
    make_run, make_case, verdict, budget, rounding, shown
):
    distance = Distance(pair_ulp=1, budget=budget, rounding=rounding)
    run = make_run(make_case(**FAIL, verdict=verdict, port_distance=distance))
    assert f"FAIL a {verdict} 9 {shown} –" in " ".join(in_terminal(run).split())
    assert f">{shown}</td>" in in_html(run)


def test_warnings_and_conventions_are_labelled(make_run, make_case, report):
    run = make_run(make_case(), warnings=("Its config is odd.",), conventions=("It halves.",))
    text = report(run).replace("</strong>", "")
    assert "Warning about the model: Its config is odd." in text
    assert "Declared convention: It halves." in text


@pytest.mark.parametrize(
    ("command", "due"),
    [
        ("audit", ("on 1 check:", "; engine x", "The engine scales")),
        ("judge", ("on 1 tensor:", "; outputs x", "The code that made the outputs scales")),
    ],
)
def test_each_command_speaks_of_its_own_subject(make_run, make_case, report, command, due):
    case = make_case(**FAIL, findings=(GAIN,))
    text = report(make_run(case, command=command, port="x", contract="rounding"))
    assert all(part in text for part in (*due, "max 9 × budget"))
    assert "port" not in text.lower().split()


def test_junit_fails_the_very_cases_that_are_incomplete(make_run, make_case):
    run = make_run(make_case("a"), make_case("b", **PARTLY), make_case("c", **SKIP), complete=True)
    failed = ElementTree.fromstring(render_junit(run)).findall(".//testcase[failure]")
    assert [test.get("name") for test in failed] == ["b", "c"]


@pytest.mark.parametrize("contract", ["rounding", "ulp:4"])
def test_a_check_that_compares_no_tensors_is_neither_a_mishap_nor_unchecked(
    make_run, make_case, report, tmp_path, contract
):
    bare = {"score": None, "histogram": (), "elements": 0, "over": 0}
    cases = make_case("a"), make_case("b", **bare), make_case("c", status="fail", **bare)
    run = make_run(*cases, command="audit", contract=contract)
    text = report(run)
    assert "there is a fault" in text
    assert "output" not in text
    assert "unchecked" not in headline(run)
    write_run(run, tmp_path / "run.json")
    assert read_run(tmp_path / "run.json") == run


@pytest.mark.parametrize(("contract", "shown"), [("rounding", False), ("ulp:4", True)])
def test_an_audit_shows_ulp_only_if_its_contract_counts_them(make_run, make_case, contract, shown):
    case = make_case(port_distance=Distance(pair_ulp=1, budget=0.5, rounding=0.25))
    text = in_terminal(make_run(case, command="audit", contract=contract))
    assert "0.25" in text
    assert ("ULP" in text) == shown
