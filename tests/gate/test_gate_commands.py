import re
import subprocess
import sys
from pathlib import Path

import pytest
from msgspec.structs import replace

from ropecheck.results.files import read_run, write_run

# A port that cannot be loaded: a refusal that names something else came before the run.
NEVER_RUN = "run cases --port absent.py"


@pytest.fixture
def baseline(cli):
    cli("run cases --port ports.py:off_by_1 --json base.json", 0)
    return Path("base.json")


def test_a_regression_within_the_contract_fails_in_every_report(cli, baseline):
    flags = "--json new.json --junit out/new.xml --markdown new.md --html new.html"
    text = cli(f"run cases --port ports.py:off_by_3 --baseline base.json {flags}", 1)
    assert "^ width-2 pass 1 pass 3" in text
    assert text.index("Against base.json: 3 worse") < text.index("FAIL ulp:4")
    assert Path("out/new.xml").read_text().count('<failure type="worse"') == 3
    assert "## ❌ FAIL" in Path("new.md").read_text()
    assert "width-6-half" in Path("new.html").read_text()
    assert "3 worse" in cli("report new.json", 1)
    assert "no regression" in cli("report new.json --baseline base.json --allow-growth 2", 0)


def test_an_improvement_passes_and_a_filter_does_not(cli, baseline):
    assert "v width-20 pass 1 pass 0" in cli("run cases --port numpy --baseline base.json", 0)
    assert "- width-6-half pass 1 absent" in cli(
        "run cases -k width-2 --port numpy --baseline base.json", 1
    )


@pytest.mark.parametrize(
    "flags", ["--contract budget", "--reference libm", "--cflags=-O3", "--tables"]
)
def test_other_terms_are_refused_before_the_run(cli, baseline, flags):
    assert "base.json: made with" in cli(f"{NEVER_RUN} --baseline base.json {flags}", 2)


def test_a_port_that_declares_tables_is_refused_after_it(cli, baseline):
    line = "run cases --port ports.py:given_tables --baseline base.json"
    assert "computes its tables" in cli(line, 2)
    assert "base.json was made with" in cli(f"{line} --allow-mismatch", 0)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--json base.json", "overwrite the baseline"),
        ("--junit cases/../base.json", "overwrite the baseline"),
        ("--markdown soft", "overwrite the baseline"),
        ("--html hard", "overwrite the baseline"),
        ("--json here/base.json", "overwrite the baseline"),
        ("--json a --html here/a", "overwrite the output of --json"),
        ("--json cases", "is a directory"),
        ("--json ports.py/run.json", "not a directory"),
        ("--json loop", "leads to itself"),
        ("--allow-growth lots", "allowed growth"),
        ("--no-baseline", "either"),
    ],
)
def test_bad_report_flags_are_refused_before_the_run(cli, baseline, flags, cause):
    Path("soft").symlink_to(baseline)
    Path("hard").hardlink_to(baseline)
    Path("here").symlink_to(".")
    Path("loop").symlink_to("loop")
    kept = baseline.read_bytes()
    assert cause in cli(f"{NEVER_RUN} --baseline base.json {flags}", 2)
    assert baseline.read_bytes() == kept


def test_a_baseline_is_read_before_the_run(cli):
    assert "nowhere.json: No such file" in cli(f"{NEVER_RUN} --baseline nowhere.json", 2)
    assert "needs a baseline" in cli(f"{NEVER_RUN} --allow-growth 1", 2)


def test_report_spares_its_inputs(cli, baseline):
    assert "overwrite the run file base.json" in cli("report base.json --html base.json", 2)


def test_a_log_that_standard_output_is_added_to_is_not_replaced(baseline):
    Path("log").write_text("old")
    command = [sys.executable, "-m", "ropecheck", "report", baseline, "--markdown", "/dev/stdout"]
    with Path("log").open("a") as log:
        refused = subprocess.run(command, stdout=log, stderr=subprocess.PIPE, text=True)
    assert (refused.returncode, Path("log").read_text()[:8]) == (2, "oldERROR")
    assert "standard output" in refused.stderr
    assert subprocess.run(command, capture_output=True, check=True).stdout.startswith(b"<!-- ")


def test_shards_pass_the_gate_alone_and_report_needs_them_all(cli, baseline):
    for index in (1, 2):
        cli(f"run cases --port numpy --shard {index}/2 --baseline base.json --json {index}.json", 0)
    assert "shard 2/2 is missing" in cli("report 1.json", 2)
    assert "3 better" in cli("report 2.json 1.json --json whole.json", 0)
    assert (len(read_run("whole.json").cases), read_run("whole.json").shard) == (3, None)


@pytest.mark.parametrize("count", [1, 2])
def test_merged_shards_face_the_baseline_of_the_settings_file(cli, baseline, count):
    Path("ropecheck.toml").write_text("port = 'ports.py:off_by_2'\nbaseline = 'base.json'\n")
    files = [f"{index}.json" for index in range(1, count + 1)]
    for index, file in enumerate(files, 1):
        cli(f"run cases --shard {index}/{count} --no-baseline --json {file}", 0)
    assert "3 worse" in cli(["report", *files], 1)


def test_several_runs_give_a_trend_and_the_latest_one_s_status(cli):
    for day, name in ((8, "off_by_1"), (9, "exact"), (12, "narrowest_broken")):
        Path("kernel.py").write_text(f"from ports import {name} as port\n")
        cli(f"run cases --port kernel.py --json run-{day}.json", int(day == 12))
        started = f"2026-03-{day:02}T09:30:00+00:00"
        run = replace(read_run(f"run-{day}.json"), started=started, commit=f"{day:x}" * 40)
        write_run(run, f"run-{day}.json")
    text = cli("report run-12.json run-8.json run-9.json --markdown t.md --html t.html", 1)
    origin = "commit cccccccccc, 2026-03-12 09:30 UTC"
    assert f"first worse in run 3, run-12.json ({origin}) ^ width-2 pass 0 fail fault" in text
    assert f"| `width-2` | `run-12.json` | {origin} |" in Path("t.md").read_text()
    assert origin in Path("t.html").read_text()
    assert "no case got worse" in cli("report run-9.json run-8.json", 0)


def test_a_sweep_is_gated_too(cli, baseline):
    sweep = "sweep --model phi-2 --max-position 64"
    assert "command run, not sweep" in cli(f"{sweep} --baseline base.json", 2)
    cli(f"{sweep} --json sweep.json", 0)
    assert "worse" in cli(f"{sweep} --port ports.py:off_by_2 --baseline sweep.json", 1)
    assert "not replaced" in cli(f"{sweep} --baseline sweep.json --save sweep.json", 2)


@pytest.mark.parametrize(
    ("line", "victim"),
    [
        ("run --model mine.json --json", "mine.json"),
        ("run --model model --json", "model/config.json"),
        ("run --model model --html", "model/model.safetensors.index.json"),
        ("sweep --model model --save", "model/model.safetensors"),
        ("run --port ports.py:off_by_1 --json", "ports.py"),
        ("run --port engine.rope:port --junit", "engine/helpers.py"),
        ("run --port 'cmd:sh ./kernel --fast' --json", "kernel"),
        ("run --port ./k.so:rope --header rope.inc --markdown", "rope.inc"),
        ("run --port outputs --json", "outputs/width-2.safetensors"),
        ("run --reference mine.c --json", "mine.c"),
        ("run cases --json", "cases/width-2.safetensors"),
        ("run one.case --json", "one.case"),
        ("run suite.toml --json", "suite.toml"),
        ("diagnose --port ports.py --json", "ports.py"),
        ("diagnose cases --save", "cases/width-2.safetensors"),
        ("report run.json --html", "kernel.py"),
    ],
)
def test_no_output_replaces_an_input(cli, line, victim):
    Path(victim).parent.mkdir(exist_ok=True)
    Path(victim).write_text("mine")
    assert re.search("this would overwrite|is not replaced", cli(f"{line} {victim}", 2))
    assert Path(victim).read_text() == "mine"


def test_the_baseline_of_another_port_is_refused_only_if_no_port_is_named(cli, baseline):
    line = "run cases --in-process --baseline base.json"
    assert "add --port ports.py:off_by_1" in cli(line, 2)
    assert "made with the port ports.py:off_by_1, not numpy" in cli(f"{line} --port numpy", 0)
    Path("ropecheck.toml").write_text("port = 'numpy'")
    cli(line, 0)


def test_the_rerun_command_of_a_worse_case_fails_until_it_is_mended(cli):
    Path("kernel.py").write_text("from ports import exact as port")
    cli("run cases --port kernel.py --json base.json", 0)
    Path("kernel.py").write_text("from ports import off_by_3 as port")
    text = cli(
        "run cases --port kernel.py --baseline base.json --allow-growth 1 --json new.json", 1
    )
    cli("report new.json --baseline base.json --allow-growth 1 --json again.json", 1)
    rerun = read_run("again.json").cases[0].rerun
    assert f"rerun: {rerun} " in text
    assert "WORSE width-2 " in text
    assert "1 worse, 0 unchanged" in cli(rerun.removeprefix("ropecheck"), 1)
    Path("kernel.py").write_text("from ports import off_by_1 as port  # within the growth")
    cli(rerun.removeprefix("ropecheck"), 0)


def test_report_can_accept_or_refuse_the_skips_of_a_stored_run(cli):
    Path("kernel.py").write_text(
        "from ports import *\ndef port(q, k, p, s):\n"
        "    return (declines if s.head_dim == 2 else exact)(q, k, p, s)"
    )
    cli("run cases --port kernel.py --in-process --json run.json", 2)
    cli("report run.json --no-complete --json accepted.json", 0)
    cli("report accepted.json", 0)
    cli("report accepted.json --complete", 2)


def test_a_run_records_uncommitted_changes(cli, project):
    git = ["git", "-c", "user.name=a", "-c", "user.email=a@example.org"]
    for words in (["init", "-b", "work"], ["add", "ports.py"], ["commit", "-m", "Add ports"]):
        subprocess.run([*git, *words], check=True, capture_output=True)
    cli("run cases --in-process --json clean.json", 0)
    Path("ports.py").write_text("")
    cli("run cases --in-process --json edited.json", 0)
    clean, edited = read_run("clean.json"), read_run("edited.json")
    assert (clean.commit, clean.branch, clean.dirty) == (edited.commit, "work", False)
    assert (len(edited.commit), edited.dirty) == (40, True)
