"""Compiling the reference, or a user's C, into a shared library behind ropecheck.h."""

import shlex
import subprocess
from pathlib import Path

from ropecheck.core.errors import InputError
from ropecheck.core.installed import C_SOURCES
from ropecheck.core.profile import ROUNDED, Profile

_OWN_SOURCES = ("as_port.c", "frequencies.c", "frequencies_f64.c", "angles.c", "rotate.c")
_BUILD_SECONDS = 300


def build_library(
    out: Path, compiler: str, flags: str, profile: Profile = ROUNDED, source: Path | None = None
) -> Path:
    """Build `source`, or else the reference under `profile`. No shell sees the flags."""
    sources = [source.absolute()] if source else [C_SOURCES / name for name in _OWN_SOURCES]
    sources[0].stat()
    defines = (f"-I{C_SOURCES}", f"-DRC_PROFILE={','.join(map(str, profile.codes()))}")
    inputs = (*map(str, sources), *shlex.split(flags))
    _output_of(compiler, "-shared", "-fPIC", *defines, *inputs, "-o", str(out), "-lm")
    return out


def compiler_version(compiler: str) -> str:
    return _output_of(compiler, "--version").partition("\n")[0]


def _output_of(compiler: str, *arguments: str) -> str:
    command = [*shlex.split(compiler), *arguments]
    try:
        done = subprocess.run(
            command, capture_output=True, errors="replace", timeout=_BUILD_SECONDS, check=False
        )
    except OSError as error:
        raise InputError(f"cannot run {command[0]}: {error.strerror}") from error
    except subprocess.TimeoutExpired as error:
        raise InputError(f"the compiler took more than {_BUILD_SECONDS} s") from error
    if done.returncode:
        lines = done.stderr.strip().splitlines() or [f"exit status {done.returncode}"]
        raise InputError(next((line for line in lines if "error" in line), lines[-1]))
    return done.stdout
