"""Finding a model's config: a file, a directory, a preset or a Hugging Face id."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ropecheck.core.errors import InputError
from ropecheck.core.files import require_file
from ropecheck.models.config.json_config import read_json
from ropecheck.models.document import Document

ModelSource = str | Path | Mapping[str, Any]

# diffusers keeps the rotating model in a folder, and Meta and Mistral publish params.json.
_OTHER_CONFIGS = ("transformer/config.json", "params.json")
_PRESETS = Path(__file__).parent / "presets"
_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*(@[\w./-]+)?")
_NOT_CONFIGS = (".safetensors", ".bin", ".pt", ".pth", ".onnx")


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
        return _read_file(name, _file_in(path))
    if path.exists():
        return _read_file(name, path)
    if name.lower() in preset_names():
        return _read_file(name.lower(), _PRESETS / f"{name.lower()}.json")
    looks_local = name.lower().endswith((".json", ".gguf")) or isinstance(source, Path)
    if looks_local:
        raise InputError("no such file or directory")
    if _HUB_ID.fullmatch(name):
        return _read_file(name, _download(name))
    import difflib

    close = difflib.get_close_matches(name.lower(), preset_names(), n=1)
    hint = f"did you mean {close[0]}?" if close else "`ropecheck presets` lists them"
    raise InputError(f"no such file, directory or preset; {hint}")


def _file_in(directory: Path) -> Path:
    if (directory / "config.json").exists():
        return directory / "config.json"
    # The later parts of a split GGUF and a vision projector describe no rotation.
    files = [
        path
        for path in sorted(directory.glob("*.gguf"))
        if not re.search(r"mmproj|-(?!00001)\d{5}-of-\d{5}", path.name)
    ]
    if len(files) > 1:
        raise InputError(f"has no config.json and several GGUF files; name one, as {files[0]}")
    files += [directory / name for name in _OTHER_CONFIGS if (directory / name).exists()]
    if not files:
        raise InputError("has no config.json and no GGUF file")
    return files[0]


def _read_file(name: str, path: Path) -> Document:
    require_file(path, 1 << 62)
    with path.open("rb") as file:
        is_gguf = file.read(4) == b"GGUF"
    if is_gguf:
        from ropecheck.models.gguf.config import read_gguf

        return read_gguf(name, path)
    if path.suffix.lower() == ".gguf":
        raise InputError("does not start as a GGUF file does; is it a Git LFS pointer?")
    if path.suffix.lower() in _NOT_CONFIGS:
        raise InputError("holds weights, not a config; give the model's config.json")
    return read_json(name, path)


def _download(name: str) -> Path:
    try:
        from huggingface_hub import hf_hub_download
    except ImportError:
        raise InputError(
            "no such file or directory; to read it as a Hugging Face id, "
            "pip install 'ropecheck[hub]'"
        ) from None
    repository, _, revision = name.partition("@")
    try:
        return Path(hf_hub_download(repository, "config.json", revision=revision or None))
    except Exception as error:  # The hub's errors and its HTTP client's share no other base.
        # The client wraps a refusal in an error that blames the connection.
        cause = error.__cause__ if isinstance(error, FileNotFoundError) else None
        text = " ".join(str(cause or error).split())[:300]
        raise InputError(
            "no such file or directory, and Hugging Face gave no config.json for that id "
            f"({type(cause or error).__name__}: {text})"
        ) from None
