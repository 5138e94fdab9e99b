import shlex
from pathlib import Path

import pytest

from ropecheck.core.errors import InputError
from ropecheck.options.file import find_settings_file, read_settings_file
from ropecheck.options.known_failures import KnownFailure
from ropecheck.options.resolve import given_flags, resolve_settings
from ropecheck.options.settings import Settings
from ropecheck.options.table import CommandOptions
from ropecheck.results.files import read_run


def found(**flags):
    file = read_settings_file(find_settings_file())
    has_port = "port" in file.values or "port" in flags
    command = CommandOptions("any", Settings, without=[] if has_port else ["port"])
    return resolve_settings(command, file, given_flags(command, flags))


def settings(text, **flags):
    Path("ropecheck.toml").write_text(text)
    return found(**flags)


@pytest.fixture
def descend(project, monkeypatch):
    def go():
        (project / "src/deep").mkdir(parents=True)
        (project / "src/pyproject.toml").write_text("[tool.ruff]\n")
        monkeypatch.chdir(project / "src/deep")

    return go


@pytest.mark.parametrize(
    ("name", "head"),
    [
        ("ropecheck.toml", ""),
        ("ropecheck.toml", "\ufeff[tool.ropecheck]\r\n"),
        ("pyproject.toml", "[project]\nname = 'x'\n[tool.ropecheck]\n"),
    ],
)
def test_either_file_is_read(project, name, head):
    Path(name).write_text(head + "cases = 'cases'\nin_process = true\ntimeout = 5\n")
    expected = Settings(cases=("cases",), in_process=True, timeout=5, source=name)
    assert found() == expected


def test_the_search_stops_at_the_repository_s_root(project, descend):
    Path("ropecheck.toml").write_text("jobs = 2")
    descend()
    assert find_settings_file() == Path("../../ropecheck.toml")
    Path("../.git").mkdir()
    assert find_settings_file() is None


@pytest.mark.parametrize(
    ("key", "written", "seen"),
    [
        ("port", "numpy", "numpy"),
        ("port", "ports.py", "../../ports.py"),
        ("port", "ports.py:f", "../../ports.py:f"),
        ("port", "ports:f", "../../ports.py:f"),
        ("port", "installed.module:f", "installed.module:f"),
        ("port", "build/k.so", "../../build/k.so"),
        ("port", "/opt/k.so", "/opt/k.so"),
        ("port", "cases", "../../cases"),
        ("port", "dir:out", "dir:../../out"),
        ("port", "cmd:python3 ports.py cases", "cmd:python3 ../../ports.py cases"),
        ("engine", "llama.cpp", "llama.cpp"),
        ("engine", "ports.py:keys", "../../ports.py:keys"),
        ("model", "qwen3-8b", "qwen3-8b"),
        ("model", "org/name", "org/name"),
        ("model", "config.json", "../../config.json"),
        ("model", "cases", "../../cases"),
        ("reference", "libm", "libm"),
        ("reference", "mine.c", "../../mine.c"),
    ],
)
def test_paths_are_relative_to_the_file(project, descend, key, written, seen):
    assert getattr(settings(f"{key} = '{written}'"), key) == written
    descend()
    assert getattr(found(), key) == seen


def test_a_run_from_a_subdirectory_finds_a_package_its_cases_and_the_baseline(cli, descend):
    Path("own_engine").mkdir()
    Path("ports.py").rename("own_engine/rope.py")
    settings("port = 'own_engine.rope:off_by_2'\ncases = ['cases']\nbaseline = 'base.json'")
    cli("run --port numpy --no-baseline --json base.json", 0)
    descend()
    text = cli("run", 1)
    assert "Settings from ../../ropecheck.toml" in text
    assert "Against ../../base.json: 3 worse" in text


def test_flags_win_and_take_what_belongs_to_the_file_s_choice_with_them(project):
    text = """
        port = "a.py"
        framework = "torch"
        cases = ["cases"]
        model = "phi-2"
        set = ["rope_theta=5", "direction=-1"]
        contract = "budget"
        diagnose = true
    """
    given = settings(text, contract="ulp:1", diagnose=False, port=None, overrides=("rope_theta=7",))
    assert (given.contract, given.diagnose, given.port) == ("ulp:1", False, "a.py")
    assert given.overrides == ("direction=-1", "rope_theta=7")
    given = settings(text, cases=("other",), port="b.py")
    assert (given.cases, given.model, given.overrides) == (("other",), None, ())
    assert (given.framework, given.contract) == (None, "budget")
    given = settings(text, model="qwen3-8b")
    assert (given.cases, given.overrides, given.framework) == ((), (), "torch")
    assert len(settings(text, model="phi-2").overrides) == 2


@pytest.mark.parametrize(
    "text",
    [
        "known-failures = { 'w*' = 'why' }",
        "[[known_failures]]\ncase = 'w*'\nreason = 'why'",
    ],
)
def test_known_failures_are_a_table_or_a_list(project, text):
    assert settings(text).known_failures == (KnownFailure("w*", "why"),)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("contrat = 'ulp'", "unknown key 'contrat'; did you mean contract"),
        ("source = 'x'", "unknown key 'source'"),
        ("[tool.ropechek]", "unknown key 'tool'"),
        ("in-process = true\nin_process = false", "given twice"),
        ("contract = 4", "Expected `str.*contract"),
        ("contract = 'ulps'", "the metrics are"),
        pytest.param(f"timeout = {10**400}", "too large|out of range", id="huge"),
        ("jobs = 0", "jobs must be"),
        ("cases = []", "cases is empty"),
        ("cases = ['']", "cases has an empty value"),
        ("port = 'kernel'", "port kernel: expected"),
        ("allow-growth = -1", "allowed growth"),
        ("known-failures = { a = ' ' }", "needs a reason"),
        ("known-failures = [{ case = 'a' }]", "needs a reason"),
        ("known-failures.a = { reason = 'b', crash = true }", "has no key 'crash'"),
        ("[known-failures]\na = 'why'\nport = 'a.py'", "port is a setting.*move it above"),
        ("# nothing", "settings are empty"),
        ("port = ", "line 1|end of document"),
    ],
)
def test_a_bad_file_is_named_with_the_cause(project, text, cause):
    with pytest.raises(InputError, match=rf"^ropecheck\.toml: .*({cause})"):
        settings(text)


def test_a_table_without_its_prefix_is_not_passed_over(project):
    Path("pyproject.toml").write_text("[ropecheck]\nport = 'a.py'\n")
    with pytest.raises(InputError, match=r"pyproject\.toml: .*must be \[tool\.ropecheck\]"):
        find_settings_file()


def test_two_files_in_one_directory_are_refused(project):
    Path("pyproject.toml").write_text("[tool.ropecheck]\n")
    with pytest.raises(InputError, match="keep one of the two"):
        settings("")


def test_a_known_failure_passes_the_run_and_is_reported_once_it_is_mended(cli):
    settings("cases = 'cases'\nport = 'ports.py:narrowest_broken'\nknown-failures.width-2 = 'why'")
    assert "1 known to fail" in cli("run --json run.json", 0)
    assert "width-2 is listed as a known failure (why) but now passes" in cli("run --port numpy", 0)
    cli(shlex.split(read_run("run.json").cases[0].rerun)[1:], 1)


def test_the_file_s_baseline_is_replaced_only_on_purpose(cli):
    settings("port = 'numpy'\ncases = 'cases'\nbaseline = 'base.json'\nallow-growth = 1")
    assert "add --no-baseline" in cli("run --json base.json", 2)
    assert "ropecheck did not write" in cli("run --json ropecheck.toml", 2)
    cli("run --no-baseline --json base.json", 0)
    cli("run --port ports.py:off_by_1", 0)
    cli("run --port ports.py:off_by_1 --allow-growth 0", 1)
    cli("run --port ports.py:off_by_2", 1)
    cli("run cases --port ports.py:off_by_2 --no-config", 0)


@pytest.mark.parametrize(
    ("name", "head"),
    [
        *(
            ("pyproject.toml", f"[{table}]")
            for table in (
                *("tool.rope-check", "tool.rope_check", "tool.RopeCheck", "tool.ropechek"),
                *("tool.ropehceck", "tools.ropecheck", "rope-check"),
            )
        ),
        *(
            (name, "")
            for name in (
                *(".ropecheck.toml", "rope-check.toml", "ropechek.toml", "ropecheck.toml.txt"),
                *("ropecheck.yaml", ".ropecheckrc"),
            )
        ),
        ("setup.cfg", "[tool:ropecheck]"),
    ],
)
def test_misnamed_settings_are_not_passed_over(project, descend, name, head):
    Path(name).write_text(f"{head}\nport = 'kernel.py'\n")
    descend()
    with pytest.raises(InputError, match=rf"{name}: .*ropecheck.*--no-config"):
        find_settings_file()


@pytest.mark.parametrize("text", ["complete = true", "[known-failures]\nedges = 'later'"])
def test_a_misnamed_file_is_refused_whichever_settings_it_has(project, text):
    Path(".ropecheck.toml").write_text(text)
    with pytest.raises(InputError, match="rename this file"):
        find_settings_file()


def test_what_only_has_a_similar_name_is_left_alone(project):
    Path("pyproject.toml").write_text("[tool.rope]\nport = 1\n[tool.typecheck]\nport = 1\n")
    Path("rope-check.toml").write_text("[[case]]\nname = 'a'\nhead_dim = 2\n")
    Path("ropecheck.yml").write_text("jobs:\n  check:\n    runs-on: any\n")
    Path("ropecheck.toml.bak").write_text("port = 'old.py'\n")
    Path("ropecheck").mkdir()
    assert find_settings_file() is None


def test_every_option_but_those_of_one_call_is_a_key(project):
    options = Settings.options.values()
    assert {"select", "shard"} <= {each.name for each in options if not each.in_file}
    for option in (each for each in options if each.in_file):
        with pytest.raises(InputError, match="Expected"):
            settings(f"{option.key} = 1979-05-27")


def test_how_a_port_is_called_is_read_and_goes_with_that_port(project, descend):
    text = """
        port = "./k.so:rope"
        header = "rope.h"
        python = "env/bin/python"
        args = ["q", "k", "pos"]
        skip = "yarn"
        op = "backward"
        complete = false
    """
    assert settings(text, port="numpy") == Settings(complete=False, source="ropecheck.toml")
    descend()
    given = found()
    assert (given.port, given.header) == ("../../k.so:rope", "../../rope.h")
    assert (given.python, given.args) == ("../../env/bin/python", "q,k,pos")
    assert (given.skip, given.op) == (("yarn",), "backward")
