"""Checking where reports will go, before a run spends its time."""

import os
import shlex
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from ropecheck.core.errors import InputError
from ropecheck.core.files import naming
from ropecheck.core.port_target import parse_target
from ropecheck.options.settings import Settings

# No report has such a name. This spares what no setting names, such as a port's own modules.
_NEVER_REPORTS: tuple[str, ...] = (
    *("*.py", "*.pyi", "*.c", "*.h", "*.cc", "*.cpp", "*.hpp", "*.cu", "*.cuh", "*.rs", "*.wgsl"),
    *("*.metal", "*.so", "*.so.*", "*.dylib", "*.toml", "*.gguf", "*.onnx", "*.npy", "*.npz"),
    *("*.pt", "*.pth", "config.json"),
)
_CASE_FILES = "*.safetensors"
# What is an input in a directory of cases, of outputs, or of a model.
_READ_IN_FOLDERS = (_CASE_FILES, "*config.json", "*index.json", "params.json", "tokenizer.json")


def inputs_of(settings: Settings) -> dict[Path, str]:
    """The files and directories that the settings may name, each with what it is."""
    named = [
        *((text, "the case file") for text in settings.cases),
        *((text, "the port's file") for text in _port_paths(settings)),
        (settings.model, "the model's file"),
        (settings.reference, "the reference"),
        (settings.header, "the header"),
        (settings.python, "the interpreter"),
        (settings.cc, "the compiler"),
    ]
    return {Path(os.path.expanduser(text)): role for text, role in named if text}  # noqa: PTH111


def _port_paths(settings: Settings) -> Iterator[str]:
    """A port that cannot be understood has none, and is refused when it is opened."""
    if isinstance(settings.port, str):
        with suppress(ValueError):
            target = parse_target(settings.port)
            yield from (
                shlex.split(target.location) if target.kind == "command" else [target.location]
            )


def require_writable(
    reports: Mapping[str, Path], inputs: Mapping[Path, str], saved_case: Path | None = None
) -> None:
    """`reports` go by their flags. `inputs` must survive, and each comes with what it is."""
    outputs = [(flag, path, (*_NEVER_REPORTS, _CASE_FILES)) for flag, path in reports.items()]
    if saved_case is not None and not saved_case.is_dir():
        outputs.append(("--save", saved_case, _NEVER_REPORTS))
    taken = dict(inputs)
    for flag, path, foreign in outputs:
        with naming(f"{flag} {path}"):
            if path.is_dir():
                raise InputError("is a directory; name a file")
            if path.exists() and not path.is_file():
                continue  # a device or a pipe, which holds nothing to lose
            _require_spared(path, taken, foreign)
            _require_folder(path)
        taken[path] = f"the output of {flag}"


def _require_spared(path: Path, taken: Mapping[Path, str], foreign: tuple[str, ...]) -> None:
    target = Path(os.path.realpath(path))
    for other, role in taken.items():
        if _same_file(path, other) or _is_read_in(other, path):
            raise InputError(f"this would overwrite {role}")
    if target.exists() and any(map(target.match, foreign)):
        raise InputError("this would overwrite code, a model or a case; name another file")


def _same_file(one: Path, other: Path) -> bool:
    if os.path.realpath(one) == os.path.realpath(other):
        return True
    # A word of a command may be no possible path, on which `Path.exists` would raise.
    return one.exists() and os.path.exists(other) and one.samefile(other)  # noqa: PTH110


def _is_read_in(folder: Path, path: Path) -> bool:
    """The file itself is not resolved: a model in the Hugging Face cache is a folder of links."""
    inside = Path(os.path.realpath(path.parent)).is_relative_to(os.path.realpath(folder))
    return inside and path.exists() and any(map(path.match, _READ_IN_FOLDERS))


def _require_folder(path: Path) -> None:
    target = Path(os.path.realpath(path))
    if target.is_symlink():
        raise InputError("is a link that leads to itself")
    folder = next(parent for parent in target.parents if parent.exists())
    if not folder.is_dir():
        raise InputError(f"{folder} is not a directory")
    if not os.access(folder, os.W_OK | os.X_OK):
        raise InputError(f"no permission to write in {folder}")
