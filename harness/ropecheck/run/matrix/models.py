"""The models that `--model` arguments name."""

import fnmatch
from collections.abc import Iterable
from pathlib import Path

from ropecheck.core.errors import InputError
from ropecheck.core.files import naming
from ropecheck.models import preset_names
from ropecheck.models.files import is_model

ALL_PRESETS = ("presets", "all")


def expand_models(given: Iterable[str | Path]) -> tuple[str, ...]:
    """Each model once, in the order given."""
    names = tuple(dict.fromkeys(name for text in given for name in _expanded(str(text))))
    if not names:
        raise InputError(f"no model is named: give --model, or --model {ALL_PRESETS[0]} for all")
    return names


def _expanded(text: str) -> list[str]:
    """As with one model, a path that exists wins."""
    path = Path(text).expanduser() if text.startswith("~/") else Path(text)
    with naming(text):
        if text and path.is_dir() and not is_model(path):
            return _inside(path)
        if text and path.exists():
            return [text]
    if text.lower() in ALL_PRESETS:
        return list(preset_names())
    if "*" not in text:
        return [text]
    if matches := fnmatch.filter(preset_names(), text.lower()):
        return matches
    raise InputError(f"{text}: matches no preset; `ropecheck presets` lists them")


def _inside(directory: Path) -> list[str]:
    """Its configs and GGUF files, and the model directories directly under it."""
    found = [
        str(path)
        for path in sorted(directory.iterdir())
        if not path.name.startswith(".") and _names_a_model(path)
    ]
    if not found:
        raise InputError("has no config, no GGUF file and no model directory")
    return found


def _names_a_model(path: Path) -> bool:
    """One that cannot be read still gets its cell, with the error in it."""
    if path.is_dir():
        return is_model(path) or any(path.glob("*.gguf"))
    return is_model(path) or path.suffix.lower() in (".json", ".gguf")
