"""Running the user's C or C++ compiler, which the usual environment variables choose and set up."""

import os
import shlex
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from ropecheck.core.errors import InputError
from ropecheck.core.installed import C_SOURCES

Language = Literal["c", "c++"]
_SECONDS = 600
# For each language: the variable that names the compiler, its default, and the variable of flags.
_TOOLCHAINS = {"c": ("CC", "cc", "CFLAGS"), "c++": ("CXX", "c++", "CXXFLAGS")}
# Clang's hints about null pointers, which GCC does not know.
_NULLABILITY = ("_Nonnull", "_Nullable", "_Null_unspecified")


def flags_from(variable: str) -> list[str]:
    return shlex.split(os.environ.get(variable, ""))


def run_compiler(language: Language, file: Path, arguments: Sequence[str], text: str = "") -> str:
    """Compile `file` followed by `text`, and return the compiler's standard output."""
    variable, default, flags = _TOOLCHAINS[language]
    command = [
        *(flags_from(variable) or [default]),
        *(["-std=gnu++20"] if language == "c++" else []),
        *("-O2", f"-I{C_SOURCES}", *(f"-D{word}=" for word in _NULLABILITY)),
        *flags_from("CPPFLAGS"),
        *flags_from(flags),
        *("-include", str(file.absolute()), "-x", language, "-", "-x", "none"),
        *arguments,
    ]
    try:
        done = subprocess.run(
            command,
            input=text,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise InputError(f"this needs a compiler, {default} or ${variable}: {error}") from error
    if done.returncode:
        lines = done.stderr.strip().splitlines() or [f"exit status {done.returncode}"]
        errors = (line for line in lines if "error" in line or "undefined" in line.lower())
        raise InputError(f"{command[0]} failed: {next(errors, lines[-1]).strip()}")
    return done.stdout
