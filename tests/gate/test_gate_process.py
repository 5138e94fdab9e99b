"""Status 1 means that the contract is broken, whatever happens to the process."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from ropecheck.results.files import write_run

# Python ignores SIGXFSZ, so a write past this limit fails as it does on a full disk.
FULL_DISK = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (64, 64))"


@pytest.fixture
def report(project, make_run, make_case):
    """`ropecheck report` of a run that passes, after `prelude` has spoiled the process."""
    write_run(make_run(make_case()), "run.json")

    def report(prelude="", *flags, stdout=subprocess.PIPE):
        program = f"{prelude}\nfrom ropecheck.cli import main\nmain()"
        command = [sys.executable, "-B", "-c", program, "report", "run.json", *flags]
        return subprocess.run(command, stdout=stdout, stderr=subprocess.PIPE, text=True)

    return report


def test_a_reader_that_leaves_early_changes_no_status(report):
    reading, writing = os.pipe()
    os.close(reading)
    done = report("", "--markdown", "/dev/stdout", "--junit", "run.xml", stdout=writing)
    os.close(writing)
    assert (done.returncode, done.stderr) == (0, "")
    assert Path("run.xml").exists()


def test_closed_streams_change_no_status(report):
    closing = "import os, sys; os.closerange(0, 3); sys.stdin = sys.stdout = sys.stderr = None"
    assert report(closing, "--junit", "run.xml").returncode == 0
    assert Path("run.xml").read_text().endswith("</testsuites>\n")


def test_a_report_that_cannot_be_written_is_an_error_and_leaves_no_earlier_one(report):
    assert report("", "--junit", "run.xml").returncode == 0
    done = report(FULL_DISK, "--junit", "run.xml")
    assert (done.returncode, done.stderr) == (2, "ropecheck: --junit run.xml: File too large\n")
    assert [line.split()[0] for line in done.stdout.splitlines()[-2:]] == ["PASS", "ERROR"]
    assert Path("run.xml").read_text() == ""
    assert not list(Path().glob(".ropecheck*"))


def test_standard_output_that_cannot_be_written_is_an_error(report):
    with Path("log").open("w") as log:
        done = report(FULL_DISK, stdout=log)
    assert (done.returncode, done.stderr) == (2, "ropecheck: standard output: File too large\n")


@pytest.mark.parametrize(
    ("accident", "last_line", "has_traceback"),
    [
        ("bytearray(1 << 60)", "ropecheck: out of memory", False),
        ("1 / 0", "ropecheck: this is a bug in ropecheck, and says nothing about the port", True),
    ],
)
def test_an_accident_is_no_verdict(report, accident, last_line, has_traceback):
    done = report(f"import ropecheck.results.files as f; f.read_report = lambda path: {accident}")
    assert (done.returncode, done.stderr.splitlines()[-1]) == (2, last_line)
    assert ("Traceback" in done.stderr) == has_traceback
