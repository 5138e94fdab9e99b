import pytest

from rope_ports import port, production
from ropecheck import check
from ropecheck.core.errors import InputError
from ropecheck.options.gate import Growth
from ropecheck.results import Shard
from ropecheck.results.gate.api import compare_runs, run_trend


def kinds(run):
    return [(change.kind, change.name) for change in run.comparison.changes]


FAIL = {"status": "fail", "score": 9}
XFAIL = {"status": "xfail", "score": 9}
SKIP = {"status": "skip"}
ERROR = {"status": "error"}


@pytest.mark.parametrize(
    ("before", "after", "kind"),
    [
        ({"score": 2}, {"score": 2}, None),
        (SKIP, SKIP, None),
        (ERROR, ERROR, None),
        (FAIL, XFAIL, None),
        (XFAIL | {"score": None}, XFAIL | {"score": None}, None),
        ({}, FAIL, "newly-failing"),
        ({}, ERROR, "newly-failing"),
        ({}, XFAIL, "newly-failing"),
        (SKIP, FAIL, "newly-failing"),
        (XFAIL, FAIL, "newly-failing"),
        ({"score": 1}, {"score": 2}, "worse"),
        (XFAIL, XFAIL | {"score": 10}, "worse"),
        (XFAIL, XFAIL | {"score": None}, "worse"),
        (XFAIL | {"verdict": "rounding"}, XFAIL | {"score": 5}, "worse"),
        (XFAIL | {"score": None}, XFAIL | {"score": None, "histogram": ()}, "worse"),
        (XFAIL | {"score": None}, XFAIL | {"score": None, "over": 8}, "worse"),
        ({}, SKIP, "worse"),
        (FAIL, SKIP, "worse"),
        ({"score": 2}, {"score": 1, "unchecked": 2}, "worse"),
        ({"score": 2}, {"score": 1}, "better"),
        (FAIL, {}, "better"),
        (FAIL | {"score": 0}, {"score": 1}, "better"),
        (ERROR, FAIL, "better"),
        (SKIP, {"score": 3}, "better"),
        ({"unchecked": 2}, {}, "better"),
    ],
)
@pytest.mark.parametrize("contract", ["ulp:4", "pair-ulp:4"])
def test_each_kind_of_change(make_run, make_case, before, after, kind, contract):
    old, new = (
        make_run(make_case(**fields), make_case("other"), contract=contract)
        for fields in (before, after)
    )
    run = compare_runs(new, old)
    assert kinds(run) == ([(kind, "a")] if kind else [])
    assert run.comparison.passed == (kind in (None, "better"))
    assert run.passed == (new.passed and run.comparison.passed)


def test_cases_match_by_id_and_never_by_name(make_run, make_case):
    old = make_run(make_case("a", id="1"), make_case("b", id="2"))
    run = compare_runs(make_run(make_case("moved/a", id="1"), make_case("b", id="3")), old)
    assert kinds(run) == [("new", "b"), ("missing", "b")]
    assert (run.comparison.unchanged, run.exit_status) == (1, 1)


def test_each_occurrence_of_an_id_is_compared(make_run, make_case):
    def run_of(**scores):
        return make_run(*(make_case(name, score, id="same") for name, score in scores.items()))

    old = run_of(x1=3, x2=0)
    assert kinds(compare_runs(run_of(x2=0, x1=3), old)) == []
    assert kinds(compare_runs(run_of(y1=3, y2=2), old)) == [("worse", "y2")]
    assert kinds(compare_runs(run_of(x2=0), old)) == [("missing", "x1")]


def test_a_case_in_another_shard_is_not_missing(make_run, make_case):
    old = make_run(*map(make_case, "abc"))
    shard = Shard(index=1, count=2, elsewhere=("id of b",))
    assert kinds(compare_runs(make_run(make_case("a"), shard=shard), old)) == [("missing", "c")]


@pytest.mark.parametrize(
    ("allowed", "score", "passed"),
    [("1", 3, True), ("1", 3.1, False), ("25%", 2.5, True), (" 25 %", 2.6, False)],
)
def test_growth_is_allowed_up_to_its_limit(make_run, make_case, allowed, score, passed):
    old, new = (make_run(make_case(score=each), contract="pair-ulp") for each in (2, score))
    assert compare_runs(new, old, allow_growth=allowed).passed == passed


def test_growth_excuses_neither_a_failure_nor_a_skip(make_run, make_case):
    old = make_run(*map(make_case, "ab"))
    new = make_run(make_case("a", **XFAIL), make_case("b", **SKIP))
    run = compare_runs(new, old, allow_growth=1e9)
    assert kinds(run) == [("newly-failing", "a"), ("worse", "b")]


@pytest.mark.parametrize("text", ["", "-1", "nan", "inf", "1,5", "2x", "%", "1%%"])
def test_a_growth_that_is_no_number_is_refused(text):
    with pytest.raises(InputError, match="allowed growth"):
        Growth.parse(text)


def test_the_last_bits_of_a_budget_score_are_no_regression(make_run, make_case):
    old, same, worse = (
        make_run(make_case(score=score), contract="budget") for score in (0.2, 0.2 + 2e-6, 0.2001)
    )
    assert compare_runs(same, old).passed
    assert not compare_runs(worse, old).passed


@pytest.mark.parametrize(
    "terms",
    [{"contract": "ulp:8"}, {"reference": "libm"}, {"tables": True}, {"command": "sweep"}],
)
def test_other_terms_are_refused_or_noted(make_run, make_case, terms):
    old, new = make_run(make_case(), **terms), make_run(make_case(score=1))
    with pytest.raises(InputError, match=r"the baseline: made with .*--allow-mismatch"):
        compare_runs(new, old)
    run = compare_runs(new, old, allow_mismatch=True)
    # Scores against another reference are not compared.
    assert kinds(run) == ([] if "reference" in terms else [("worse", "a")])
    assert "the baseline was made with" in run.comparison.notes[0]


def test_another_port_is_compared_and_named(make_run, make_case):
    old, new = make_run(make_case(), port="kernel.py"), make_run(make_case())
    run = compare_runs(new, old)
    assert run.passed
    assert run.comparison.notes == ("the baseline was made with the port kernel.py, not numpy.",)
    assert compare_runs(old, old).comparison.notes == ()


def test_scores_in_different_metrics_are_not_compared(make_run, make_case):
    old = make_run(*map(make_case, "ab"), contract="budget")
    new = make_run(make_case("a", 3), make_case("b", **SKIP))
    run = compare_runs(new, old, allow_mismatch=True)
    assert kinds(run) == [("worse", "b")]
    assert "only statuses" in run.comparison.notes[1]


def test_a_baseline_that_could_catch_too_little_is_refused(make_run, make_case):
    run = make_run(make_case())
    with pytest.raises(InputError, match="checked nothing"):
        compare_runs(run, make_run(make_case(**SKIP)))
    with pytest.raises(InputError, match="only shard 1/2"):
        compare_runs(run, make_run(make_case(), shard=Shard(index=1, count=2, elsewhere=("b",))))


def test_a_new_baseline_replaces_the_old_comparison(make_run, make_case):
    run = make_run(make_case(score=1))
    assert compare_runs(compare_runs(run, make_run(make_case())), run).passed


@pytest.mark.parametrize(
    ("scores", "allowed", "first_worse"),
    [
        ((1, 1, 1), 0, None),
        ((3, 2, 1), 0, None),
        ((1, 1, 2, 3), 0, 2),
        ((3, 1, 2), 0, 2),
        ((1, 2, 1), 0, 1),
        ((None, 1, 2), 0, 2),
        ((1, None, 1), 0, 1),
        ((0, 1, 2, 3), 1, 2),
    ],
)
def test_a_trend_names_the_first_worse_run(make_run, make_case, scores, allowed, first_worse):
    runs = [
        make_run(*[make_case(f"a{step}", score, id="1")] * (score is not None))
        for step, score in enumerate(scores)
    ]
    _, trend = run_trend(runs, allow_growth=allowed)
    (case,) = trend.cases
    assert tuple(each and each.score for each in case.standings) == scores
    assert (case.first_worse, case.name) == (first_worse, f"a{len(scores) - 1}")


def test_a_trend_over_other_terms_is_refused_or_noted(make_run, make_case):
    runs = [make_run(make_case(), reference="libm"), make_run(make_case())]
    with pytest.raises(InputError, match="reference libm, not rounded"):
        run_trend(runs)
    assert "reference libm" in run_trend(runs, allow_mismatch=True)[0].notes[0]


def test_what_only_a_later_revision_sees_is_no_regression(make_run, make_case):
    old = make_run(make_case(), revision=1)
    assert kinds(compare_runs(make_run(make_case(unchecked=4)), old)) == []
    assert kinds(compare_runs(make_run(make_case(score=1, unchecked=4)), old)) == [("worse", "a")]


@pytest.mark.parametrize("later", [(), (SKIP | {"out_of_scope": True},)])
def test_a_trend_is_incomplete_while_a_case_that_failed_is_not_checked_again(
    make_run, make_case, later
):
    failed = make_run(make_case("a"), make_case("b", **FAIL), make_case("c"))
    lacking = make_run(make_case("a"), *(make_case("b", **each) for each in later))
    last, _ = run_trend([failed, lacking, lacking])
    assert last.outcome == "INCOMPLETE"
    assert [case.name for case in last.cases if case.incomplete] == ["b"]
    assert "it failed in run 1" in last.cases[-1].reason
    assert run_trend([failed, lacking], allow_missing=True)[0].passed
    assert run_trend([failed, make_run(*map(make_case, "ab")), lacking])[0].passed


def test_a_run_that_ended_in_an_error_decides_a_trend_only_if_it_is_the_latest(make_run, make_case):
    good, broken = make_run(make_case()), make_run(error="no port")
    assert run_trend([good, broken])[0].outcome == "ERROR"
    last, trend = run_trend([good, broken, good])
    assert (last.outcome, trend.cases[0].first_worse) == ("PASS", None)
    assert "run 2 ended in an error" in last.notes[0]


def test_missing_cases_can_be_allowed_and_are_then_noted(make_run, make_case):
    run = compare_runs(make_run(make_case()), make_run(*map(make_case, "ab")), allow_missing=True)
    assert run.passed
    assert "lacks 1 of the cases" in run.comparison.notes[0]


@pytest.mark.parametrize(
    ("scores", "healed", "worse_again"),
    [((1, 2, 2), None, None), ((1, 2, 2, 1, 1), 3, None), ((1, 2, 1, 2, 3), None, 3)],
)
def test_a_trend_says_what_became_of_a_regression(make_run, make_case, scores, healed, worse_again):
    _, trend = run_trend(make_run(make_case(score=score)) for score in scores)
    (case,) = trend.cases
    assert (case.first_worse, case.healed, case.worse_again) == (1, healed, worse_again)


def test_a_trend_is_in_the_order_of_time_across_zones(make_run, make_case):
    later = make_run(make_case(**FAIL), started="2026-01-01T09:00:00-05:00")
    earlier = make_run(make_case(), started="2026-01-01T12:00:00+00:00")
    last, trend = run_trend([later, earlier])
    assert (last.exit_status, [origin.label for origin in trend.origins]) == (1, ["run 2", "run 1"])
    with pytest.raises(InputError, match="run 1: started is 'Monday'"):
        run_trend([make_run(make_case(), started="Monday"), earlier])


@pytest.mark.parametrize(
    ("name", "port", "cause"),
    [("a", "other.py", "the port other.py"), ("b", "numpy", "no case in common")],
)
def test_runs_of_different_things_make_no_trend(make_run, make_case, name, port, cause):
    runs = [make_run(make_case(name, **FAIL), port=port), make_run(make_case())]
    with pytest.raises(InputError, match=f"run 1 .*{cause}.*--allow-mismatch"):
        run_trend(runs)
    assert "It did not pass" in run_trend(runs, allow_mismatch=True)[0].notes[0]


def test_two_spellings_of_a_port_are_one_port(make_run, make_case):
    runs = [make_run(make_case(), port=port) for port in ("./kernel.py", "kernel.py:port")]
    assert run_trend(runs)[0].notes == ()


def test_a_case_that_the_baseline_skipped_is_not_missed(make_run, make_case):
    old = make_run(make_case("a"), make_case("large", **SKIP, id="stand-in"))
    run = compare_runs(make_run(make_case("a"), make_case("large")), old)
    assert (kinds(run), run.passed) == ([("new", "large")], True)


def test_under_rounding_neither_of_two_correct_ports_is_worse():
    terms = {"model": "phi-2", "select": "edges", "dtype": "bfloat16", "contract": "rounding"}
    one, other = (check(each, **terms) for each in (port, production.transformers))
    assert [case.score for case in one.cases] != [case.score for case in other.cases]
    for before, after in ((one, other), (other, one)):
        assert kinds(compare_runs(after, before)) == []
        _, trend = run_trend([before, after], allow_mismatch=True)
        assert {case.first_worse for case in trend.cases} == {None}


def test_under_rounding_a_known_failure_can_still_get_worse(make_run, make_case):
    old, new = (make_run(make_case(status="xfail", score=s), contract="rounding") for s in (2, 9))
    assert kinds(compare_runs(new, old)) == [("worse", "a")]
