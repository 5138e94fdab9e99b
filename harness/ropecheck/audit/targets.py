"""What a TARGET names: which engine runs it, and which of its files."""

import json
import re
from pathlib import Path
from typing import Any

from ropecheck.core.errors import InputError

# Neither the later parts of a split GGUF nor a vision projector is a model to run.
_NOT_A_MODEL = re.compile(r"mmproj|-(?!00001)\d{5}-of-\d{5}")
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
    suffixes = {file.suffix.lower() for file in (path.iterdir() if path.is_dir() else [path])}
    if ".safetensors" not in suffixes and ".gguf" in suffixes:
        return "llama.cpp"
    if ".safetensors" not in suffixes and ".onnx" in suffixes:
        return "onnxruntime"
    return "transformers"


def as_engine_takes_it(target: str | Path, engine: str) -> str | Path:
    """The file that the engine will load, if it loads one. A folder may hold several kinds."""
    if engine == "llama.cpp":
        return gguf_file(target)
    if engine == "onnxruntime":
        return onnx_file(target)
    if Path(target).expanduser().is_file() and (usual := usual_engine(target)) != "transformers":
        raise InputError(f"{engine} does not run this kind of file; give --engine {usual}")
    return target


def gguf_file(target: str | Path) -> Path:
    path = Path(target).expanduser()
    if not path.is_dir():
        return _existing(path)
    files = [file for file in sorted(path.glob("*.gguf")) if not _NOT_A_MODEL.search(file.name)]
    return _only(files, "GGUF")


def onnx_file(target: str | Path) -> Path:
    path = Path(target).expanduser()
    if not path.is_dir():
        return _existing(path)
    if name := genai_config(path).get("model", {}).get("decoder", {}).get("filename"):
        return _existing(path / name)
    return _only(sorted(path.glob("*.onnx")) or sorted(path.glob("onnx/*.onnx")), "ONNX")


def genai_config(directory: Path) -> dict[str, Any]:
    """What onnxruntime-genai's builder wrote beside a model; empty if another exporter made it."""
    path = directory / "genai_config.json"
    return json.loads(path.read_bytes()) if path.is_file() else {}


def hub_id(target: str | Path) -> tuple[str, str | None]:
    """A local path as it is, or else a repository and its revision."""
    path = Path(target).expanduser()
    if path.exists():
        return str(path.parent if path.is_file() else path), None
    repository, _, revision = str(target).partition("@")
    return repository, revision or None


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
