"""Ports in a shared library: misbehaving.c for the checks, and the example for the whole spec."""

import json
from pathlib import Path

import pytest

import ropecheck
from ropecheck.core.installed import C_SOURCES

IN_PLACE, BATCH, STRIDED = "ROPECHECK_IN_PLACE", "ROPECHECK_BATCH", "ROPECHECK_STRIDED"


@pytest.fixture
def library(build_library):
    def library(fault="NONE", flags="0"):
        source = Path(__file__).with_name("misbehaving.c")
        return build_library(source, "-ffp-contract=off", f"-DFAULT={fault}", f"-DFLAGS={flags}")

    return library


@pytest.fixture(scope="module")
def plain_library(build_library):
    return build_library(Path(__file__).with_name("misbehaving.c"), "-DFAULT=NONE", "-DFLAGS=0")


@pytest.mark.parametrize(
    "flags", ["0", IN_PLACE, f"{BATCH}|{STRIDED}", f"{IN_PLACE}|{BATCH}|{STRIDED}"]
)
def test_a_correct_library_passes_in_every_layout_that_it_asks_for(check, library, flags):
    run = check(library(flags=flags))
    assert run.counts == {"pass": 3}
    assert any("no frequency was tested" in note for note in run.notes)


@pytest.mark.parametrize(
    ("fault", "harmless_with", "harmful_with", "reason"),
    [
        ("ROW_0_ONLY", "0", BATCH, "never written"),
        ("ROW_0_TABLES", "0", BATCH, "in the batch row 1 call"),
        ("DENSE", IN_PLACE, f"{IN_PLACE}|{STRIDED}", "in the strided call"),
        ("NO_COPY", IN_PLACE, "0", "never written"),
    ],
)
def test_each_flag_changes_what_is_asked_of_the_port(
    check, library, fault, harmless_with, harmful_with, reason
):
    assert check(library(fault, harmless_with), in_process=True).passed
    for case in check(library(fault, harmful_with), in_process=True).cases:
        assert (case.status, case.verdict) == ("fail", "fault")
        assert reason in case.reason


@pytest.mark.parametrize(
    ("fault", "flags", "reason"),
    [
        ("OVERRUN", "0", "wrote past the end of out_k"),
        ("OVERRUN", IN_PLACE, "wrote past the end of k"),
        ("SCRATCH", "0", "changed its input q"),
    ],
)
def test_right_results_do_not_excuse_a_stray_write(check, library, fault, flags, reason):
    for case in check(library(fault, flags), in_process=True).cases:
        assert case.status == "fail"
        assert reason in case.reason


@pytest.mark.parametrize(
    ("fault", "status", "reason"),
    [
        ("CRASH", "error", "): about to crash"),
        ("HANG", "error", "gave no answer in 1 s (--timeout)"),
        ("EXIT", "error", "exited with status 0"),
        ("FAIL", "error", "returned 2: " + "x" * 256),
        ("DECLINE", "skip", "unsupported: theta is fixed"),
    ],
)
@pytest.mark.integration
def test_the_run_goes_on_after_a_call_that_gives_no_result(check, library, fault, status, reason):
    run = check(library(fault), timeout=1 if fault == "HANG" else 60)
    assert [case.status for case in run.cases] == ["pass", status, "pass"]
    assert run.cases[1].reason.endswith(reason)


def test_a_library_gets_the_config_as_json(check, library):
    (case,) = check(library("CONFIG"), select="second").cases
    assert json.loads(case.reason.partition(": ")[2])["rope_theta"] == 20000


@pytest.mark.parametrize(
    ("keys", "flag"),
    [
        ("op = 'backward'", "OP"),
        ("norm = 'before'", "NORM"),
        ("exponents = [0, 0.5]", "EXPONENTS"),
        ("query_scale = { beta = 0.1, length = 1 }", "QUERY_SCALE"),
        ("axes = [0, 0]\ngrid = [[0.5, 1.5]]", "FRACTIONAL_POSITIONS"),
    ],
)
def test_a_library_is_not_handed_a_rotation_that_it_cannot_see(check, plain_library, keys, flag):
    cases = f"[[case]]\nname = 'a'\nhead_dim = 4\npositions = [0, 1]\n{keys}"
    (case,) = check(plain_library, cases, in_process=True).cases
    assert case.status == "skip"
    assert f"ROPECHECK_READS_{flag}" in case.reason


@pytest.mark.integration
def test_a_library_that_reads_them_gets_fractional_positions_and_the_operation(
    check, build_library
):
    first, *others = C_SOURCES.glob("*.c")
    library = build_library(first, "-ffp-contract=off", *others)
    cases = "[[case]]\nname = 'a'\nhead_dim = 4\npositions = [0, 1]\nop = 'backward'\n"
    run = check(library, cases + "axes = [0, 0]\ngrid = [[0.5, 1.5]]", contract="ulp:0")
    assert run.counts == {"pass": 1}


def test_a_library_can_run_in_this_process(check, library):
    assert check(library(), in_process=True).passed


@pytest.mark.parametrize(("fault", "status"), [("EXIT", 1), ("NONE", 0)])
@pytest.mark.integration
def test_an_exit_in_this_process_is_no_pass(cli, suite, library, fault, status):
    result = cli("run", suite, "--port", library(fault), "--in-process")
    assert result.returncode == status
    assert ("the port called exit()" in result.stderr) == bool(status)


@pytest.mark.integration
def test_a_library_that_cannot_be_used_is_bad_input(check, build_library, tmp_path):
    def built(text):
        (tmp_path / "port.c").write_text(text)
        return build_library(tmp_path / "port.c")

    (tmp_path / "text.so").write_text("not a library")
    untabled = built("int ropecheck_port(void *call) { return 0; }")
    for port, settings, cause in [
        ("absent.so", {}, "no such file"),
        ("text.so", {}, "cannot load library"),
        (built("int rope(void) { return 0; }"), {}, "exports no ropecheck_port"),
        (built("int gone(void); int ropecheck_port(void *c) { return gone(); }"), {}, "gone"),
        (untabled, {"tables": True}, "ROPECHECK_TABLES"),
        (untabled, {"framework": "torch"}, "for Python ports"),
    ]:
        with pytest.raises(ropecheck.InputError, match=f"^port {port}: .*({cause})"):
            check(port, **settings)
    assert all("never written" in case.reason for case in check(untabled).cases)


# The example


@pytest.fixture(scope="module")
def example(build_library, root):
    strict = ("-std=c11", "-Wall", "-Wextra", "-Werror")
    return lambda *flags: build_library(root / "examples/c/rope.c", *strict, *flags)


def test_the_c_example_equals_the_libm_reference_on_every_float32_case(example):
    run = ropecheck.check(example("-O2", "-ffp-contract=off"), reference="libm", diagnose=False)
    assert (set(run.counts), run.max_ulp) == ({"pass", "skip"}, 0)
    assert all(case.status == "pass" or "float16" in case.name for case in run.cases)


@pytest.mark.integration  # it needs a CPU with FMA
def test_the_c_example_built_with_fma_is_matched_to_its_profile_and_then_passes(example):
    port = example("-O2", "-march=native", "-ffp-contract=fast")
    first = ropecheck.check(port, diagnose=False)
    assert first.exit_status == 1
    assert {case.verdict for case in first.cases if case.failed} == {"rounding"}
    assert str(first.advice.contract) == "ulp:4"
    assert "fma" in first.advice.reference
    assert ropecheck.check(port, reference=first.advice.reference, complete=False).passed
