import sys

import pytest
from click.testing import CliRunner

from ropecheck.cli import commands


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """Run a command line in an empty directory, and require its exit status."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setenv("COLUMNS", "80")

    def invoke(*words, status=0):
        result = CliRunner().invoke(commands, list(map(str, words)), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.output

    return invoke


@pytest.fixture
def refused(cli):
    """Require exit status 2 and a message of one line, and return that."""

    def invoke(*words):
        line, outcome = cli(*words, status=2).splitlines()
        assert outcome.startswith("ERROR ")
        return line

    return invoke
