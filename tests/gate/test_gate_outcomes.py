"""The one exit rule: every command, the Python API and pytest end in the same outcome."""

import os
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from click.testing import CliRunner

import ropecheck
from ropecheck.cli import commands
from ropecheck.render.junit import render_junit
from ropecheck.results import EXIT_STATUS, Report, Shard

PASS, SKIP = {}, {"status": "skip"}
LEFT_OUT = SKIP | {"out_of_scope": True}
FAIL = {"status": "fail", "score": 9}
RAISES = {"status": "error", "failure": "raised"}
EXCUSED = RAISES | {"status": "xfail", "histogram": (), "score": None, "max_ulp": None}
PARTLY = {"unchecked": 3}
LENIENT = {"complete": False}


@pytest.mark.parametrize(
    ("cases", "fields", "outcome"),
    [
        ((PASS, PASS), {}, "PASS"),
        ((PASS, LEFT_OUT), {}, "PASS"),
        ((PASS, PARTLY), {}, "PASS"),
        ((PASS, EXCUSED), {}, "PASS"),
        ((PASS, SKIP), LENIENT, "PASS"),
        ((PASS, SKIP), {}, "INCOMPLETE"),
        ((PASS, SKIP), {"command": "sweep"}, "INCOMPLETE"),
        ((SKIP, SKIP), LENIENT, "INCOMPLETE"),
        ((LEFT_OUT, LEFT_OUT), {}, "INCOMPLETE"),
        ((EXCUSED, EXCUSED), LENIENT, "INCOMPLETE"),
        ((EXCUSED, LEFT_OUT), {}, "INCOMPLETE"),
        ((FAIL, SKIP), {}, "FAIL"),
        ((RAISES, RAISES), {}, "FAIL"),
        ((FAIL, RAISES | {"verdict": None}), {}, "ERROR"),
    ],
)
def test_a_run_its_file_and_its_shards_have_one_outcome(
    make_run, make_case, tmp_path, cases, fields, outcome
):
    one, two = (make_case(name, **each) for name, each in zip("ab", cases, strict=True))
    run = make_run(one, two, **fields)
    due = (outcome, EXIT_STATUS[outcome], outcome == "PASS")
    for each in (run, Report.of(run)):
        assert (each.outcome, each.exit_status, each.passed) == due
    for index, (mine, other) in enumerate([(one, two), (two, one)], 1):
        shard = Shard(index=index, count=2, elsewhere=(other.id,))
        ropecheck.write_run(make_run(mine, shard=shard, **fields), tmp_path / f"{index}.json")
    ropecheck.write_run(ropecheck.merge_runs(tmp_path.iterdir()), tmp_path / "whole.json")
    assert ropecheck.read_run(tmp_path / "whole.json") == make_run(one, two, seconds=3, **fields)
    junit = ElementTree.fromstring(render_junit(Report.of(run)))
    assert (junit.get("failures") == junit.get("errors") == "0") == (outcome == "PASS")


KERNELS = """
import numpy as np

import ropecheck
from rope_ports import port as right


def wrong_theta(q, k, positions, spec):
    return right(q, k, positions, spec.replace(theta=10_000))


def gain(q, k, positions, spec):
    wide = right(q.astype(np.float32), k.astype(np.float32), positions, spec)
    return tuple((x * np.float32(1.012)).astype(q.dtype) for x in wide)


def short(q, k, positions, spec):
    if positions.max() >= 300:
        raise ropecheck.Unsupported("its table ends at 300")
    return right(q, k, positions, spec)
"""
# The options of each row, as the Python API takes them.
SETUPS = {
    "right": ("right", {}, "PASS"),
    "wrong": ("wrong_theta", {}, "FAIL"),
    "fault within the contract": ("gain", {"dtype": "bfloat16"}, "FAIL"),
    "declines": ("short", {}, "INCOMPLETE"),
    "declines, and that is accepted": ("short", {"complete": False}, "PASS"),
    "declines, and says so": ("short", {"max_position": 300}, "PASS"),
    "known failure": (
        "wrong_theta",
        {"known_failures": [ropecheck.KnownFailure("*", "reported")]},
        "PASS",
    ),
    "no such port": ("absent", {}, "ERROR"),
}


def as_toml(options):
    for name, value in options.items():
        if name == "known_failures":
            yield "known-failures.'*' = 'reported'"
        else:
            yield f"{name} = {str(value).lower() if isinstance(value, bool) else repr(value)}"


def from_command(line):
    done = CliRunner().invoke(commands, line, catch_exceptions=False)
    return done.stdout.splitlines()[-1].split()[0], done.exit_code


def from_function(function, *arguments, **options):
    try:
        result = function(*arguments, **options)
    except ropecheck.InputError:
        return "ERROR", 2
    except AssertionError as failure:
        outcome = str(failure).split()[0]
        return outcome, EXIT_STATUS[outcome]
    return result.outcome, result.exit_status


def from_pytest():
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-p", "ropecheck.testing.pytest_plugin", "--ropecheck"],
        env=os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
        capture_output=True,
        text=True,
        check=False,
    )
    section = done.stdout.partition("= ropecheck =")[2].partition("\n=")[0]
    return section.splitlines()[-1].split()[0], done.returncode


@pytest.mark.integration
@pytest.mark.parametrize("setup", SETUPS)
def test_every_command_the_api_and_pytest_agree(project, small_model, setup):
    function, own, outcome = SETUPS[setup]
    Path("kernels.py").write_text(KERNELS)
    port = f"kernels.py:{function}"
    options = {"contract": "ulp:4", "max_tokens": 257, "in_process": True, **own}
    lines = as_toml({"port": port, "model": small_model, **options})
    Path("ropecheck.toml").write_text("\n".join(lines))
    found = {
        "run": from_command("run --json run.json"),
        "report": from_command("report run.json"),
        "diagnose": from_command("diagnose"),
        "sweep": from_command("sweep"),
        "matrix": from_command("matrix --json matrix.json"),
        "matrix --merge": from_command("matrix --merge matrix.json"),
        "check": from_function(ropecheck.check, port, model=small_model, **options),
        "diagnose_port": from_function(ropecheck.diagnose_port, port, model=small_model, **options),
        "sweep_model": from_function(ropecheck.sweep_model, small_model, port, **options),
        "check_matrix": from_function(ropecheck.check_matrix, small_model, port, **options),
        "assertion": from_function(ropecheck.assert_port_holds, port, model=small_model, **options),
        "pytest": from_pytest(),
    }
    assert found == dict.fromkeys(found, (outcome, EXIT_STATUS[outcome]))
