"""Describing an exception or a crash in a user's code, with the line where it happened."""

import re
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ropecheck.core.calls import PortFailure

_ROPECHECK = str(Path(__file__).parents[2]) + "/"
_STANDARD_LIBRARY = re.compile(r"/lib(64)?/python3\.\d+t?/")
# A worker under another interpreter sees ropecheck through a link, under another path.
_LINKED_PORTS = "/ropecheck/ports/"
_ARRAY_LIBRARIES = ("numpy", "torch", "jax", "mlx", "triton", "einops")
_DUMPED_FRAME = re.compile(r'^ +File "(.*)", line (\d+) in ', re.MULTILINE)


class SourceLine(NamedTuple):
    file: str
    line: int


def describe(error: BaseException) -> str:
    """The exception, and the innermost place in the user's code that it passed through."""
    frames = traceback.extract_tb(error.__traceback__)
    places = [SourceLine(frame.filename, frame.lineno or 0) for frame in reversed(frames)]
    text = f"{type(error).__name__}: {error}".removesuffix(": ")
    own = _users_line(places)
    return f"{text} (at {own})" if own else text


def failure_from(error: BaseException) -> PortFailure:
    """The failure of a user's function that raised `error`."""
    if isinstance(error, SystemExit):
        return PortFailure("exited", f"called exit({error.code!r})")
    return PortFailure("raised", f"raised {describe(error)}")


def passed_through_users_code(error: BaseException) -> bool:
    """False if a compiled function raised it straight into ropecheck."""
    frames = traceback.extract_tb(error.__traceback__)
    return any(not frame.filename.startswith(_ROPECHECK) for frame in frames)


def users_line_in_dump(dump: str) -> str | None:
    """`file:line` in the user's code, from the stacks that faulthandler wrote.

    The thread that crashed comes first. Of the others the main thread, which it lists last, does.
    """
    threads = dump.split("\n\n")[::-1]
    threads.sort(key=lambda text: "Current thread" not in text)
    frames = _DUMPED_FRAME.findall("\n".join(threads))
    # faulthandler writes ASCII, with Python's escapes for other characters.
    return _users_line(
        [SourceLine(file.encode().decode("unicode_escape"), int(line)) for file, line in frames]
    )


def _users_line(innermost_first: Sequence[SourceLine]) -> str | None:
    """The innermost line outside installed packages, or else outside the array libraries."""
    places = [place for place in innermost_first if not _is_plumbing(place.file)]
    if not places:
        return None
    packages = [_package(place.file) for place in places]
    engines = [package for package in packages if package not in _ARRAY_LIBRARIES] or packages
    own = places[packages.index(None if None in packages else engines[0])]
    return f"{Path(own.file).name}:{own.line}"


def _package(file: str) -> str | None:
    found = re.search(r"/(?:site|dist)-packages/([^/]+)", file)
    return found[1] if found else None


def _is_plumbing(file: str) -> bool:
    """Whether it is ropecheck's, or the standard library's."""
    if file.startswith((_ROPECHECK, "<")) or _LINKED_PORTS in file:
        return True
    return bool(_STANDARD_LIBRARY.search(file)) and _package(file) is None
