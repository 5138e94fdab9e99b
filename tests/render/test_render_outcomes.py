"""Every format gives the outcome, and says what it means."""

from xml.etree import ElementTree

import pytest

from ropecheck.render.junit import render_junit
from ropecheck.render.summary import headline
from ropecheck.results import Distance, Finding, Report

PASS = {}
SKIP = {"status": "skip", "reason": "the table is too short"}
FAIL = {"status": "fail", "score": 9}
RAISES = {"status": "error", "failure": "raised"}
EXCUSED = RAISES | {"status": "xfail", "histogram": (), "score": None, "max_ulp": None}
PARTLY = {"unchecked": 3}
UNASKED = SKIP | {"out_of_scope": True}
GAIN = Finding(id="magnitude", message="scales every pair by 1.007", fix="Leave the gain out.")


@pytest.mark.parametrize(
    ("cases", "fields", "outcome"),
    [
        ((PASS, PARTLY), {}, "PASS"),
        ((PASS, UNASKED), {}, "PASS"),
        ((PASS, EXCUSED), {}, "PASS"),
        ((PASS, SKIP), {"complete": False}, "PASS"),
        ((PASS, SKIP), {}, "INCOMPLETE"),
        ((SKIP, SKIP), {"complete": False}, "INCOMPLETE"),
        ((UNASKED,), {}, "INCOMPLETE"),
        ((EXCUSED,), {}, "INCOMPLETE"),
        ((), {}, "INCOMPLETE"),
        ((FAIL, SKIP), {}, "FAIL"),
        ((RAISES,), {}, "FAIL"),
        ((FAIL, RAISES | {"verdict": None}), {}, "ERROR"),
        ((), {"error": "kernel.py has a syntax error"}, "ERROR"),
    ],
)
def test_every_format_gives_the_outcome_and_junit_is_green_only_for_a_pass(
    make_run, make_case, run_as_text, cases, fields, outcome
):
    run = make_run(*(make_case(str(n), **each) for n, each in enumerate(cases)), **fields)
    start = "ERROR" if run.error else f"{outcome} ulp:4 on"
    assert start in run_as_text(run).replace(f"{outcome}:", outcome)
    junit = ElementTree.fromstring(render_junit(Report.of(run)))
    assert (junit.get("failures") == junit.get("errors") == "0") == (outcome == "PASS")


def test_a_run_that_never_started_shows_its_error_and_no_results(make_run, run_as_text):
    text = run_as_text(make_run(error="kernel.py: invalid syntax (line 3)"))
    assert "kernel.py: invalid syntax (line 3)" in text
    assert "0 cases" not in text
    assert "nothing was checked" not in text


def test_the_headline_has_what_went_unchecked_the_scope_and_the_port(
    make_run, make_case, run_as_text
):
    cases = make_case("a", **PARTLY), make_case("b", **UNASKED, unchecked=8)
    run = make_run(*cases, port="mine.py", scope=("positions below 4096", "text only"))
    due = "1 case and 3 elements unchecked; scope: positions below 4096, text only; port mine.py"
    assert due in run_as_text(run)
    assert "unchecked" not in run_as_text(make_run(make_case()))


def test_an_incomplete_run_says_what_it_skipped_and_which_flags_would_fit(
    make_run, make_case, run_as_text
):
    run = make_run(
        make_case("near"),
        make_case("far", **SKIP, scope_flags="--max-position 4096"),
        make_case("video", **SKIP, scope_flags="--text-only --max-position 4096"),
        make_case("unasked", **UNASKED, scope_flags="--part text"),
    )
    text = run_as_text(run)
    assert "Not checked: 2 cases (far, video): the table is too short." in text
    assert "--max-position 4096 --text-only" in text
    assert "--no-complete" in text
    assert "--part" not in text
    assert "Not checked" not in run_as_text(run.replace(complete=False))


def test_a_sweep_with_gaps_says_how_to_stop_before_them(make_run, make_case, run_as_text):
    gaps = [make_case(str(at), **SKIP, first_unchecked_position=at) for at in (8192, 4096)]
    assert "--max-position 4096" in run_as_text(make_run(make_case(), *gaps, command="sweep"))


def test_a_sweep_gives_the_first_position_that_rounding_cannot_explain(
    make_run, make_case, run_as_text
):
    rounds = make_case("a", **FAIL, verdict="rounding", first_failing_position=1)
    wrong = make_case("b", **FAIL, first_failing_position=4096, first_fault_position=5000)
    text = run_as_text(make_run(rounds, wrong, command="sweep"))
    assert "The first position that rounding cannot explain is 5000." in text
    assert "first failing position" not in text


def test_layer_types_that_first_fail_at_different_positions_are_named(
    make_run, make_case, run_as_text
):
    firsts = [("full", 5000), ("sliding", 512), ("sliding", 4096)]
    cases = [make_case(str(at), **FAIL, series=s, first_failing_position=at) for s, at in firsts]
    text = run_as_text(make_run(*cases, command="sweep"))
    assert "The first failing position is 512 in sliding, and 5000 in full." in text


@pytest.mark.parametrize(("kind", "deed"), [("crashed", "crashed"), ("timeout", "timed out")])
def test_a_call_that_never_returned_is_not_told_as_a_distance(
    make_run, make_case, run_as_text, kind, deed
):
    broken = make_case("b", status="error", failure=kind, reason="stopped in line 7")
    text = run_as_text(make_run(make_case(), broken))
    assert f"1 in error ({deed}); max 0 ULP in those that gave an output" in text
    assert f"The port {deed} in 1 case. In b: stopped in line 7" in text
    assert "Rounding" not in text
    assert "max " not in headline(make_run(broken))


def test_a_fault_of_the_reference_is_not_laid_on_the_port(make_run, make_case, run_as_text):
    text = run_as_text(make_run(make_case(**FAIL, blame="reference"), reference="wrong.c"))
    assert "the fault is the reference's" in text
    assert "there is a fault" not in text
    assert "port has a fault" not in text


def test_a_wrong_reference_is_mentioned_where_the_contract_ignores_it(
    make_run, make_case, run_as_text
):
    far = Distance(pair_ulp=900, budget=50, rounding=50)
    run = make_run(make_case(reference_distance=far), contract="rounding")
    assert "The reference itself is further from the exact result" in run_as_text(run)


def test_warnings_and_conventions_are_labelled(make_run, make_case, run_as_text):
    run = make_run(make_case(), warnings=("Its config is odd.",), conventions=("It halves.",))
    assert "Warning about the model: Its config is odd." in run_as_text(run)
    assert "Declared convention: It halves." in run_as_text(run)


@pytest.mark.parametrize(
    ("command", "due"),
    [
        ("audit", ("on 1 check:", "; engine x", "The engine scales")),
        ("judge", ("on 1 tensor:", "; outputs x", "The code that made the outputs scales")),
    ],
)
def test_each_command_speaks_of_its_own_subject(make_run, make_case, run_as_text, command, due):
    case = make_case(**FAIL, findings=(GAIN,))
    text = run_as_text(make_run(case, command=command, port="x", contract="rounding"))
    assert all(part in text for part in (*due, "max 9 × budget"))
    assert "port" not in text.lower().split()


def test_junit_fails_the_very_cases_that_are_incomplete(make_run, make_case):
    cases = [make_case("a", **PARTLY), make_case("b", **UNASKED), make_case("c", **SKIP)]
    junit = ElementTree.fromstring(render_junit(Report.of(make_run(*cases))))
    assert [test.get("name") for test in junit.findall(".//testcase[failure]")] == ["c"]


def test_a_check_that_compares_no_tensors_is_neither_a_failed_call_nor_unchecked(
    make_run, make_case, run_as_text
):
    bare = {"score": None, "histogram": (), "elements": 0, "over": 0}
    cases = make_case("a"), make_case("b", **bare), make_case("c", status="fail", **bare)
    run = make_run(*cases, command="audit", contract="rounding")
    assert "there is a fault" in run_as_text(run)
    assert "output" not in run_as_text(run)
    assert "unchecked" not in headline(run)
