"""What a run records about the machine, and the checkout that it was made in."""

import os
import platform
import re
import subprocess
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np

from ropecheck import __version__
from ropecheck.reference import BEST_ISA, ISA_NAMES
from ropecheck.results import Environment

# CI checks out a commit and no branch, and names the branch in one of these.
_BRANCH_VARIABLES = ("GITHUB_HEAD_REF", "GITHUB_REF_NAME", "CI_COMMIT_REF_NAME")
_GIT_SECONDS = 5


@cache
def environment(compiler: str, flags: str) -> Environment:
    system = os.uname()
    return Environment(
        ropecheck=__version__,
        python=platform.python_version(),
        numpy=np.__version__,
        platform=f"{system.sysname} {system.release} {system.machine}",
        cpu=_cpu() or system.machine,
        simd=ISA_NAMES[BEST_ISA],
        libc=" ".join(platform.libc_ver()).strip() or "unknown",
        compiler=compiler,
        flags=flags,
    )


def git_checkout() -> tuple[str | None, str | None]:
    """The commit and the branch of the working directory, where there are any."""
    command = ["git", "rev-parse", "HEAD", "--abbrev-ref", "HEAD"]
    try:
        printed = subprocess.check_output(
            command,
            stdin=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            errors="replace",
            timeout=_GIT_SECONDS,
        )
    except (OSError, subprocess.SubprocessError):
        return None, None
    commit, _, branch = printed.strip().partition("\n")
    if branch == "HEAD":
        return commit, next(filter(None, map(os.environ.get, _BRANCH_VARIABLES)), None)
    return commit, branch


def _cpu() -> str | None:
    with suppress(OSError), Path("/proc/cpuinfo").open() as info:
        if named := re.search(r"^model name\s*: (.+)", info.read(4096), re.MULTILINE):
            return named[1]
    return None
