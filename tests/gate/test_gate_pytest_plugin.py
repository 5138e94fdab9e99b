import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

RECORDING_PORT = """
import os
from rope_ports import port as exact

def port(q, k, positions, spec):
    with open(f"calls-{os.getpid()}.txt", "a") as log:
        print(spec.head_dim, file=log)
    return exact(q, k, positions, spec)
"""

TINY_CASES = "[defaults]\nhead_dim = 2\npositions = [1]\n"
# Counts the lines that the gate and the plugin run, which no busy machine changes.
COUNTING_STEPS = """
import pathlib, sys

steps = 0

OURS = ("ropecheck.results.gate", "ropecheck.testing")
def count(frame, event, argument):
    global steps
    if frame.f_globals.get("__name__", "").startswith(OURS):
        steps += 1
        return count

def pytest_collection_finish():
    sys.settrace(count)

def pytest_sessionfinish():
    pathlib.Path("steps.txt").write_text(str(steps))
"""


@pytest.fixture
def session(project):
    def run(flags, status):
        done = subprocess.run(
            [
                sys.executable,
                "-m",
                "pytest",
                "-p",
                "ropecheck.testing.pytest_plugin",
                *flags.split(),
            ],
            env=os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
            capture_output=True,
            text=True,
            check=False,
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout + done.stderr

    Path("ropecheck.toml").write_text("port = 'numpy'\ncases = 'cases'\n")
    return run


def test_it_is_inert_and_imports_nothing_unless_asked(session):
    Path("test_own.py").write_text(
        "import sys\ndef test_own():\n    assert not {'numpy', 'msgspec'} & set(sys.modules)\n"
    )
    assert " 1 passed in" in session("", 0)


@pytest.mark.integration
def test_each_case_is_a_test_that_can_be_selected(session):
    text = session("-v --ropecheck-port ports.py:narrowest_broken", 1)
    assert "1 failed, 2 passed" in text
    assert "ropecheck::width-20 PASSED" in text
    assert "worst:      q, token" in text
    assert "rerun:      ropecheck run cases/width-2.safetensors" in text
    text = session("--ropecheck -m ropecheck -k half", 0)
    assert "1 passed, 2 deselected" in text
    assert "the 1 of 3 cases that pytest ran" in text


@pytest.mark.integration
def test_a_known_failure_is_xfail_and_is_reported_once_it_is_mended(session):
    Path("ropecheck.toml").write_text(
        "port = 'numpy'\ncases = 'cases'\nknown-failures.width-2 = 'why'"
    )
    assert "2 passed, 1 xfailed" in session("--ropecheck-port ports.py:narrowest_broken", 0)
    assert "but now passes" in session("--ropecheck", 0)


@pytest.mark.parametrize("xdist", ["", "-p xdist.plugin -n 2"])
@pytest.mark.integration
def test_a_session_that_checked_nothing_is_incomplete(session, xdist):
    Path("test_own.py").write_text("def test_own():\n    pass\n")
    text = session(f"--ropecheck-port ports.py:declines {xdist}", 2)
    assert "3 failed, 1 passed" in text
    assert "INCOMPLETE " in text
    text = session(f"--ropecheck-port ports.py:declines --ropecheck-no-complete {xdist}", 2)
    assert "1 passed, 3 skipped" in text


@pytest.mark.integration
def test_an_ordered_group_runs_whole_and_in_order_under_xdist(session, project):
    for step, name in enumerate(("width-20", "width-2", "width-6-half"), 1):
        shutil.move(f"cases/{name}.safetensors", f"cases/x@{step}.safetensors")
    Path("recording.py").write_text(RECORDING_PORT)
    assert "3 passed" in session("--ropecheck-port recording.py -p xdist.plugin -n 2", 0)
    logs = [path.read_text().split() for path in project.glob("calls-*.txt")]
    assert logs == [["20", "20", "2", "2", "6", "6"]] * 2  # each call is made twice


def test_a_baseline_fails_worse_and_missing_cases(session, cli):
    cli("run --json base.json", 0)
    Path("cases/width-2.safetensors").unlink()
    flags = "--ropecheck-port ports.py:off_by_1 --ropecheck-baseline base.json"
    text = session(flags, 1)
    assert "width-20 is worse against the baseline" in text
    assert "--baseline base.json --allow-missing" in text
    text = session(f"{flags} --ropecheck-allow-growth 1", 1)
    assert "1 failed, 2 passed" in text
    assert "missing here: width-2" in text
    assert "base.json was made with the port numpy" in text


@pytest.mark.integration
def test_a_fault_that_needs_earlier_calls_gets_a_command_that_makes_them(session, cli):
    flags = "--ropecheck-port rope_ports.faulty:cache_omits_width --ropecheck-cases cases"
    command = session(flags, 1).partition("This makes them all: ropecheck")[2].splitlines()[0]
    assert "key of the cache" in cli(command, 1)


@pytest.mark.integration
def test_bad_input_is_one_line_and_no_pass(session):
    assert "ropecheck: contract 'x'" in session("--ropecheck-contract x", 2)
    text = session("--ropecheck-port absent.py", 2)
    assert "ropecheck: port absent.py: no such file" in text
    assert "Traceback" not in text


@pytest.mark.integration
def test_the_port_must_be_named(session):
    assert "no port is named" in session("--ropecheck --ropecheck-no-config", 2)
    Path("ropecheck.toml").write_text("cases = 'cases'")
    assert "names no port" in session("--ropecheck", 2)
    assert "more than once" in session("--ropecheck-port a.py --ropecheck-port b.py", 4)


@pytest.mark.integration
def test_settings_are_found_beside_the_tests_that_were_named(session):
    Path("ropecheck.toml").unlink()
    Path("pkg").mkdir()
    Path("pkg/ropecheck.toml").write_text(
        "port = '../ports.py:narrowest_broken'\ncases = '../cases'"
    )
    assert "1 failed, 2 passed" in session("pkg --ropecheck", 1)


@pytest.mark.integration
def test_a_skip_that_was_asked_for_passes_and_another_test_s_failure_stays(session):
    assert "2 passed, 1 skipped" in session("--ropecheck-skip half", 0)
    Path("test_own.py").write_text("def test_own():\n    assert False\n")
    session("--ropecheck-port ports.py:declines", 1)


@pytest.mark.integration
def test_the_steps_of_a_gated_session_grow_no_faster_than_its_cases(session, cli):
    Path("conftest.py").write_text(COUNTING_STEPS)
    steps = []
    for count in (6, 60):
        cases = (f"[[case]]\nname = 'c-{n:02}'\ntheta = {100 + n}\n" for n in range(count))
        Path("suite.toml").write_text(TINY_CASES + "".join(cases))
        cli("run suite.toml --in-process --json base.json", 0)
        session("--ropecheck-cases suite.toml --ropecheck-baseline base.json", 0)
        steps.append(int(Path("steps.txt").read_text()))
    assert steps[0] < steps[1] <= 10 * steps[0]
