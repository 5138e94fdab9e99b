"""Reports: none is left stale, none replaces what is not ours, and none leaks."""

import json
import re
import stat
import subprocess
import sys
from pathlib import Path

import pytest

import ropecheck
from ropecheck.core.redaction import redacted

FILES = {"json": "run.json", "junit": "run.xml", "markdown": "run.md", "html": "run.html"}
ALL_REPORTS = " ".join(f"--{form} {name}" for form, name in FILES.items())
TEXT_REPORTS = ALL_REPORTS.partition(" --html")[0]
RUN = "run cases --in-process"
# How release 0.1.0 began each kind of report.
EARLIER = {
    "markdown": [
        "## ✅ PASS: ulp:4 on 9 cases: 9 passed; max 0 ULP\n",
        "### ropecheck matrix: FAIL\n",
    ],
    "junit": ['<?xml version="1.0" encoding="UTF-8"?>\n<testsuites name="ropecheck" time="1">'],
    "html": ['<!doctype html>\n<html lang="en">\n<head>\n<title>PASS · ropecheck</title>'],
}


def texts(names=None):
    return [Path(name).read_text("utf-8") for name in names or FILES.values()]


def test_a_port_that_cannot_be_loaded_leaves_the_error_in_every_report(cli):
    cli(f"{RUN} {ALL_REPORTS}", 0)
    Path("kernel.py").write_text("def port(:\n")
    cli(f"{RUN} --port kernel.py {ALL_REPORTS}", 2)
    assert [name for name in FILES.values() if "SyntaxError" not in texts([name])[0]] == []
    assert "SyntaxError" in cli("report run.json", 2)
    assert "cannot be a baseline" in cli(f"{RUN} --baseline run.json", 2)


@pytest.mark.parametrize(
    ("line", "settings", "cause"),
    [
        (RUN, "port = ", "ropecheck.toml"),
        (RUN, "jobs = 2", "names no port"),
        (f"{RUN} --baseline absent.json", None, "absent.json"),
        (f"{RUN} --contract tight", None, "the metrics are"),
        (f"{RUN} --port kernel", None, "expected module:function"),
        ("sweep", None, "needs --model"),
        ("audit --model phi-2 --engine absent.py:keys", None, "absent.py"),
        ("judge --model phi-2 --before a.npy --after b.npy --positions 0:4", None, "a.npy"),
        ("matrix --model nothing*", None, "matches no preset"),
        ("report absent.json", None, "absent.json"),
    ],
)
def test_any_error_after_the_arguments_is_written(cli, line, settings, cause):
    if settings is not None:
        Path("ropecheck.toml").write_text(settings)
    cli(f"{line} {TEXT_REPORTS}", 2)
    assert all(cause in text for text in texts(["run.json", "run.xml"]))
    assert json.loads(Path("run.json").read_text())["outcome"] == "ERROR"
    assert cause in cli("report run.json --no-config", 2)


def test_a_diagnosis_is_not_left_stale(cli):
    cli("diagnose cases --in-process --json found.json", 0)
    cli("diagnose cases --port absent.py --json found.json", 2)
    stored = json.loads(Path("found.json").read_text())
    assert (stored["outcome"], "absent.py" in stored["error"]) == ("ERROR", True)


@pytest.mark.parametrize("line", [RUN, "matrix --model phi-2 -k first-8 --in-process"])
def test_a_shard_that_ended_in_an_error_does_not_merge_into_a_pass(cli, line):
    for index in (1, 2):
        cli(f"{line} --shard {index}/2 --json {index}.json", 2 * ("matrix" in line and index == 2))
    cli("report 1.json 2.json", 0)
    cli(f"{line} --shard 1/2 --port absent.py --json 1.json", 2)
    assert "PASS" not in cli("report 1.json 2.json", 2)


def test_an_interrupted_run_says_so_in_its_reports(cli):
    cli(f"{RUN} --json run.json", 0)
    Path("stop.py").write_text("def port(*_):\n    raise KeyboardInterrupt\n")
    cli(f"{RUN} --port stop.py --json run.json", 130)
    assert ropecheck.read_run("run.json").error == "interrupted"


def test_a_killed_run_leaves_no_earlier_report(cli):
    cli(f"{RUN} --junit run.xml", 0)
    Path("kill.py").write_text("import os\nos.killpg(0, 9)\n")
    command = [sys.executable, "-m", "ropecheck", *f"{RUN} --port kill.py --junit run.xml".split()]
    assert subprocess.run(command, start_new_session=True, check=False).returncode == -9
    assert Path("run.xml").read_text() == ""


def test_an_error_does_not_replace_the_baseline_that_was_to_be_recorded(cli):
    Path("ropecheck.toml").write_text("port = 'numpy'\nbaseline = 'base.json'")
    cli(f"{RUN} --no-baseline --json base.json", 0)
    kept = Path("base.json").read_bytes()
    cli(f"{RUN} --port absent.py --no-baseline --json base.json", 2)
    declining = f"{RUN} --port ports.py:declines --no-baseline --json base.json"
    assert "the baseline was kept" in cli(declining, 2)
    Path("ropecheck.toml").write_text("baseline = 'base.json'\nport = ")
    cli(f"{RUN} --json base.json", 2)
    assert Path("base.json").read_bytes() == kept


@pytest.mark.parametrize("form", FILES)
@pytest.mark.parametrize("content", ["# My project\n", '{"format_version": 1}', "<!doctype html>"])
def test_a_file_that_ropecheck_did_not_write_is_kept(cli, form, content):
    Path("README.md").write_text(content)
    assert "a file that ropecheck did not write" in cli(f"{RUN} --{form} README.md", 2)
    assert Path("README.md").read_text() == content


def test_a_report_replaces_only_its_own_format(cli):
    cli(f"{RUN} {ALL_REPORTS}", 0)
    before = texts()
    for form in FILES:
        for other in FILES.keys() - {form}:
            assert "would overwrite ropecheck's" in cli(f"{RUN} --{form} {FILES[other]}", 2)
    for line in ("matrix --model phi-2", "diagnose cases"):
        assert "overwrite ropecheck's run file" in cli(f"{line} --json run.json", 2)
    Path("later.json").write_text(before[0])
    cli("report --html run.json later.json", 2)  # what a shell makes of `--html *.json`
    assert texts() == before


@pytest.mark.parametrize(
    ("form", "start"), [(form, start) for form, each in EARLIER.items() for start in ["", *each]]
)
def test_an_empty_file_or_an_earlier_release_s_report_is_replaced(cli, form, start):
    Path("report").write_text(start, "utf-8")
    cli(f"{RUN} --{form} report", 0)
    assert "3 passed" in Path("report").read_text("utf-8")


def test_a_pattern_after_json_does_not_replace_the_first_run(cli):
    for day in (1, 2):
        cli(f"{RUN} --json run-{day}.json", 0)
    assert "numbered like those being read" in cli("report --json run-1.json run-2.json", 2)


def test_a_hard_link_to_an_earlier_report_keeps_its_content(cli):
    cli(f"{RUN} --json run.json", 0)
    Path("archived.json").hardlink_to("run.json")
    cli(f"{RUN} --port absent.py --json run.json", 2)
    assert ropecheck.read_run("archived.json").passed


def test_a_report_keeps_its_permissions(cli):
    cli(f"{RUN} --json run.json", 0)
    Path("run.json").chmod(0o640)
    cli(f"{RUN} --json run.json", 0)
    assert stat.S_IMODE(Path("run.json").stat().st_mode) == 0o640


@pytest.mark.parametrize(
    "line",
    [
        "run --json base.json",
        "sweep --model phi-2 --no-baseline --json base.json",
        "report other.json --json base.json",
    ],
)
def test_the_settings_file_s_baseline_is_replaced_only_by_recording_it(cli, line):
    cli(f"{RUN} --json base.json", 0)
    Path("ropecheck.toml").write_text("port = 'numpy'\nbaseline = 'base.json'")
    assert "overwrite the baseline" in cli(line, 2)


LEAKS = """
import os


def port(q, k, positions, spec):
    print("authenticating with", os.environ["SERVICE_TOKEN"], flush=True)
    if spec.head_dim == 2:
        os.abort()
    raise RuntimeError(f"{os.environ['DATABASE_URL']} refused {os.path.expanduser('~/weights')}")
"""


def test_reports_hold_no_secret_and_no_home_directory(cli, project, monkeypatch):
    monkeypatch.setenv("HOME", str(project))
    monkeypatch.setenv("SERVICE_TOKEN", "hf_not/a+real=token")
    monkeypatch.setenv("DATABASE_URL", "postgres://me:open-sesame@localhost/db")
    Path("kernel.py").write_text(LEAKS)
    line = f"run {project}/cases --port {project}/kernel.py --no-diagnose"
    cli(f"{line} {ALL_REPORTS}", 1)
    for text in texts():
        assert not re.findall(f".{{0,80}}(?:hf_not|open-sesame|{re.escape(str(project))})", text)
    run = ropecheck.read_run("run.json")
    assert "authenticating with $SERVICE_TOKEN" in run.cases[0].reason
    assert "~/weights" in run.cases[1].reason
    assert "3 in error" in cli(run.cases[0].rerun.removeprefix("ropecheck"), 1)
    assert "0 unchanged" not in cli(f"{line} --baseline run.json", 1)


@pytest.mark.parametrize(
    ("name", "value", "text", "shown"),
    [
        ("HF_TOKEN", "hf_abcdefghij", "sent hf_abcdefg…", "sent $HF_TOKEN…"),
        ("PGPASSWORD", "hunter22", "…nter22 failed", "…$PGPASSWORD failed"),
        ("API_KEYS", "first-key,second-key", "second-key", "$API_KEYS"),
        ("DB_PASSWORD", "back\\slash", repr("back\\slash"), "'$DB_PASSWORD'"),
        ("SSH_KEY", "first line\nsecond line", "read second line", "read $SSH_KEY"),
        ("TOKENIZERS_PARALLELISM", "disabled", "it is disabled", "it is disabled"),
        ("MAX_TOKENS", "131072", "position 131072", "position 131072"),
        ("HOME", "/home/me", "/home/me/a /home/mel /x/home/me", "~/a /home/mel /x/home/me"),
    ],
)
def test_only_secrets_are_taken_out(monkeypatch, name, value, text, shown):
    monkeypatch.setenv(name, value)
    assert redacted(text) == shown


def test_a_secret_that_equals_one_of_our_words_leaves_the_run_readable(cli, monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "rounding")
    cli(f"{RUN} --contract rounding --json run.json", 0)
    assert str(ropecheck.read_run("run.json").contract) == "rounding"
