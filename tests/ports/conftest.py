import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import ropecheck
from ropecheck.core.installed import C_SOURCES

ROOT = Path(__file__).parents[2]

# Three small cases. A port tells the second from the others by its theta.
SUITE = """
[defaults]
head_dim = 16
rotary_dim = 12
positions = [0, 1, 7, 4096, 3]

[[case]]
name = "first"

[[case]]
name = "second"
theta = 20000.0

[[case]]
name = "third"
pairing = "interleaved"
rotary_offset = 4
"""

PRELUDE = """\
import os, sys, time
import numpy as np
import ropecheck
from rope_ports import port as right
"""


@pytest.fixture(autouse=True)
def _in_empty_directory(tmp_path, monkeypatch):
    # Relative paths in the environment must still be found from there.
    prefix = Path(os.environ.get("ROPECHECK_GGML") or ROOT / ".ggml").absolute()
    monkeypatch.setenv("ROPECHECK_GGML", str(prefix))
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def root():
    return ROOT


@pytest.fixture
def suite(tmp_path):
    path = tmp_path / "suite.toml"
    path.write_text(SUITE)
    return path


@pytest.fixture
def check(suite):
    """Check a port on the three cases, or on the suite given as `cases`."""

    def check(port, cases=None, **settings):
        if cases is not None:
            suite.write_text(textwrap.dedent(cases))
        port = port if callable(port) else str(port)
        return ropecheck.check(port, suite, **{"diagnose": False} | settings)

    return check


@pytest.fixture
def check_model(monkeypatch):
    """Check a port on all of a model's cases, with the longest call cut down to save time."""
    monkeypatch.setattr("ropecheck.cases.for_model.LARGE_CALL", 513)

    def check_model(port, model, **settings):
        return ropecheck.check(port, model=model, **{"diagnose": False} | settings)

    return check_model


@pytest.fixture
def port_file(tmp_path):
    """Save Python source as a port, in which `right` is the shipped numpy port."""

    def port_file(source, name="kernel.py"):
        path = tmp_path / name
        path.write_text(PRELUDE + textwrap.dedent(source))
        return path

    return port_file


@pytest.fixture
def cli():
    def cli(*arguments):
        command = [sys.executable, "-m", "ropecheck", *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, timeout=300)

    return cli


@pytest.fixture(scope="session")
def build_library(tmp_path_factory):
    def build_library(source, *flags):
        library = tmp_path_factory.mktemp("library") / "port.so"
        command = ["cc", "-shared", "-fPIC", f"-I{C_SOURCES}", *flags, source, "-o", library, "-lm"]
        subprocess.run(command, check=True)
        return str(library)

    return build_library
