"""Installing as a user does: from a wheel and from a git URL, and running outside the checkout."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.integration
ROOT = Path(__file__).parents[2]


def output_of(*command, cwd):
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree without what git ignores, committed in a new repository."""
    copy = tmp_path_factory.mktemp("repository")
    listed = output_of("git", "ls-files", "-zco", "--exclude-standard", cwd=ROOT)
    for name in listed.split("\0"):
        if (ROOT / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name)
    author = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")
    for words in (["init"], ["add", "."], [*author, "commit", "--no-gpg-sign", "-m", "Copy"]):
        output_of("git", *words, cwd=copy)
    return copy


def wheel(repository, folder):
    """By way of the source distribution, so that a file missing from that shows."""
    output_of(sys.executable, "-m", "build", "--outdir", folder, cwd=repository)
    (built,) = folder.glob("*.whl")
    return built


def git_url(repository, _):
    return f"git+{repository.as_uri()}"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_a_fresh_install_passes(source, repository, tmp_path):
    scripts = tmp_path / "venv" / "bin"
    output_of(sys.executable, "-m", "venv", "venv", cwd=tmp_path)
    requirement = source(repository, tmp_path / "dist")
    output_of(scripts / "pip", "install", "--no-compile", requirement, cwd=tmp_path)
    for words in (
        ["--html", "report.html"],
        ["--cc", "cc", "-k", "yarn"],
        ["--model", "deepseek-v3", "-k", "edges"],
    ):
        closing = output_of(scripts / "ropecheck", "run", *words, cwd=tmp_path).splitlines()[-1]
        assert closing.startswith("PASS ulp:4")
    assert (tmp_path / "report.html").stat().st_size > 1e5
