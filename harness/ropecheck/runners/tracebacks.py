"""Finding the user's own line in a traceback."""

import re
import sysconfig
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

_ROPECHECK = str(Path(__file__).parents[1]) + "/"
_STANDARD_LIBRARY = sysconfig.get_path("stdlib") + "/"
_DUMPED_FRAME = re.compile(r'^ +File "(.*)", line (\d+) in ', re.MULTILINE)


class Place(NamedTuple):
    file: str
    line: int


def describe(error: BaseException) -> str:
    """The exception, and the innermost place in the user's code that it passed through."""
    frames = traceback.extract_tb(error.__traceback__)
    places = [Place(frame.filename, frame.lineno or 0) for frame in reversed(frames)]
    text = f"{type(error).__name__}: {error}".removesuffix(": ")
    own = _own_place(places)
    return f"{text} (at {own})" if own else text


def passed_through_users_code(error: BaseException) -> bool:
    """False if a compiled function raised it straight into ropecheck."""
    frames = traceback.extract_tb(error.__traceback__)
    return any(not frame.filename.startswith(_ROPECHECK) for frame in frames)


def dumped_place(dump: str) -> str | None:
    """`file:line` in the user's code, from the stacks that faulthandler wrote.

    The thread that crashed comes first. Of the others the main thread, which it lists last, does.
    """
    threads = dump.split("\n\n")[::-1]
    threads.sort(key=lambda text: "Current thread" not in text)
    frames = _DUMPED_FRAME.findall("\n".join(threads))
    # faulthandler writes ASCII, with Python's escapes for other characters.
    return _own_place(
        [Place(file.encode().decode("unicode_escape"), int(line)) for file, line in frames]
    )


def _own_place(innermost_first: Sequence[Place]) -> str | None:
    """An installed package's line is given only if the port itself is installed."""
    foreign = [place for place in innermost_first if not place.file.startswith((_ROPECHECK, "<"))]
    installed = [place for place in foreign if "-packages/" in place.file]
    own = [
        place
        for place in foreign
        if place not in installed and not _is_standard_library(place.file)
    ]
    found = own or installed
    return f"{Path(found[0].file).name}:{found[0].line}" if found else None


def _is_standard_library(file: str) -> bool:
    """A worker's interpreter may be another than ours."""
    return file.startswith(_STANDARD_LIBRARY) or bool(re.search(r"/lib/python3\.\d+t?/", file))
