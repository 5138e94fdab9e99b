"""Checking where reports will go, before a run spends its time."""

import os
from collections.abc import Mapping
from pathlib import Path

from ropecheck.errors import InputError
from ropecheck.files import naming


def require_writable(outputs: Mapping[str, Path], inputs: Mapping[Path, str]) -> None:
    """`outputs` go by their flags. `inputs` must survive, and each comes with what it is."""
    taken = dict(inputs)
    for flag, path in outputs.items():
        with naming(f"{flag} {path}"):
            if path.is_dir():
                raise InputError("is a directory; name a file")
            if path.exists() and not path.is_file():
                continue  # a device or a pipe, which holds nothing to lose
            for other, role in taken.items():
                if _same_file(path, other):
                    raise InputError(f"this would overwrite {role}")
            target = Path(os.path.realpath(path))
            if target.is_symlink():
                raise InputError("is a link that leads to itself")
            folder = next(parent for parent in target.parents if parent.exists())
            if not folder.is_dir():
                raise InputError(f"{folder} is not a directory")
            if not os.access(folder, os.W_OK | os.X_OK):
                raise InputError(f"no permission to write in {folder}")
        taken[path] = f"the output of {flag}"


def _same_file(one: Path, other: Path) -> bool:
    if os.path.realpath(one) == os.path.realpath(other):
        return True
    return one.exists() and other.exists() and one.samefile(other)
