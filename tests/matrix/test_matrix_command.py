"""`ropecheck matrix`: its arguments, settings, files and gate."""

import json
import shlex
from pathlib import Path
from xml.etree import ElementTree

import pytest
from click.testing import CliRunner

from ropecheck import InputError, read_matrix
from ropecheck.cli import commands

LOSES_THETA = """
    def port(q, k, positions, spec):
        return right(q, k, positions, spec.replace(theta=10_000))
"""
QUICK = ("--in-process", "--max-tokens", 8)


@pytest.fixture
def models(model):
    return model("plain"), model("long", rope_theta=500_000), model("short", rope_theta=100)


def cells(path):
    return json.loads(Path(path).read_text())["cells"]


def test_the_grid_and_every_report_name_the_fault(command, models, port_file):
    forms = ("--json", "m.json", "--junit", "m.xml", "--markdown", "m.md")
    done = command(
        "--model", *models[:2], "--port", "numpy", port_file(LOSES_THETA), *QUICK, *forms
    )
    assert done.exit_code == 1
    lines = done.stdout.splitlines()
    assert lines[0].split() == ["model", "numpy", "kernel.py"]
    assert lines[2].split()[-2:] == ["FAIL", "theta-default"]
    assert lines[-1].startswith("FAIL 2 models × 2 ports: 3 passed, 1 failed")
    *_, last = cells("m.json")
    assert (last["model"], last["port"], last["verdict"]) == ("long.json", "kernel.py", "fault")
    assert [finding["id"] for finding in last["findings"]] == ["theta-default"]
    assert last["rerun"].startswith("ropecheck run --model long.json")
    suites = ElementTree.parse("m.xml").getroot()
    assert (suites.get("tests"), suites.get("failures")) == ("4", "1")
    assert (
        suites.find("testsuite[@name='kernel.py']/testcase[@name='long.json']/failure") is not None
    )
    assert "✗ theta-default" in Path("m.md").read_text("utf-8")


def test_shards_merge_into_the_whole(command, refused, models):
    for index in (1, 2):
        command("--model", *models, *QUICK, "--shard", f"{index}/2", "--json", f"{index}.json")
    assert [len(cells(f"{index}.json")) for index in (1, 2)] == [2, 1]
    assert command("--merge", "2.json", "1.json", "--json", "whole.json").exit_code == 0
    assert [cell["model"] for cell in cells("whole.json")] == list(models)
    for files, message in [(["1.json"], "2/2 is missing"), (["1.json", "1.json"], "is repeated")]:
        assert message in refused("--merge", *files)
    assert "only shard 1/2" in refused("--model", *models, "--baseline", "1.json")


def test_the_baseline_catches_a_cell_that_is_gone_or_no_longer_checked(
    command, refused, models, port_file
):
    port = port_file("""
        def port(q, k, positions, spec):
            if os.path.exists("decline") and spec.theta == 100:
                raise ropecheck.Unsupported("not today")
            return right(q, k, positions, spec)
    """)
    common = ("--port", port, *QUICK)
    command("--model", *models, *common, "--json", "base.json")
    common += ("--baseline", "base.json")
    assert "no regression" in command("--model", *models, *common).stdout
    assert command("--model", *models, *common, "--shard", "1/2").exit_code == 0
    fewer = command("--model", *models[:2], *common)
    assert (fewer.exit_code, "short.json" in fewer.stdout) == (1, True)
    assert command("--model", *models[:2], *common, "--allow-missing").exit_code == 0
    assert "made with contract rounding" in refused(
        "--model", *models, *common, "--contract", "budget"
    )
    assert "would overwrite the baseline" in refused(
        "--model", *models, *common, "--json", "base.json"
    )
    Path("decline").touch()
    declined = command("--model", *models, *common)
    assert (declined.exit_code, "WORSE" in declined.stdout) == (1, True)


def test_the_settings_file_gives_each_port_its_own_settings(command, models, port_file):
    port_file(LOSES_THETA)
    port_file("def rotate(x, at, spec): return right(x, x.copy(), at, spec)[0]", "single.py")
    Path("ropecheck.toml").write_text("""
        max-tokens = 8
        in-process = true

        [matrix]
        models = ["plain.json", "long.json"]
        ports = ["kernel.py", {name = "one", port = "single.py:rotate", args = "x,positions,spec"}]

        [[matrix.known-failures]]
        port = "kernel.py"
        model = "long.json"
        reason = "theta is fixed"
    """)
    assert command("--json", "m.json").exit_code == 0
    assert [cell["status"] for cell in cells("m.json")] == ["pass", "pass", "xfail", "pass"]
    assert command("--port", "one", "--model", "short.json").exit_code == 0
    assert command("--port", "kernel.py", "--model", "short.json").exit_code == 1


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("model = 'phi-2'", "unknown field `model`"),
        ("ports = [{name = 'a'}]", "needs a port"),
        ("ports = ['numpy', 'numpy']", "there twice"),
        ("ports = [{port = 'numpy', dtype = 'float16'}]", "not for one port alone"),
        ("ports = [{port = 'numpy', pyhton = 'x'}]", "did you mean python"),
        ("known-failures = [{reason = ' '}]", "needs a reason"),
    ],
)
def test_a_mistake_in_the_settings_is_named(command, refused, table, message):
    Path("ropecheck.toml").write_text(f"[matrix]\n{table}")
    assert message in refused("--model", "phi-2")


def test_no_report_replaces_a_model(command, refused, models):
    assert "ropecheck did not write" in refused("--model", ".", "--json", models[1])


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda file: file["cells"].pop(), "do not fit"),
        (lambda file: file.update(passed=False), "does not follow"),
        (lambda file: file["cells"][0]["run"].update(cases=[]), "does not follow"),
        (lambda file: file.update(command="run"), "not a run file"),
        (lambda file: file.update(format_version=2), "reads format 1"),
    ],
)
def test_a_damaged_file_is_refused(command, models, edit, message):
    command("--model", models[0], *QUICK, "--json", "m.json")
    file = json.loads(Path("m.json").read_text())
    edit(file)
    Path("m.json").write_text(json.dumps(file))
    with pytest.raises(InputError, match=message):
        read_matrix("m.json")


def test_a_huge_grid_in_a_small_file_is_refused_before_it_is_listed(command, models):
    command("--model", models[0], *QUICK, "--json", "m.json")
    names = [str(number) for number in range(2000)]
    grid = {"models": names, "dtypes": names, "ports": names, "shard": {"index": 1, "count": 2}}
    Path("m.json").write_text(json.dumps(json.loads(Path("m.json").read_text()) | grid))
    with pytest.raises(InputError, match="8,000,000,000 cells, past the limit"):
        read_matrix("m.json")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (("--contract", "budget"), "--contract budget"),
        (("-k", "first"), "-k first"),
        (("--skip", "first"), "--skip first"),
        (("--set", "rope_theta=7"), "--set rope_theta=7"),
        ((), "commit b, not a"),
    ],
)
def test_shards_that_were_made_differently_do_not_merge(command, refused, models, flags, cause):
    for index, (own, commit) in enumerate([((), "a"), (flags, "a" if flags else "b")], 1):
        path = Path(f"{index}.json")
        command("--model", *models, *QUICK, *own, "--shard", f"{index}/2", "--json", path)
        path.write_text(path.read_text().replace('"commit":null', f'"commit":"{commit}"'))
    assert cause in refused("--merge", "1.json", "2.json")


def test_the_baseline_of_another_port_needs_a_port_to_be_named(command, refused, models, port_file):
    port = port_file("port = right")
    command("--model", models[0], "--port", port, *QUICK, "--json", "base.json")
    assert "add --port kernel.py" in refused("--model", models[0], "--baseline", "base.json")


def test_a_red_cell_s_command_fails_when_it_is_pasted(command, models, port_file):
    port = port_file("""
        def port(q, k, positions, spec):
            q, k = right(q, k, positions, spec)
            q.view("int32")[-1, 0, 0] += os.path.exists("worse")
            return q, k
    """)
    flags = ("--model", *models, "--port", port, "--contract", "ulp:4", "--in-process")
    flags += ("-k", "first", "-k", "one-token", "--skip", "257")
    command(*flags, "--json", "base.json")
    Path("worse").touch()
    assert command(*flags, "--baseline", "base.json", "--json", "m.json").exit_code == 1
    _, *words = shlex.split(cells("m.json")[1]["rerun"])
    pasted = CliRunner().invoke(commands, words)
    assert (pasted.exit_code, "on 3 cases" in pasted.stdout) == (1, True)
    Path("worse").unlink()
    assert CliRunner().invoke(commands, words).exit_code == 0
