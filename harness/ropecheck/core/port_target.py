"""What a `--port` argument names."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, NamedTuple

from ropecheck.core.errors import InputError

SHIPPED = {
    "numpy": "rope_ports:port",
    "transformers": "rope_ports.adapters.transformers:port",
    "onnxruntime": "rope_ports.adapters.onnxruntime:port",
    "ggml": "rope_ports.adapters.ggml:port",
    "llama.cpp": "rope_ports.adapters.llama_cpp:port",
    "mlx": "rope_ports.adapters.mlx:port",
    "vllm": "rope_ports.adapters.vllm:port",
    "sglang": "rope_ports.adapters.sglang:port",
}
ENTRY_POINT_GROUP = "ropecheck.adapters"
_LIBRARY = re.compile(r".*\.(dylib|so(\.\d+)*)", re.DOTALL)
_FORMS = "module:function, file.py:function, a shared library, cmd:COMMAND, a directory of outputs"


class Target(NamedTuple):
    """`function` is a name in a module or a file, or in a library if it has a header."""

    kind: Literal["python", "library", "command", "directory"]
    location: str
    function: str = ""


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
    location, colon, function = text.rpartition(":")
    if location and function:
        return Target("library" if _LIBRARY.fullmatch(location) else "python", location, function)
    raise InputError(f"expected {_FORMS}, or one of {', '.join(SHIPPED | registered_adapters())}")


def port_name(port: str | Callable[..., Any]) -> str:
    """The port as `--port` would name it."""
    if isinstance(port, str):
        return port
    named = port if hasattr(port, "__qualname__") else type(port)
    return f"{named.__module__}:{named.__qualname__}"
