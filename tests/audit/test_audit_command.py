"""`ropecheck audit`: its flags, its files, and what it makes of an engine that misbehaves."""

import json
import shutil
import sys
from pathlib import Path

import pytest
import simulated
from click.testing import CliRunner

from ropecheck.cli import commands
from ropecheck.results.files import read_run

ENGINE = """
import os
import signal
import time

from simulated import cache_of

right = cache_of()
one_wrong = cache_of(changes={2: lambda spec: spec.replace(theta=10000.0)})
partly = lambda positions: right(positions)[:3]
crashes = lambda positions: os.kill(os.getpid(), signal.SIGSEGV)
exits = lambda positions: os._exit(0)
hangs = lambda positions: time.sleep(60)
raises = lambda positions: 1 / 0
"""


@pytest.fixture
def audit(tmp_path, monkeypatch):
    (tmp_path / ".git").mkdir()
    (tmp_path / "config.json").write_text(json.dumps(simulated.CONFIG))
    (tmp_path / "engine.py").write_text(ENGINE)
    shutil.copy(simulated.__file__, tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def invoke(line, status):
        result = CliRunner().invoke(commands, f"audit {line}", catch_exceptions=False)
        assert result.exit_code == status, result.output
        if result.stdout.startswith("ERROR"):
            assert len(result.stderr.splitlines()) == 1
        return " ".join(result.output.split())

    return invoke


def test_it_writes_every_report_and_gates_on_a_baseline(audit):
    reports = "--junit r.xml --markdown r.md --html r.html"
    audit("--engine engine.py:right --model config.json --json base.json", 0)
    assert read_run(Path("base.json")).command == "audit"
    line = f"--engine engine.py:one_wrong --model config.json --baseline base.json {reports}"
    printed = audit(f"{line} --in-process", 1)
    assert "The engine uses theta 10000; the model has 500000" in printed
    assert all("layer 2" in Path(name).read_text() for name in ("r.xml", "r.md", "r.html"))


def test_mending_one_layer_does_not_fail_a_baseline(audit):
    line = "--model config.json --in-process"
    audit(f"--engine engine.py:one_wrong {line} --json base.json", 1)
    audit(f"--engine engine.py:right {line} --baseline base.json --json new.json", 0)
    changes = read_run(Path("new.json")).comparison.changes
    assert [(change.kind, change.name) for change in changes] == [("better", "layer 2")]


def test_the_last_line_says_what_was_not_seen(audit):
    printed = audit(". --engine engine.py:right --in-process --max-position 4096", 0)
    last = printed.rpartition("PASS")[2]
    assert all(phrase in last for phrase in ("positions below 4096", "keys only", "no sequences"))


def test_the_settings_file_names_the_engine_and_known_failures(audit):
    Path("ropecheck.toml").write_text(
        'engine = "engine.py:one_wrong"\nmodel = "config.json"\nin-process = true\n'
        'known-failures = {"layer 2" = "reported upstream"}\n'
    )
    assert "known failure: reported upstream" in audit("", 0)
    assert "INCOMPLETE" in audit("--engine engine.py:partly", 2)
    assert "layer 3" in audit("--engine engine.py:partly --no-complete", 0)


@pytest.mark.parametrize(
    ("function", "failure"),
    [("crashes", "crashed"), ("exits", "exited"), ("hangs", "timeout"), ("raises", "raised")],
)
def test_an_engines_crash_is_contained(audit, function, failure):
    timeout = "--timeout 0.2" if failure == "timeout" else ""
    audit(f". --engine engine.py:{function} {timeout} --json run.json", 1)
    assert [case.failure for case in read_run(Path("run.json")).cases] == [failure]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("", "needs a TARGET"),
        ("''", "TARGET is empty"),
        (". --engine vllm", "expected llama.cpp, mlx, onnxruntime, transformers or file.py"),
        ("--engine engine.py:right", "give --model"),
        (". --engine engine.py:absent --in-process", "absent"),
        ("absent.gguf", "absent.gguf: no such file"),
        (". --engine llama.cpp", "holds no GGUF file"),
        ("weights.onnx --engine transformers", "give --engine onnxruntime"),
        ("weights.gguf --model config.json", "libraries were not found"),
        ("weights.gguf", "give --model with the original"),
        ("weights.gguf --model config.json --engine-args=--mlock", "unrecognized arguments"),
        ("weights.gguf --model config.json --engine-args='--rope-scale 0'", "--rope-scale"),
        (". --tokens ids.txt", "--tokens is for a saved cache"),
        ("--canary . --model config.json", "--canary has no use for --model"),
        ("--model config.json --engine absent.py:keys", "absent.py"),
        (". --engine mlx --engine-args=-fa", "is for llama.cpp"),
        (". --engine engine.py:right --max-position 1", "only position 0"),
        (". --engine engine.py:right --json engine.py", "would overwrite"),
    ],
)
def test_bad_input_gets_one_line(audit, monkeypatch, line, cause):
    for name in ("ROPECHECK_GGML", "CONDA_PREFIX", "HOMEBREW_PREFIX"):
        monkeypatch.delenv(name, raising=False)
    if line.startswith("weights"):
        Path(line.split()[0]).touch()
    assert cause in audit(line, 2)


def test_a_missing_engine_names_its_extra(audit, monkeypatch):
    monkeypatch.delitem(sys.modules, "ropecheck.audit.engines.mlx", raising=False)
    monkeypatch.setitem(sys.modules, "mlx.core", None)
    assert "pip install 'ropecheck[mlx]'" in audit(". --engine mlx --in-process", 2)


def test_an_old_mlx_lm_is_refused_before_it_can_run_a_checkpoints_code(audit, monkeypatch):
    """mlx-lm 0.31 runs the `model_file` that a config names."""
    installed = Path("packages/mlx_lm-0.31.0.dist-info")
    installed.mkdir(parents=True)
    (installed / "METADATA").write_text("Name: mlx-lm\nVersion: 0.31.0\n")
    monkeypatch.syspath_prepend("packages")
    assert "mlx-lm 0.31.0 is not supported" in audit(". --engine mlx --in-process", 2)
