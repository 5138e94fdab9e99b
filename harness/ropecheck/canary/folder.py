"""A canary's folder: writing it, and opening it again."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from ropecheck.canary.checkpoint.tokenizer import tokenizer_files
from ropecheck.canary.checkpoint.weights import canary_tensors
from ropecheck.canary.config import canary_config, requiring_keys
from ropecheck.canary.design import Canary
from ropecheck.canary.prompts import Prompt, plan, signature_prompt
from ropecheck.core.arrays import Array
from ropecheck.core.errors import InputError
from ropecheck.core.files import naming, require_file, write_atomically
from ropecheck.core.redaction import redacted
from ropecheck.core.spec import RopeSpec
from ropecheck.models import Model

MANIFEST, PROMPTS, LAUNCHER = "canary.json", "prompts.txt", "convert_with_llama_cpp.py"
# For `ollama create`.
_MODELFILE = b"FROM .\n"
# Rises when the same config gives other tokens or weights.
_FORMAT = 1
_MARK = "ropecheck_canary"
_MAX_MANIFEST_BYTES = 1 << 20
# prompts.txt goes no further, which keeps it to a few MB.
_MAX_LISTED_POSITION = 1 << 18


class Manifest(msgspec.Struct, frozen=True, kw_only=True):
    """canary.json. An audit expects the rotation of this `config`, whatever config.json says.

    `prompts` are the lines of prompts.txt after the first, which holds the signature token.
    """

    ropecheck_canary: int
    model: str
    config: dict[str, Any]
    prompts: tuple[Prompt, ...]
    files: tuple[str, ...]


class Written(NamedTuple):
    canary: Canary
    size: int
    prompts: int


def write_canary(model: Model, directory: str | Path, max_position: int | None = None) -> Written:
    """Write the model's canary. prompts.txt gets positions below `max_position` only.

    Raises:
        InputError: the architecture has no canary, or the directory holds other files.
    """
    directory = Path(directory)
    with naming(model.name), requiring_keys():
        canary = Canary(model.name, canary_config(model))
        _require_same_rotation(model, canary.model)
        end = min(canary.context, max_position or _MAX_LISTED_POSITION)
        prompts = sorted(plan(canary, end), key=lambda prompt: prompt.position)
        tensors = canary_tensors(canary)
    files = {
        "config.json": json.dumps(canary.config, indent=2).encode(),
        "model.safetensors": save(tensors, {"format": "pt", _MARK: str(_FORMAT)}),
        **tokenizer_files(canary.vocabulary),
        "Modelfile": _MODELFILE,
        PROMPTS: _prompt_lines(canary, prompts).encode(),
    }
    if canary.family.hashes_tokenizer:
        files[LAUNCHER] = (Path(__file__).parent / "checkpoint" / LAUNCHER).read_bytes()
    manifest = Manifest(
        ropecheck_canary=_FORMAT,
        model=redacted(model.name),
        config=canary.config,
        prompts=tuple(prompts),
        files=tuple(files),
    )
    stale = _earlier_files(directory, set(files)) - set(files)
    # The manifest goes first, so that an interrupted write can be repeated.
    for name, content in {MANIFEST: msgspec.json.encode(manifest), **files}.items():
        write_atomically(directory / name, content)
    if LAUNCHER in stale:
        (directory / LAUNCHER).unlink(missing_ok=True)
    return Written(canary, sum(map(len, files.values())), 1 + len(prompts))


def _require_same_rotation(model: Model, small: Model) -> None:
    if {_rotation(spec) for spec in model.specs} != {_rotation(spec) for spec in small.specs}:
        raise InputError(
            "a canary with this config would not rotate as the model does. Leave out any --set "
            "of a convention, which a config cannot hold"
        )


def _rotation(spec: RopeSpec) -> str:
    return json.dumps(spec.identity(), sort_keys=True)


def listed_tokens(canary: Canary, prompts: Sequence[Prompt]) -> list[Array]:
    """The lines of prompts.txt."""
    lines = [signature_prompt(canary)]
    for prompt in prompts:
        layer = canary.layer(prompt.layer)
        lines.append(prompt.tokens(layer, layer.tokens.wide))
    return lines


def _prompt_lines(canary: Canary, prompts: Sequence[Prompt]) -> str:
    lines = listed_tokens(canary, prompts)
    return "".join(" ".join(map(str, line.tolist())) + "\n" for line in lines)


def _earlier_files(directory: Path, wanted: set[str]) -> set[str]:
    """The files of the canary that is in the directory. Nothing else may be replaced."""
    with naming(directory):
        if not directory.exists() or not any(directory.iterdir()):
            return set()
    if not (directory / MANIFEST).exists():
        raise InputError(f"{directory}: it is not empty and holds no canary; name a new directory")
    earlier = read_manifest(directory)
    for name in sorted(wanted | {MANIFEST}):
        path = directory / name
        if path.is_symlink() or (path.exists() and name not in (*earlier.files, MANIFEST)):
            raise InputError(f"{path}: it is not a canary's file, and would be replaced")
    if (weights := directory / "model.safetensors").exists() and not _is_canarys(weights):
        raise InputError(f"{weights}: it is not a canary's file, and would be replaced")
    return set(earlier.files)


def _is_canarys(weights: Path) -> bool:
    """Another model may have been saved over a canary."""
    with naming(weights):
        try:
            with safe_open(weights, "numpy") as file:
                return _MARK in (file.metadata() or {})
        except SafetensorError:
            return False


def read_manifest(directory: Path) -> Manifest:
    path = directory / MANIFEST
    if not path.exists():
        raise InputError(
            f"{directory}: it has no {MANIFEST}; make a canary with "
            "`ropecheck canary --model MODEL --out DIR`"
        )
    with naming(path):
        require_file(path, _MAX_MANIFEST_BYTES)
        try:
            manifest = msgspec.json.decode(path.read_text("utf-8-sig"), type=Manifest)
        except msgspec.DecodeError as error:
            raise InputError(f"it does not describe a canary ({error})") from error
        if manifest.ropecheck_canary > _FORMAT:
            raise InputError("a later ropecheck wrote it; upgrade, or write the canary again")
    return manifest
