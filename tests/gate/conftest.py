import json
import shutil
import sys

import pytest
from click.testing import CliRunner

from ropecheck.cli import commands
from ropecheck.core.installed import BUNDLED_CASES

PORTS = """
import numpy as np

import ropecheck
from rope_ports import port as exact


def off_by(ulps, head_dim=None):
    def port(q, k, positions, spec):
        q, k = map(np.array, exact(q, k, positions, spec))
        if head_dim in (None, spec.head_dim):
            q.view(np.int32)[-1, 0, 0] += ulps
        return q, k

    return port


off_by_1, off_by_2, off_by_3 = off_by(1), off_by(2), off_by(3)
narrowest_broken = off_by(1 << 22, head_dim=2)


def declines(q, k, positions, spec):
    raise ropecheck.Unsupported("not today")


@ropecheck.port(tables=True)
def given_tables(q, k, cos, sin, spec):
    from rope_ports.numpy_port import apply_tables

    return apply_tables(q, cos, sin, spec), apply_tables(k, cos, sin, spec)
"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    """The working directory: a repository with three cases in cases/ and ports in ports.py."""
    (tmp_path / ".git").mkdir()
    (tmp_path / "cases").mkdir()
    for name in ("width-2", "width-20", "width-6-half"):
        shutil.copy(BUNDLED_CASES / f"{name}.safetensors", tmp_path / "cases")
    (tmp_path / "ports.py").write_text(PORTS)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setenv("COLUMNS", "100")
    return tmp_path


@pytest.fixture
def small_model(project):
    """The config of a Llama that is quick to check at every position."""
    config = {
        "model_type": "llama",
        "hidden_size": 64,
        "num_attention_heads": 4,
        "max_position_embeddings": 1024,
        "rope_theta": 500,
    }
    (project / "small.json").write_text(json.dumps(config))
    return "small.json"


@pytest.fixture
def cli(project):
    def invoke(line, status):
        """Returns the output with its spacing evened out."""
        result = CliRunner().invoke(commands, line, catch_exceptions=False)
        assert result.exit_code == status, result.output
        if result.stdout == "ERROR ropecheck could not finish\n":
            assert len(result.stderr.splitlines()) == 1
        return " ".join(result.output.split())

    return invoke
