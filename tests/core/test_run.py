"""`ropecheck run`: what passes, what fails, and what it says."""

import json
import shlex
from pathlib import Path

import msgspec
import numpy as np
import pytest

import rope_ports
import ropecheck
from ropecheck.core.installed import BUNDLED_CASES

NUDGED = """
import numpy as np
import rope_ports

def port(q, k, positions, spec):
    q, k = rope_ports.port(q, k, positions, spec)
    if spec.head_dim == 20:
        k.view(np.int32)[11, 2, 13] += {ulps}
    return q, k
"""


def then(change):
    """The numpy port, with `change` applied to its q."""

    def port(q, k, positions, spec):
        q, k = rope_ports.port(q, k, positions, spec)
        changed = change(q)
        return q if changed is None else changed, k

    return port


def test_the_main_job(cli):
    lines = cli("run", "--json", "run.json").splitlines()
    assert lines[-1].startswith("PASS ulp:4")
    assert max(map(len, lines)) <= 80
    assert "\x1b" not in "".join(lines)
    run = json.loads(Path("run.json").read_text())
    assert (run["format_version"], run["passed"], run["max_ulp"]) == (1, True, 0)
    assert run["contract"] == {"metric": "ulp", "limit": 4}
    assert all(run["environment"][key] for key in ("compiler", "flags", "libc", "cpu"))
    assert {(case["status"], case["verdict"]) for case in run["cases"]} == {("pass", "match")}
    assert f"{len(run['cases'])} passed" in lines[-1]


def test_4_ulp_off_passes(cli):
    Path("nudged.py").write_text(NUDGED.format(ulps=4))
    assert "max 4 ULP" in cli("run", "-k", "width", "--port", "nudged.py:port")


def test_5_ulp_off_fails_and_the_element_is_named(cli):
    Path("nudged.py").write_text(NUDGED.format(ulps=5))
    output = cli("run", "-k", "width", "--port", "nudged.py:port", status=1)
    case = ropecheck.read_case(BUNDLED_CASES / "width-20.safetensors")
    assert "1 of 2,560 elements above 4 ULP" in output
    assert "k, token 11 (position 4096), head 2, channel 13 (pair 3)" in output
    expected = case.stored.k[11, 2, 13]
    got = (expected.view(np.int32) + 5).view(np.float32)
    for value in (got, expected, case.k[11, 2, 3], case.k[11, 2, 13]):
        assert f"{value:.9g} (0x{value.view(np.uint32):08x})" in output
    rerun = shlex.split(output.partition("rerun:")[2].splitlines()[0])
    assert "on 1 case: 1 failed" in cli(*rerun[1:], status=1)


@pytest.mark.parametrize("contract", ["ulp:1000000", "pair-ulp:1000000", "budget:1000000"])
@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda q: q[1, 0].put(0, np.nan), "a NaN or an infinity on one side"),
        (lambda q: q[1, 0].put(0, np.inf), "a NaN or an infinity on one side"),
        (lambda q: q[1, 0].put(-1, np.nextafter(q[1, 0, -1], 9)), "bit for bit"),
        (lambda q: q.astype(np.float64), "came back as float64"),
        (lambda q: q[:1], "came back with shape"),
    ],
)
def test_no_contract_is_loose_enough_for(change, reason, contract):
    run = ropecheck.check(then(change), select="partial-32-of-80-half", contract=contract)
    (case,) = run.cases
    assert (run.exit_status, case.status, case.verdict) == (1, "fail", "fault")
    assert reason in case.reason


def test_a_port_that_raises_fails_that_case_alone():
    def port(q, k, positions, spec):
        if spec.head_dim == 20:
            raise KeyError("twenty")
        return rope_ports.port(q, k, positions, spec)

    run = ropecheck.check(port, select="width", diagnose=False)
    (failed,) = [case for case in run.cases if case.status != "pass"]
    assert (failed.name, failed.status, failed.max_ulp) == ("width-20", "error", None)
    assert "KeyError: 'twenty'" in failed.reason
    assert run.exit_status == 1
    assert run.cases[-1].status == "pass"


def test_names_stay_text(cli):
    name = "[bold]a:smile: $(b)'"
    case = ropecheck.read_case(BUNDLED_CASES / "width-20.safetensors")
    ropecheck.write_case(case, Path(f"{name}.safetensors"))
    Path("nudged.py").write_text(NUDGED.format(ulps=5))
    output = cli("run", ".", "--port", "nudged.py:port", status=1)
    assert f"FAIL  {name}" in output
    assert f"{name}.safetensors" in shlex.split(output.partition("rerun:")[2].splitlines()[0])


def test_a_case_keeps_its_id_when_it_is_renamed_and_not_when_it_changes():
    case = ropecheck.read_case(BUNDLED_CASES / "width-20.safetensors")
    inputs = (case.q, case.k, case.positions)
    assert ropecheck.Case("other", case.spec.replace(theta=10000), *inputs).id == case.id
    assert ropecheck.Case(case.name, case.spec.replace(theta=10001), *inputs).id != case.id
    assert case.take(slice(3)).id != case.id


@pytest.mark.parametrize("port", ["numpy", "rope_ports.variants:exp_log"])
def test_results_do_not_depend_on_jobs(port):
    one, three = (ropecheck.check(port, select="yarn", jobs=jobs) for jobs in (1, 3))
    assert msgspec.json.encode([one.cases, one.advice]) == msgspec.json.encode(
        [three.cases, three.advice]
    )


@pytest.mark.parametrize("model", ["deepseek-v3", "phi-3-mini-128k", "gemma-3-27b", "qwen3-vl-30b"])
def test_a_model_is_all_it_takes(model):
    run = ropecheck.check(model=model, in_process=True)
    assert run.passed
    assert run.counts == {"pass": len(run.cases)}
    for spec in ropecheck.load_model(model).specs:
        names = [case.name for case in run.cases if case.name.startswith(spec.layer_type or "")]
        for ending in ("one-token", "first-257", "last-65537"):
            assert any(name.endswith(ending) for name in names)


def test_the_generated_cases_of_a_model_are_the_ones_that_it_runs(cli):
    cli("generate", "--model", "gpt-oss-20b", "--dtype", "bfloat16", "--out", "cases")
    from_files = ropecheck.check("numpy", "cases")
    direct = ropecheck.check(model="gpt-oss-20b", dtype="bfloat16")
    assert from_files.passed
    assert {case.id for case in from_files.cases} == {case.id for case in direct.cases}
