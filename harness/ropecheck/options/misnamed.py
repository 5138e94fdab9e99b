"""Settings that were meant for ropecheck, but stand where it does not look.

Passing over them would check the shipped port in place of the user's, and pass.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from ropecheck.core.errors import InputError
from ropecheck.core.files import MAX_TOML_BYTES

_NAME = "ropecheck"
# A slip of one letter, or two letters swapped, reaches this. "typecheck" does not.
_SIMILARITY = 0.88
_ENDINGS = ("", "toml", "tml", "toml.txt", "toml.toml", "txt", "cfg", "conf", "ini", "yaml", "yml")
_INI_FILES = ("setup.cfg", "tox.ini")
# A CI workflow, a script or a log may have a similar name, but none of these keys.
_TELLING_KEYS = ("port", "engine", "model", "cases", "contract", "reference", "baseline")
_TELLING_LINE = re.compile(rf"^[ \t]*(?:{'|'.join(_TELLING_KEYS)})[ \t]*[=:]", re.MULTILINE)
_CASE_OF_SUITE = re.compile(r"^[ \t]*\[\[[ \t]*case[ \t]*\]\]", re.MULTILINE)
_INI_SECTION = re.compile(r"^\[(?:tool[:.])?([\w-]+)\]", re.MULTILINE)
_WAY_OUT = "or add --no-config"


def refuse_misnamed_tables(path: Path, project: Mapping[str, Any]) -> None:
    """`project` is the `pyproject.toml` at `path`."""
    for parent, name in _tables(project):
        if _resembles(name) and (parent, name) != ("tool", _NAME):
            found = name if parent is None else f"{parent}.{name}"
            raise InputError(f"{path}: [{found}] must be [tool.ropecheck] in this file, {_WAY_OUT}")


def refuse_misnamed_files(folder: Path) -> None:
    """`folder` has no settings that ropecheck reads."""
    for path in _listing(folder):
        if path.name in _INI_FILES and any(map(_resembles, _INI_SECTION.findall(_start(path)))):
            raise InputError(
                f"{path}: ropecheck reads no settings here; move them to ropecheck.toml, {_WAY_OUT}"
            )
        stem, _, ending = path.name.lstrip(".").lower().partition(".")
        is_similar = ending in _ENDINGS and _resembles(stem.removesuffix("rc"))
        if is_similar and _holds_settings(_start(path), ending):
            raise InputError(
                f"{path}: settings are read only from ropecheck.toml and pyproject.toml; "
                f"rename this file, {_WAY_OUT}"
            )


def _holds_settings(text: str, ending: str) -> bool:
    """The only other TOML that ropecheck reads is a suite."""
    if "toml" in ending:
        return bool(text.strip()) and not _CASE_OF_SUITE.search(text)
    return bool(_TELLING_LINE.search(text))


def _tables(project: Mapping[str, Any]) -> Iterator[tuple[str | None, str]]:
    """The tables of the first two levels, each after the name of the one that holds it."""
    for name, table in project.items():
        if isinstance(table, dict):
            yield None, name
            yield from ((name, key) for key, value in table.items() if isinstance(value, dict))


def _resembles(name: str) -> bool:
    letters = re.sub(r"[\W_]", "", name.lower())
    if abs(len(letters) - len(_NAME)) > 1 or len(set(letters) ^ set(_NAME)) > 2:
        return False
    from difflib import SequenceMatcher

    return SequenceMatcher(None, letters, _NAME).ratio() >= _SIMILARITY


def _listing(folder: Path) -> list[Path]:
    """Empty for a folder that may be entered but not listed."""
    with suppress(OSError):
        return sorted(folder.iterdir())
    return []


def _start(path: Path) -> str:
    """Empty unless `path` is a file that can be read."""
    with suppress(OSError):
        if path.is_file():
            with path.open(encoding="utf-8-sig", errors="replace") as file:
                return file.read(MAX_TOML_BYTES)
    return ""
