"""What kind of model a file or a folder holds. A folder is a directory or a hub repository."""

import re
from collections.abc import Collection, Sequence
from fnmatch import fnmatch
from pathlib import Path, PurePosixPath
from typing import NamedTuple

GGUF_MAGIC = b"GGUF"
# In order of preference: transformers, MLC, a diffusers pipeline, and Meta or Mistral.
CONFIG_NAMES = ("config.json", "mlc-chat-config.json", "transformer/config.json", "params.json")
# These GGUF files describe no rotation: a vision projector, an importance matrix, and the later
# parts of a split model.
_NOT_A_MODEL = re.compile(r"mmproj|(^|\.)imatrix(\.|_\w+\.|$)|-(?!00001)\d{5}-of-\d{5}")
_CHECKPOINTS = ("*.safetensors", "pytorch_model*.bin", "consolidated*.pth", "consolidated*.pt")
_SUBFOLDERS = ("transformer", "onnx")


class Export(NamedTuple):
    """A model that was exported for one engine, with its rotation built into the exported files.

    Attributes:
        engine: "ONNX", "OpenVINO", "CTranslate2", "Core ML", "ExecuTorch" or "MLC".
        file: the first such file, relative to the folder.
    """

    engine: str
    file: str


# For each engine, patterns that must all match some file. The first matches the model itself.
_EXPORTS = (
    ("OpenVINO", ("openvino*.xml",)),
    ("CTranslate2", ("model.bin", "*vocabulary.*")),
    ("ONNX", ("*.onnx",)),
    ("Core ML", ("*.mlpackage*",)),
    ("Core ML", ("*.mlmodelc*",)),
    ("ExecuTorch", ("*.pte",)),
    ("MLC", ("params_shard_*.bin",)),
)


def is_gguf(path: Path) -> bool:
    """Whether `path` is a GGUF file. Its first four bytes decide, whatever it is called."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(GGUF_MAGIC)) == GGUF_MAGIC


def is_gguf_model_name(name: str) -> bool:
    """Whether a GGUF file of this name is a model, or the first part of one."""
    return not _NOT_A_MODEL.search(PurePosixPath(name).name)


def gguf_models(directory: Path) -> list[Path]:
    """The GGUF models directly in a directory, sorted.

    A file that is only called .gguf is listed too, so that reading it can say what is wrong.
    """
    return [
        path
        for path in sorted(directory.glob("[!.]*"))
        if is_gguf_model_name(path.name) and (path.suffix.lower() == ".gguf" or is_gguf(path))
    ]


def file_names(directory: Path) -> list[str]:
    """The names in a directory and in the subfolders that may hold its model, sorted."""
    paths = [*directory.glob("[!.]*")]
    paths += [path for name in _SUBFOLDERS for path in directory.glob(f"{name}/[!.]*")]
    return sorted(path.relative_to(directory).as_posix() for path in paths)


def find_config(names: Collection[str]) -> str | None:
    return next((name for name in CONFIG_NAMES if name in names), None)


def has_checkpoint(names: Sequence[str]) -> bool:
    """Whether a folder holds a model's original weights, as opposed to a GGUF or an export."""
    files = (name.removeprefix("transformer/") for name in names)
    own = [name for name in files if "/" not in name]
    return any(fnmatch(name, pattern) for name in own for pattern in _CHECKPOINTS)


def find_export(names: Sequence[str]) -> Export | None:
    """The exported model among a folder's files, if there is one."""
    for engine, patterns in _EXPORTS:
        matches = [[name for name in names if fnmatch(name, pattern)] for pattern in patterns]
        if all(matches):
            return Export(engine, matches[0][0])
    return None


def is_model(path: Path) -> bool:
    """Whether `path` is one model, as opposed to a collection of models or anything else.

    A file is one if it is JSON or GGUF. A directory is one if it has a config under a usual name,
    or an exported model, or else a single GGUF model and no other model beside it.
    """
    if not path.is_dir():
        return path.suffix.lower() in (".json", ".gguf") or is_gguf(path)
    names = file_names(path)
    if find_config(names) or find_export(names):
        return True
    ggufs = gguf_models(path)
    return len(ggufs) == 1 and not any(map(_is_another_model, path.glob("[!.]*")))


def _is_another_model(path: Path) -> bool:
    if path.is_dir():
        return bool(find_config(file_names(path)) or gguf_models(path))
    is_side_file = re.match(r"tokenizer|generation_config|special_tokens|vocab", path.name)
    return path.suffix.lower() == ".json" and not is_side_file
