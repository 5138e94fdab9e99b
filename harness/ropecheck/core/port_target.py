"""What a `--port` argument names."""

import re
import sys
from collections.abc import Callable
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any, Literal, NamedTuple

from ropecheck.core.engines import ADAPTERS, ENGINES
from ropecheck.core.errors import InputError

SHIPPED = {"numpy": "rope_ports:port"} | {
    name: f"{ADAPTERS}.{engine.module}:port" for name, engine in ENGINES.items()
}
ENTRY_POINT_GROUP = "ropecheck.adapters"
_LIBRARY = re.compile(r".*\.(dylib|so(\.\d+)*)", re.DOTALL)
_SOURCE_SUFFIXES = (".c", ".h", ".cc", ".cpp", ".cxx", ".c++", ".C", ".hh", ".hpp", ".hxx")
# The last colon that is not half of C++'s `::`.
_FUNCTION = re.compile(r"(.+)(?<!:):((?:[^:]|::)+)", re.DOTALL)
_FORMS = (
    "module:function, file.py:function, file.c:function, a shared library, cmd:COMMAND, "
    "a directory of outputs"
)


class Target(NamedTuple):
    """A `library` is a shared library, or a C or C++ file to build one from.

    Its `function` is empty if it exports `ropecheck_port`.
    """

    kind: Literal["python", "library", "command", "directory"]
    location: str
    function: str = ""

    @property
    def is_source(self) -> bool:
        return self.kind == "library" and self.location.endswith(_SOURCE_SUFFIXES)


def registered_adapters() -> dict[str, str]:
    """The adapters that installed packages offer, as `module:function` by name."""
    from importlib.metadata import entry_points

    found = entry_points(group=ENTRY_POINT_GROUP)
    return {entry.name: f"{entry.module}:{entry.attr or 'port'}" for entry in found}


def adapter_named(text: str) -> str | None:
    """The `module:function` of a shipped or registered adapter. No package replaces one of ours."""
    if text in SHIPPED:
        return SHIPPED[text]
    # Reading every package's metadata takes time, so it is not done for what cannot be a name.
    is_name = re.fullmatch(r"[\w.-]+", text) and not text.endswith(".py")
    return registered_adapters().get(text) if is_name else None


def parse_target(text: str) -> Target:
    text = adapter_named(text) or text
    prefix, colon, rest = text.partition(":")
    if colon and prefix == "cmd":
        return Target("command", rest)
    if colon and prefix == "dir":
        return Target("directory", rest)
    if _LIBRARY.fullmatch(text):
        return Target("library", text)
    if text.endswith(".py") and (" " not in text or Path(text).is_file()):
        return Target("python", text, "port")
    if text and Path(text).is_dir():
        return Target("directory", text)
    if named := _FUNCTION.fullmatch(text):
        location, function = named.groups()
        is_native = _LIBRARY.fullmatch(location) or _is_source(location)
        return Target("library" if is_native else "python", location, function)
    if _is_source(text):
        return Target("library", text)
    raise InputError(f"expected {_FORMS}, or one of {', '.join(SHIPPED | registered_adapters())}")


def _is_source(location: str) -> bool:
    """`engine.cpp` may also be the module `cpp` of the Python package `engine`."""
    if not location.endswith(_SOURCE_SUFFIXES):
        return False
    package = location.partition(".")[0]
    if Path(location).is_file() or not package.isidentifier():
        return True
    found = PathFinder.find_spec(package, [str(Path.cwd()), *sys.path])
    return found is None or found.submodule_search_locations is None


def port_name(port: str | Callable[..., Any]) -> str:
    """The port as `--port` would name it."""
    if isinstance(port, str):
        return port
    named = port if hasattr(port, "__qualname__") else type(port)
    return f"{named.__module__}:{named.__qualname__}"
