"""Rewriting the paths in an option's value, so that they work from the working directory.

Those in a settings file start at that file's folder. Any path may start with `~/`, as it does in a
report's rerun command.
"""

import shlex
from pathlib import Path


def beside(folder: Path, text: str) -> str:
    """For a value that is always a path."""
    if text.startswith("~/"):
        return str(Path(text).expanduser())
    return str(folder / text) if folder.parts else text


def is_reference_file(reference: str) -> bool:
    return reference.endswith((".c", ".so", ".dylib"))


def locate_reference(folder: Path, text: str) -> str:
    return beside(folder, text) if is_reference_file(text) else text


def locate_model(folder: Path, text: str) -> str:
    """Anything that is no file is a preset or a Hugging Face id."""
    if not folder.parts:
        return text
    is_path = text.endswith((".json", ".gguf")) or (folder / text).exists()
    return beside(folder, text) if is_path else text


def locate_program(folder: Path, text: str) -> str:
    """A bare name is looked up on PATH."""
    return beside(folder, text) if "/" in text else text


def locate_engine(folder: Path, text: str) -> str:
    """An engine is a name, or a function that is given as a port is."""
    return locate_port(folder, text) if ":" in text or text.endswith(".py") else text


def locate_command(folder: Path, command: str) -> str:
    """A word is taken for a path if it has a slash or a dot, and exists."""
    if not folder.parts and "~/" not in command:
        return command
    located = ((word, beside(folder, word)) for word in shlex.split(command))
    return shlex.join(
        path if {"/", "."} & set(word) and Path(path).exists() else word for word, path in located
    )


def locate_port(folder: Path, text: str) -> str:
    from ropecheck.core.files import naming
    from ropecheck.core.port_target import adapter_named, parse_target

    if adapter_named(text):
        return text
    if text.startswith("~/") or Path(beside(folder, text)).is_dir():
        return beside(folder, text)
    with naming(f"port {text}"):
        target = parse_target(text)
        location = target.location
        if target.kind == "command":
            return f"{text.removesuffix(location)}{locate_command(folder, location)}"
    if target.kind == "directory":
        return f"dir:{beside(folder, location)}"
    if target.kind != "python" or location.endswith(".py"):
        return beside(folder, location) + text.removeprefix(location)
    if folder.parts and (folder / f"{location}.py").is_file():
        # As a module, one of the same name in the working directory would be taken instead.
        return f"{folder / location}.py:{target.function}"
    return text
