"""Checking where reports will go, before a run spends its time.

A report replaces only an empty file, or one that ropecheck wrote in the same format.
"""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from ropecheck.core.errors import InputError
from ropecheck.core.files import naming

_START_BYTES = 4096
_JSON = r'\A\s*\{(?=.*"format_version"\s*:)'
# How each format starts, in this release and in earlier ones.
_SIGNATURES = {
    "run file": _JSON + r'(?!.{0,80}"command"\s*:\s*"matrix").{0,80}"passed"\s*:',
    "matrix file": _JSON + r'.{0,80}"command"\s*:\s*"matrix"',
    "diagnosis file": _JSON + r'.{0,80}"verdict"\s*:.{0,80}"findings"\s*:',
    "JUnit report": r'\A<\?xml[^>]*>\s*<testsuites name="ropecheck',
    "Markdown report": (
        r"\A(<!-- ropecheck|## [✅❌⚠]\S* (PASS|FAIL|ERROR): |### ropecheck matrix: )"
    ),
    "page of HTML": (
        r'\A\s*<!doctype html>.*(<meta name="generator" content="ropecheck">'
        r"|· ropecheck[ a-z]*</title>)"
    ),
}
_FORMATS = {"junit": "JUnit report", "markdown": "Markdown report", "html": "page of HTML"}
_JSON_FORMATS = {"matrix": "matrix file", "diagnose": "diagnosis file"}


def require_replaceable(
    command: str, reports: Mapping[str, Path], in_use: Mapping[Path, str]
) -> None:
    """Refuse an output that cannot be written, or whose writing would lose something.

    Args:
        command: the one whose results are written, which decides the format of the JSON.
        reports: the paths, by the name of their option.
        in_use: files that must survive even though ropecheck wrote them, each with what it is.
    """
    taken = {
        Path("/dev/stdout"): "the file that standard output goes to; use a pipe, or another file",
        **in_use,
    }
    for name, path in reports.items():
        with naming(f"--{name} {path}"):
            if path.is_dir():
                raise InputError("is a directory; name a file")
            if path.exists() and not path.is_file():
                continue  # a device or a pipe, which holds nothing to lose
            for other, role in taken.items():
                if same_file(path, other):
                    raise InputError(f"this would overwrite {role}")
            _require_folder(path)
            _require_format(path, _FORMATS.get(name) or _JSON_FORMATS.get(command, "run file"))
        taken[path] = f"the output of --{name}"


def require_savable(path: Path, cases: tuple[str, ...]) -> None:
    """For `--save`: a file there must be a case file, and not one that is being checked."""
    from ropecheck.cases.casefile import require_replaceable as require_case_file

    if not path.is_file():
        return
    with naming(f"--save {path}"):
        if any(path.resolve().is_relative_to(Path(each).resolve()) for each in cases):
            raise InputError("this would overwrite a case that is being checked")
    with naming("--save"):
        require_case_file(path)


def same_file(one: Path, other: Path) -> bool:
    if os.path.realpath(one) == os.path.realpath(other):
        return True
    # `Path.exists` would raise on text that is no possible path.
    return one.exists() and os.path.exists(other) and one.samefile(other)  # noqa: PTH110


def format_of(path: Path) -> str | None:
    """Which of ropecheck's formats a file starts as, if any."""
    with suppress(OSError, ValueError):
        if path.is_file():
            with path.open(encoding="utf-8-sig", errors="replace") as file:
                start = file.read(_START_BYTES)
            matches = (name for name, form in _SIGNATURES.items() if re.search(form, start, re.S))
            return next(matches, None)
    return None


def _require_format(path: Path, due: str) -> None:
    if path.exists() and path.stat().st_size and (found := format_of(path)) != due:
        what = f"ropecheck's {found}" if found else "a file that ropecheck did not write"
        raise InputError(f"this would overwrite {what} with a {due}; remove it or name another")


def _require_folder(path: Path) -> None:
    target = Path(os.path.realpath(path))
    if target.is_symlink():
        raise InputError("is a link that leads to itself")
    folder = next(parent for parent in target.parents if parent.exists())
    if not folder.is_dir():
        raise InputError(f"{folder} is not a directory")
    if not os.access(folder, os.W_OK | os.X_OK):
        raise InputError(f"no permission to write in {folder}")
