"""An option is declared once, and no command accepts one that it would ignore."""

import shlex
from pathlib import Path

import numpy as np
import pytest

import ropecheck
from rope_ports import port, production
from ropecheck.cli import commands
from ropecheck.core.tensorfile import read_tensors
from ropecheck.options.command_line import command_line
from ropecheck.options.commands import PYTEST, RUN
from ropecheck.options.file import SettingsFile
from ropecheck.options.resolve import given_flags, resolve_settings
from ropecheck.options.settings import Settings


def a_value_for(option):
    special = {"contract": "budget", "shard": "1/2"}
    usual = {bool: not option.default, int: 7, float: 7.5, str: "-a b"}[option.value_type]
    return special.get(option.name) or next(iter(option.choices), usual)


def test_a_rerun_command_gives_back_every_option_that_affects_the_result():
    options = [each for each in Settings.options.values() if each.name in RUN.options]
    values = {each.name: a_value_for(each) for each in options if each.affects_result}
    settings = Settings(**values | {"cases": "a b"})
    _, name, *words = shlex.split(command_line(RUN, settings))
    parsed = commands.get_command(None, name).make_context(name, words).params
    assert resolve_settings(RUN, SettingsFile(), given_flags(RUN, parsed)) == settings


def test_pytest_takes_every_option_of_run_but_its_own_kinds():
    own_kinds = {"jobs", "json", "junit", "markdown", "html", "verbose"}
    assert RUN.options.keys() - PYTEST.options.keys() == own_kinds


@pytest.mark.parametrize(
    ("call", "unused"),
    [
        (lambda: ropecheck.check(engine="mlx"), "engine"),
        (lambda: ropecheck.run_checks(Settings(engine="mlx")), "engine"),
        (lambda: ropecheck.sweep_model("phi-2", cases="cases"), "cases"),
        (lambda: ropecheck.diagnose_port(shard="1/2"), "shard"),
        (lambda: ropecheck.export_cases("out", contract="budget"), "contract"),
        (lambda: ropecheck.check_matrix("phi-2", cases="cases"), "cases"),
        (lambda: ropecheck.audit_model("absent", args="q,k"), "args"),
        (lambda: ropecheck.judge_tensors(*np.ones((3, 1)), model="phi-2", norm="before"), "norm"),
    ],
)
def test_an_option_that_would_be_ignored_is_refused(project, call, unused):
    with pytest.raises(ropecheck.InputError, match=f"has no use for {unused}"):
        call()


def test_help_lists_the_options_by_group(cli):
    text = cli("run --help", 0)
    titles = ["The model: --model", "The port: --port", "The scope: -k", "The baseline: --baseline"]
    assert sorted(titles, key=text.index) == titles


def test_export_follows_the_settings_file(cli):
    Path("ropecheck.toml").write_text("model = 'phi-2'\ndtype = 'float16'\ntables = true")
    cli("export -k first-8 --out inputs", 0)
    (path,) = Path("inputs").glob("*.safetensors")
    tensors, _ = read_tensors(path)
    assert (tensors["q"].dtype, tensors["q"].shape[-1], "cos" in tensors) == ("float16", 80, True)


def test_a_repeated_k_keeps_both(cli):
    assert "2 passed" in cli("run cases --in-process -k width-20 -k half", 0)
    assert "'nothing' matches none" in cli("run cases --in-process -k width-20 -k nothing", 2)


@pytest.mark.parametrize(
    "flags", ["--model phi-2 --model gpt-j-6b", "--port ports.py:off_by_9 --port numpy"]
)
def test_a_repeated_port_or_model_is_an_error(cli, flags):
    text = cli(f"run {flags}", 2)
    assert "is given more than once" in text
    assert "`ropecheck matrix` checks several" in text


@pytest.mark.parametrize("command", ["run", "sweep", "diagnose", "matrix"])
def test_a_settings_file_must_name_the_port(cli, command):
    Path("ropecheck.toml").write_text("model = 'phi-2'")
    assert "ropecheck.toml names no port" in cli(command, 2)


@pytest.mark.parametrize("function", ["flashinfer", "ggml_cpu"])
def test_advice_passes_when_it_is_added_to_the_run_s_flags(cli, small_model, function):
    model = f"--model {small_model} --max-tokens 300 --in-process --complete"
    cli(f"run {model} --json base.json", 0)
    line = f"run {model} --port {production.__name__}:{function} --contract ulp:4"
    line += " --baseline base.json"
    cli(f"{line} --json run.json", 1)
    cli(f"{line} {ropecheck.read_run('run.json').advice.flags}", 0)


def test_python_callers_may_give_paths_and_lone_values(project):
    run = ropecheck.check(port, cases=Path("cases"), skip="half", select=["width"])
    assert [case.status for case in run.cases] == ["pass", "pass", "skip"]
