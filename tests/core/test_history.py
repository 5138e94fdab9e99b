"""What a run remembers: earlier calls, earlier releases' files, and where it was made."""

import json
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import save_file

import rope_ports
import ropecheck
from rope_ports.faulty import FAULTS, VISION_FAULTS
from ropecheck.cases.selection import select_cases
from ropecheck.run import archive

FRACTIONAL_GRID = """
[[case]]
name = "grid"
head_dim = 16
axes = [0, 0, 0, 0, 1, 1, 1, 1]
exponents = [0, 0.25, 0.5, 0.75, 0, 0.25, 0.5, 0.75]
grid = [[0.25, 1.5, 7.75], [-0.5, 2.5, 9.25]]
positions = [{ stop = 9 }]
"""
SCRIPT = """
import ropecheck

def rope(q, k, positions, spec):
    return q, k

if __name__ == "__main__":
    for port in (rope, lambda *arguments: rope(*arguments)):
        print(ropecheck.check(port, select="width-80", diagnose=False).cases[0].rerun)
"""


@pytest.mark.integration
@pytest.mark.parametrize("name", FAULTS)
def test_a_faults_rerun_command_reproduces_it(cli, name):
    fault = FAULTS[name]
    run = ropecheck.check(f"rope_ports.faulty:{name}", model=fault.model, contract="budget")
    faulty = [case for case in run.cases if case.verdict == "fault"]
    for command in {faulty[0].rerun, faulty[-1].rerun}:
        cli(*shlex.split(command)[1:], "--no-diagnose", status=1)


@pytest.mark.integration
@pytest.mark.parametrize("name", VISION_FAULTS)
def test_a_vision_faults_rerun_command_reproduces_it(cli, name):
    Path("suite.toml").write_text(FRACTIONAL_GRID)
    run = ropecheck.check(f"rope_ports.faulty:{name}", "suite.toml", contract="budget")
    faulty = [case for case in run.cases if case.verdict == "fault"]
    for command in {faulty[0].rerun, faulty[-1].rerun}:
        cli(*shlex.split(command)[1:], "--no-diagnose", status=1)


def test_a_stale_cache_is_rerun_without_a_diagnosis_too(cli):
    run = ropecheck.check("rope_ports.faulty:cache_omits_width", select="width", diagnose=False)
    (command,) = {case.rerun for case in run.cases if case.failed}
    cli(*shlex.split(command)[1:], "--no-diagnose", status=1)


def test_a_function_is_rerun_from_its_file_and_a_lambda_has_no_command(cli):
    Path("script.py").write_text(SCRIPT)
    printed = subprocess.check_output([sys.executable, "script.py"], text=True)
    of_function, of_lambda = printed.splitlines()
    cli(*shlex.split(of_function)[1:], "--no-diagnose", status=1)
    assert not of_lambda


def test_a_stale_cache_is_rerun_with_the_calls_that_fill_it(cli):
    flags = {"model": "gemma-3-27b", "max_tokens": 300}
    run = ropecheck.check("rope_ports.faulty:cache_omits_theta", **flags)
    (command,) = {case.rerun for case in run.cases if case.failed}
    cli(*shlex.split(command)[1:], "--no-diagnose", status=1)


@pytest.mark.parametrize("key", [lambda spec: spec.pairs, lambda spec: spec.theta, lambda spec: 0])
def test_one_table_for_two_models_fails_a_models_run(key):
    first_specs = {}

    def port(q, k, positions, spec):
        return rope_ports.port(q, k, positions, first_specs.setdefault(key(spec), spec))

    assert ropecheck.check(port, model="qwen3-8b", select="edges", diagnose=False).exit_status == 1


@pytest.mark.parametrize("others", ["ignored", "refused"])
def test_a_port_for_one_model_alone_passes(others):
    (own,) = ropecheck.load_model("qwen3-8b").specs

    def port(q, k, positions, spec):
        assert others == "ignored" or spec == own
        return rope_ports.port(q, k, positions, own)

    assert ropecheck.check(port, model="qwen3-8b", select="edges").passed


def answer(inputs, outputs, names, release=None, cases=()):
    outputs.mkdir()
    for source in select_cases(ropecheck.Settings(cases=cases)).sources:
        if source.name in names:
            case = source.load()
            q, k = rope_ports.port(case.q, case.k, case.positions, case.spec)
            with safe_open(inputs / f"{source.name}.safetensors", "numpy") as file:
                metadata = file.metadata()
            header = json.loads(metadata["ropecheck"]) | {"release": release}
            header["id"] = header["id"].partition("@")[0]
            metadata = {"ropecheck": json.dumps(header)}
            tensors = {"out_q": np.ascontiguousarray(q), "out_k": np.ascontiguousarray(k)}
            save_file(tensors, outputs / f"{source.name}.safetensors", metadata)


def test_outputs_from_before_a_case_was_added_stay_green(tmp_path):
    sources = select_cases(ropecheck.Settings()).sources
    old = [source.name for source in sources if not source.added]
    added = [source.name for source in sources if source.added]
    ropecheck.export_cases(tmp_path / "inputs")
    answer(tmp_path / "inputs", tmp_path / "old", old)
    run = ropecheck.check(str(tmp_path / "old"))
    assert (run.passed, run.counts) == (True, {"pass": len(old), "skip": len(added)})
    assert all(case.out_of_scope for case in run.cases if case.status == "skip")
    assert run.scope == (f"without {len(added)} cases that are newer than these outputs",)

    answer(tmp_path / "inputs", tmp_path / "partly", [*old, added[0]])
    assert ropecheck.check(str(tmp_path / "partly")).counts["fail"] == len(added) - 1
    assert ropecheck.check(str(tmp_path / "partly"), select=added[1]).counts["fail"] == 1

    answer(tmp_path / "inputs", tmp_path / "new", old, release="0.2.0")
    assert ropecheck.check(str(tmp_path / "new")).counts["fail"] == len(added)


def test_a_directory_is_held_to_the_cases_of_its_own_release_and_earlier_ones(tmp_path):
    suite = tmp_path / "suite.toml"
    releases = {"a": "false", "b": "true", "c": '"0.9.0"', "d": '"0.10.0"'}
    suite.write_text(
        "[defaults]\nhead_dim = 8\npositions = [1, 2]\n"
        + "".join(
            f'[[case]]\nname = "{name}"\nseed = {ord(name)}\nadded = {release}\n'
            for name, release in releases.items()
        )
    )
    ropecheck.export_cases(tmp_path / "inputs", suite)
    answer(tmp_path / "inputs", tmp_path / "outputs", ["a", "c"], cases=suite)
    run = ropecheck.check(str(tmp_path / "outputs"), suite)
    assert [case.status for case in run.cases] == ["pass", "fail", "pass", "skip"]


def test_export_replaces_only_an_export(tmp_path):
    options = {"model": "phi-2", "select": "one-token"}
    (path,) = ropecheck.export_cases(tmp_path, **options)
    assert ropecheck.export_cases(tmp_path, tables=True, **options) == [path]
    (source,) = select_cases(ropecheck.Settings(**options)).sources
    path.unlink()
    ropecheck.write_case(source.load(), path)
    for content in (path.read_bytes(), b"notes"):
        path.write_bytes(content)
        with pytest.raises(ropecheck.InputError, match="overwritten"):
            ropecheck.export_cases(tmp_path, **options)
        assert path.read_bytes() == content


def test_a_run_records_its_commit_and_branch(tmp_path, monkeypatch):
    def git(*words):
        identity = ("-c", "user.name=test", "-c", "user.email=test@example.com")
        return subprocess.check_output(["git", *identity, *words], text=True).strip()

    def checkout():
        run = ropecheck.check(select="width-80")
        return run.commit, run.branch

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(Path.cwd().parent))
    monkeypatch.setenv("GITHUB_HEAD_REF", "proposed")
    assert checkout() == (None, None)
    git("init", "-q", "-b", "trunk")
    git("commit", "-q", "--allow-empty", "-m", "Begin")
    assert checkout() == (git("rev-parse", "HEAD"), "trunk")
    git("checkout", "-q", "--detach")
    assert checkout() == (git("rev-parse", "HEAD"), "proposed")


@pytest.mark.parametrize("port", ["rope_ports.variants:neg_pow", "rope_ports.faulty:theta_off"])
def test_advice_and_findings_are_the_same_from_outputs_that_left_memory(monkeypatch, port):
    def conclusions():
        run = ropecheck.check(port, select="plain-128", in_process=True)
        return run.advice, [case.findings for case in run.cases]

    in_memory = conclusions()
    assert in_memory[0] or any(in_memory[1])
    monkeypatch.setattr(archive, "_CACHE_BYTES", 0)
    assert conclusions() == in_memory
