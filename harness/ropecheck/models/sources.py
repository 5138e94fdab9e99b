"""Loads a model's config from a file, a directory, a preset or a Hugging Face id."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from ropecheck.core.errors import InputError
from ropecheck.core.files import require_file
from ropecheck.models.config.json_config import read_json
from ropecheck.models.document import Document
from ropecheck.models.files import (
    CONFIG_NAMES,
    Export,
    file_names,
    find_config,
    find_export,
    gguf_models,
    has_checkpoint,
    is_gguf,
)
from ropecheck.models.hub import HubRepository, is_hub_id

ModelSource = str | Path | Mapping[str, Any]

_PRESETS = Path(__file__).parent / "presets"
_WEIGHT_SUFFIXES = (".safetensors", ".bin", ".pt", ".pth")
# Some GGUF repositories add a config.json with only these keys, for the hub's own pages.
_PLACEHOLDER_KEYS = {"model_type", "architectures"}


def preset_names() -> tuple[str, ...]:
    return tuple(sorted(path.stem for path in _PRESETS.glob("*.json")))


def source_name(source: ModelSource) -> str:
    if isinstance(source, Mapping):
        return str(source.get("_name_or_path") or source.get("model_type") or "config")
    return str(source)


def find_document(source: ModelSource) -> Document:
    """A path that exists wins over a preset, and a preset over a Hugging Face id."""
    name = source_name(source)
    if isinstance(source, Mapping):
        return Document(name, json.loads(json.dumps(dict(source), default=str)))
    if not name.strip():
        raise InputError("the model's name is empty")
    path = Path(name).expanduser() if name.startswith("~/") else Path(name)
    if path.is_dir():
        return _read_directory(name, path)
    if path.exists():
        return _read_file(name, path)
    if name.lower() in preset_names():
        return read_json(name.lower(), _PRESETS / f"{name.lower()}.json")
    if isinstance(source, str) and is_hub_id(name):
        return _read_repository(name, HubRepository(name))
    if isinstance(source, Path) or name.lower().endswith((".json", ".gguf")):
        raise InputError("no such file or directory")
    import difflib

    close = difflib.get_close_matches(name.lower(), preset_names(), n=1)
    hint = f"did you mean {close[0]}?" if close else "`ropecheck presets` lists them"
    raise InputError(f"no such file, directory or preset; {hint}")


def _read_file(name: str, path: Path) -> Document:
    if is_gguf(path):
        from ropecheck.models.gguf.config import read_gguf

        return read_gguf(name, path)
    require_file(path, 1 << 62)
    if path.suffix.lower() == ".gguf":
        raise InputError("does not start as a GGUF file does; is it a Git LFS pointer?")
    if export := find_export([path.name]):
        raise _export_error(export)
    if path.suffix.lower() in _WEIGHT_SUFFIXES:
        raise InputError("holds weights, not a config; give the model's config.json")
    return read_json(name, path)


def _read_directory(name: str, directory: Path) -> Document:
    """Its config.json comes first, since a GGUF beside that was converted from it."""
    names = file_names(directory)
    config = find_config(names)
    ggufs = gguf_models(directory)
    if config == "config.json" or (config and not ggufs):
        document = _with_files(read_json(name, directory / config), names)
        if not ggufs or has_checkpoint(names):
            return document
        if not document.root.keys() <= _PLACEHOLDER_KEYS:
            return replace(document, unread_export=Export("GGUF", ggufs[0].name))
    if len(ggufs) > 1:
        raise InputError(f"holds several GGUF files; name one, as {ggufs[0]}")
    if not ggufs:
        raise _no_config_error(names)
    return _read_file(name, ggufs[0])


def _read_repository(name: str, repository: HubRepository) -> Document:
    """A repository of GGUF files means one of those, even if a config was copied beside them."""
    names = repository.listing.names
    if (repository.gguf_choice or not has_checkpoint(names)) and (gguf := repository.gguf_model()):
        from ropecheck.models.gguf.config import read_hub_gguf

        return read_hub_gguf(name, repository, gguf)
    config = find_config(names)
    if config is None and repository.listing.is_complete:
        raise _no_config_error(names)
    document = _with_files(read_json(name, repository.download(config or "config.json")), names)
    if repository.listing.is_complete:
        return document
    if document.root.keys() <= _PLACEHOLDER_KEYS:
        raise InputError("the hub cannot be reached, and the cached config.json is a placeholder")
    # Offline, weights that were never downloaded cannot be told from no weights.
    return replace(document, has_weights=True)


def _with_files(document: Document, names: Sequence[str]) -> Document:
    """Record what lies beside a folder's config."""
    export = find_export(names)
    if export is None or has_checkpoint(names):
        return replace(document, has_weights=has_checkpoint(names), unread_export=export)
    if export.engine == "CTranslate2" and "model_type" not in document.root:
        raise _export_error(export)  # Its config.json holds only the tokenizer's settings.
    if export.engine == "MLC":  # It compiles its rotation from its config.
        return replace(document, has_weights=True)
    return replace(document, unread_export=export)


def _no_config_error(names: Sequence[str]) -> InputError:
    if export := find_export(names):
        return _export_error(export)
    if "model_index.json" in names:
        return InputError("is a diffusers pipeline with no transformer/config.json")
    if "adapter_config.json" in names:
        return InputError("holds a PEFT adapter; give its base model")
    return InputError(f"has no {', '.join(CONFIG_NAMES)} or GGUF file")


def _export_error(export: Export) -> InputError:
    return InputError(
        f"{export.file} is a model exported for {export.engine}, and its rotation cannot be read "
        "from it; give the config of the model that it was exported from"
    )
