import json
import textwrap

import pytest
from click.testing import CliRunner

from ropecheck.cli import commands

PRELUDE = """\
import os
import ropecheck
from rope_ports import port as right


def log(text):
    with open("calls.log", "a") as file:
        print(os.getpid(), text, file=file)
"""


@pytest.fixture(autouse=True)
def _in_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("ropecheck.cases.for_model.LARGE_CALL", 300)


@pytest.fixture
def model(tmp_path):
    """Save a small Llama's config, and return its path."""

    def model(name, **keys):
        config = {
            "model_type": "llama",
            "head_dim": 16,
            "hidden_size": 64,
            "num_attention_heads": 4,
            "num_key_value_heads": 2,
            "max_position_embeddings": 512,
            "rope_theta": 10_000,
        }
        path = tmp_path / f"{name}.json"
        path.parent.mkdir(exist_ok=True)
        path.write_text(json.dumps(config | keys))
        return f"{name}.json"

    return model


@pytest.fixture
def port_file(tmp_path):
    """Save a port, in which `right` is the numpy port and `log` adds a line to calls.log."""

    def port_file(source, name="kernel.py"):
        (tmp_path / name).write_text(PRELUDE + textwrap.dedent(source))
        return name

    return port_file


@pytest.fixture
def command():
    def command(*arguments):
        words = ["matrix", *map(str, arguments)]
        return CliRunner().invoke(commands, words, catch_exceptions=False)

    return command


@pytest.fixture
def refused(command):
    """Require exit status 2, and return the message."""

    def refused(*arguments):
        done = command(*arguments)
        assert done.exit_code == 2, done.output
        return done.stderr

    return refused
