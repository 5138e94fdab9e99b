"""The terminal leads with the answer, and findings say how much they matter."""

import subprocess
import sys

import pytest

from ropecheck.render.html import render_html
from ropecheck.results import Distance, Finding
from ropecheck.results.case import Effect

CLOSE = Distance(pair_ulp=1, budget=0.5, rounding=0.25)


def finding(id, percent, from_distance=12):
    effect = Effect(
        largest_percent=percent, from_distance=from_distance, end_distance=8191, end_percent=percent
    )
    return Finding(id=id, message=f"has the fault {id}", fix=f"Mend {id}.", effect=effect)


def table_rows(text):
    return [line.split() for line in text.split("\n\n")[1].splitlines()[1:]]


def test_the_outcome_is_the_last_line_however_narrow_the_terminal(make_run, make_case, terminal):
    last = terminal(make_run(make_case()), width=30).splitlines()[-1]
    assert last == "PASS ulp:4 on 1 case: 1 passed; max 0 ULP; port numpy"


def test_a_failure_by_rounding_alone_starts_and_ends_with_no_fault(make_run, make_case, terminal):
    rounds = make_case("a", 1_677_721_600, "fail", verdict="rounding")
    lines = terminal(make_run(rounds)).splitlines()
    assert lines[1].startswith("The port has no fault")
    assert lines[-1].startswith("FAIL ulp:4 on 1 case: 1 failed; no fault")
    assert "max 1,677,721,600 ULP" in lines[-1]
    for other in (make_case("b", 9, "fail"), make_case("b", status="error", failure="crashed")):
        assert "no fault" not in terminal(make_run(rounds, other)).lower()


@pytest.mark.parametrize("contract", ["rounding", "budget", "ulp:4", "pair-ulp:4"])
def test_ulp_is_shown_only_under_a_contract_that_counts_it(
    make_run, make_case, changes_as_text, contract
):
    case = make_case(score=0.25, max_ulp=1_991_960_850, port_distance=CLOSE)
    text = changes_as_text(make_run(case, contract=contract))
    assert "0.25" in text
    assert ("ULP" in text) == ("ulp" in contract)
    assert "ulp" in contract or "1,991,960,850" not in text


def test_many_passing_rows_need_verbose_but_failures_never_do(make_run, make_case, terminal):
    passes = [make_case(f"good-{n}") for n in range(50)]
    fails = [make_case(f"bad-{n}", 9, "fail", findings=(finding("theta", 5),)) for n in range(50)]
    run = make_run(*passes, *fails)
    assert [row[-1] for row in table_rows(terminal(run))] == ["theta"] * 50
    assert "50 cases passed; --verbose lists them." in terminal(run)
    assert len(table_rows(terminal(run, verbose=True))) == 100
    assert len(table_rows(terminal(make_run(*passes[:9])))) == 9


def test_one_case_of_each_kind_of_fault_is_shown_in_full(make_run, make_case, terminal):
    kinds = {"named": (finding("theta", 5),), "unnamed": ()}
    cases = [
        make_case(f"{kind}-{n}", 9 + n, "fail", findings=findings, rerun=f"again {kind}-{n}")
        for kind, findings in kinds.items()
        for n in range(4)
    ]
    lines = terminal(make_run(*cases)).splitlines()
    assert [line.split()[-1] for line in lines if "rerun:" in line] == ["named-3", "unnamed-3"]


@pytest.fixture
def two_faults(make_run, make_case):
    """The slight fault has the larger error in ULP, and comes first in the run."""
    slight = make_case("slight", 9000, "fail", findings=(finding("magnitude", 0.25, None),))
    severe = make_case("severe", 9, "fail", findings=(finding("theta", 64),))
    return make_run(make_case("good"), slight, severe)


def test_the_table_starts_with_the_largest_effect(two_faults, terminal):
    rows = table_rows(terminal(two_faults))
    assert [row[1] for row in rows] == ["severe", "slight", "good"]
    assert [row[-1] for row in rows[:2]] == ["theta", "magnitude"]


def test_findings_come_by_effect_with_a_fix_and_a_pointer(two_faults, run_as_text):
    text = run_as_text(two_faults)
    assert text.index("The port has the fault theta.") < text.index("The port has the fault magn")
    for part in ("by 64%", "from distance 12", "Mend theta.", "ropecheck explain theta"):
        assert part in text


@pytest.mark.parametrize(
    ("verdict", "budget", "rounding", "shown"),
    [("fault", 0.17, 3.5, "3.5"), ("rounding", 2237, 0.4, "0.4"), ("fault", 0.9, 1.0001, "1.01")],
)
def test_the_budget_column_agrees_with_the_verdict(
    make_run, make_case, terminal, verdict, budget, rounding, shown
):
    distance = Distance(pair_ulp=1, budget=budget, rounding=rounding)
    run = make_run(make_case("a", 9, "fail", verdict=verdict, port_distance=distance))
    assert table_rows(terminal(run)) == [["FAIL", "a", verdict, "9", shown, "–"]]
    assert f">{shown}</td>" in render_html(run)


def test_a_run_in_the_terminal_imports_no_other_format():
    command = [sys.executable, "-X", "importtime", "-m", "ropecheck", "run", "-k", "width-2"]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "ropecheck.render.terminal" in imports
    for module in ("jinja2", "plotly", "xml.etree", "render.markdown", "render.grid"):
        assert module not in imports
