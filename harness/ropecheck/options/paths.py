"""The paths in a settings file start at that file. Here they are made to work from anywhere."""

import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ropecheck.core.files import naming
from ropecheck.core.port_target import adapter_named, parse_target


def beside(folder: Path, text: str) -> str:
    """A path that a file in `folder` gives, as seen from the working directory."""
    if text.startswith("~/"):
        return str(Path(text).expanduser())
    return str(folder / text) if folder.parts else text


def rebased(values: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """Those values that are paths, as seen from the working directory."""
    moved: dict[str, Any] = {}
    if "cases" in values:
        moved["cases"] = tuple(beside(folder, path) for path in values["cases"])
    suffixes = {"model": (".json", ".gguf"), "reference": (".c", ".so", ".dylib")}
    for name, endings in suffixes.items():
        text = values.get(name, "")
        if text.endswith(endings) or (name == "model" and text and (folder / text).exists()):
            moved[name] = beside(folder, text)
    if "header" in values:
        moved["header"] = beside(folder, values["header"])
    if "/" in values.get("python", ""):  # a bare name is looked up on PATH
        moved["python"] = beside(folder, values["python"])
    if "cc" in values:
        moved["cc"] = _command(folder, values["cc"])
    if "port" in values:
        moved["port"] = _port(folder, values["port"])
    if ":" in values.get("engine", ""):  # a function, and not the name of an engine
        moved["engine"] = _port(folder, values["engine"])
    return moved


def _port(folder: Path, text: str) -> str:
    if adapter_named(text):
        return text
    if Path(beside(folder, text)).is_dir():
        return beside(folder, text)
    with naming(f"port {text}"):
        kind, location, function = parse_target(text)
    if kind == "command":
        return f"cmd:{_command(folder, location)}"
    if kind == "directory":
        return f"dir:{beside(folder, location)}"
    if kind == "library" or location.endswith(".py"):
        return beside(folder, location) + text.removeprefix(location)
    if folder.parts and (folder / f"{location}.py").is_file():
        # As a module, one of the same name in the working directory would be taken instead.
        return f"{folder / location}.py:{function}"
    return text


def _command(folder: Path, command: str) -> str:
    """A word is taken for a path if it has a slash or a dot, and exists beside the file."""
    if not folder.parts:
        return command
    return shlex.join(
        beside(folder, word) if {"/", "."} & set(word) and (folder / word).exists() else word
        for word in shlex.split(command)
    )
