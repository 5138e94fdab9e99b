"""What a `--port` argument names."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, NamedTuple

from ropecheck.errors import InputError

SHIPPED = {
    "numpy": "rope_ports:port",
    "transformers": "rope_ports.adapters.transformers:port",
    "onnxruntime": "rope_ports.adapters.onnxruntime:port",
    "ggml": "rope_ports.adapters.ggml:port",
}
_FORMS = (
    "expected module:function, file.py:function, a shared library, cmd:COMMAND, a directory of "
    f"outputs, or one of {', '.join(SHIPPED)}"
)


class Target(NamedTuple):
    """`function` is set for the kind `python`, whose `location` is a module or a file."""

    kind: Literal["python", "library", "command", "directory"]
    location: str
    function: str = ""


def parse_target(text: str) -> Target:
    text = SHIPPED.get(text, text)
    prefix, colon, rest = text.partition(":")
    if colon and prefix == "cmd":
        return Target("command", rest)
    if colon and prefix == "dir":
        return Target("directory", rest)
    if text.endswith((".so", ".dylib")) or re.search(r"\.so(\.\d+)+$", text):
        return Target("library", text)
    if text.endswith(".py") and (" " not in text or Path(text).is_file()):
        return Target("python", text, "port")
    if text and Path(text).is_dir():
        return Target("directory", text)
    location, colon, function = text.rpartition(":")
    if location and function:
        return Target("python", location, function)
    raise InputError(_FORMS)


def port_name(port: str | Callable[..., Any]) -> str:
    """The port as `--port` would name it."""
    if isinstance(port, str):
        return port
    named = port if hasattr(port, "__qualname__") else type(port)
    return f"{named.__module__}:{named.__qualname__}"
