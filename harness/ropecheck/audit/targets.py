"""What a TARGET names: which engine runs it, and which of its files."""

import json
from pathlib import Path
from typing import Any

from ropecheck.core.errors import InputError
from ropecheck.models.files import file_names, find_export, gguf_models, has_checkpoint, is_gguf
from ropecheck.models.hub import HubRepository, is_hub_id

_ENGINE_OF_PACKAGE = {"torch": "transformers", "mlx": "mlx", "onnxruntime": "onnxruntime"}


def is_named(target: object) -> bool:
    """Whether it is a path or an id, and not a model that is already loaded."""
    return isinstance(target, str | Path)


def usual_engine(target: object) -> str:
    """The engine for a target of this kind."""
    if not isinstance(target, str | Path):
        for ancestor in type(target).__mro__:
            if engine := _ENGINE_OF_PACKAGE.get(ancestor.__module__.partition(".")[0]):
                return engine
        raise InputError(f"a {type(target).__name__} is no path, id or model of a known engine")
    path = Path(target).expanduser()
    if repository := _repository(target):
        names = list(repository.listing.names)
        if repository.gguf_choice or (not has_checkpoint(names) and repository.gguf_model()):
            return "llama.cpp"
        config = repository.download("config.json") if "config.json" in names else None
        return _engine_of_folder(names, config)
    if path.is_dir():
        names = file_names(path)
        if not has_checkpoint(names) and gguf_models(path):
            return "llama.cpp"
        return _engine_of_folder(names, path / "config.json")
    if is_gguf(_existing(path)) or path.suffix.lower() == ".gguf":
        return "llama.cpp"
    if path.suffix.lower() == ".onnx":
        return "onnxruntime"
    return _engine_of_folder(file_names(path.parent), path.parent / "config.json")


def _engine_of_folder(names: list[str], config: Path | None) -> str:
    export = None if has_checkpoint(names) else find_export(names)
    if export is None:
        # mlx-lm adds this key. transformers' own quantisers have only quantization_config.
        is_for_mlx = config is not None and "bits" in (_read(config).get("quantization") or ())
        return "mlx" if is_for_mlx else "transformers"
    if export.engine == "ONNX":
        return "onnxruntime"
    raise InputError(
        f"it is a model for {export.engine} ({export.file}), which an audit cannot run; convert a "
        "canary (`ropecheck canary`) in the same way, or give --engine file.py:function"
    )


def as_engine_takes_it(target: str | Path, engine: str) -> str | Path:
    """The file that the engine will load, if it loads one. A folder may hold several kinds."""
    if engine == "llama.cpp":
        return gguf_file(target)
    if engine == "onnxruntime":
        return _onnx_file(target)
    if _repository(target) is None:
        usual = usual_engine(target)
        if usual not in ("transformers", "mlx"):
            raise InputError(f"{engine} does not run this kind of file; give --engine {usual}")
    return target


def gguf_file(target: str | Path) -> Path:
    path = Path(target).expanduser()
    if repository := _repository(target):
        return _downloaded_gguf(repository)
    return _only(gguf_models(path), "GGUF") if path.is_dir() else _existing(path)


def _downloaded_gguf(repository: HubRepository) -> Path:
    name = repository.gguf_model()
    if name is None:
        raise InputError("it holds no GGUF file")
    stem, is_split, _ = name.rpartition("-00001-of-")
    for part in repository.listing.names if is_split else ():
        if part.startswith(f"{stem}-0"):
            repository.download(part)
    return repository.download(name)


def _onnx_file(target: str | Path) -> Path:
    path = Path(target).expanduser()
    if _repository(target):
        raise InputError("download the ONNX model, and name its folder or its .onnx file")
    if not path.is_dir():
        return _existing(path)
    if name := genai_config(path).get("model", {}).get("decoder", {}).get("filename"):
        return _existing(path / name)
    return _only(sorted(path.glob("*.onnx")) or sorted(path.glob("onnx/*.onnx")), "ONNX")


def genai_config(directory: Path) -> dict[str, Any]:
    """What onnxruntime-genai's builder wrote beside a model; empty if another exporter made it."""
    return _read(directory / "genai_config.json")


def hub_id(target: str | Path) -> tuple[str, str | None]:
    """A local path as it is, or else a repository and its revision."""
    path = Path(target).expanduser()
    if path.exists():
        return str(path.parent if path.is_file() else path), None
    repository, _, revision = str(target).partition("@")
    return repository, revision or None


def _repository(target: str | Path) -> HubRepository | None:
    is_id = isinstance(target, str) and is_hub_id(target) and not Path(target).exists()
    return HubRepository(str(target)) if is_id else None


def _read(path: Path) -> dict[str, Any]:
    """A JSON object. A file that is missing or broken is left for its own reader to report."""
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return {}
    return content if isinstance(content, dict) else {}


def _existing(path: Path) -> Path:
    if not path.is_file():
        raise InputError("no such file or directory")
    return path


def _only(files: list[Path], kind: str) -> Path:
    if not files:
        raise InputError(f"it holds no {kind} file")
    if len(files) > 1:
        raise InputError(f"it holds several {kind} files; name one, as {files[0]}")
    return files[0]
