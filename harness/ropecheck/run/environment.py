"""What a run records about the machine, and the checkout that it was made in."""

import os
import platform
import re
import subprocess
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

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


class Checkout(NamedTuple):
    commit: str | None = None
    branch: str | None = None
    dirty: bool = False


def git_checkout() -> Checkout:
    """The state of the repository around the working directory, if there is one."""
    command = ["git", "--no-optional-locks", "status", "--porcelain=v2", "--branch", "-uno"]
    try:
        printed = subprocess.check_output(
            [*command, "--no-ahead-behind", "--ignore-submodules=dirty"],
            stdin=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            errors="replace",
            timeout=_GIT_SECONDS,
        )
    except (OSError, subprocess.SubprocessError):
        return Checkout()
    headers = dict(re.findall(r"^# branch\.(oid|head) (.+)", printed, re.MULTILINE))
    commit, branch = headers.get("oid", "(initial)"), headers.get("head")
    if commit == "(initial)":
        return Checkout()
    if branch == "(detached)":
        branch = next(filter(None, map(os.environ.get, _BRANCH_VARIABLES)), None)
    return Checkout(commit, branch, any(line[:1] != "#" for line in printed.splitlines()))


def _cpu() -> str | None:
    with suppress(OSError), Path("/proc/cpuinfo").open() as info:
        if named := re.search(r"^model name\s*: (.+)", info.read(4096), re.MULTILINE):
            return named[1]
    return None
