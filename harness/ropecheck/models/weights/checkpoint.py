"""Rows of a model's attention weights, from safetensors or GGUF. Nothing else is read."""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

import msgspec
import numpy as np

from ropecheck.core import tensorfile
from ropecheck.core.arrays import Array
from ropecheck.core.errors import InputError
from ropecheck.core.tensorfile import ReadBytes, TensorEntry
from ropecheck.models import preset_names
from ropecheck.models.files import gguf_models, has_checkpoint, is_gguf
from ropecheck.models.gguf.header import Place, read_header, read_hub_header
from ropecheck.models.hub import HubRepository
from ropecheck.models.weights.ggml_types import ggml_type
from ropecheck.models.weights.mlx_rows import StoredRows, mlx_matrix
from ropecheck.models.weights.rows import Matrix, byte_rows, file_reader, plain_matrix

Role = Literal["embedding", "norm", "q", "k", "qkv", "latent_k", "k_norm"]
_ROLES: dict[str, Role] = {
    **dict.fromkeys(("input_layernorm", "attn_norm"), "norm"),
    **dict.fromkeys(("q_proj", "q_b_proj", "attn_q", "attn_q_b"), "q"),
    **dict.fromkeys(("k_proj", "attn_k"), "k"),
    **dict.fromkeys(("qkv_proj", "W_pack", "attn_qkv"), "qkv"),
    **dict.fromkeys(("kv_a_proj_with_mqa", "attn_kv_a_mqa"), "latent_k"),
    **dict.fromkeys(("k_norm", "attn_k_norm"), "k_norm"),
}
_IN_LAYER = re.compile(r"(?:^|\.)(?:layers|h|blk)\.(\d+)\.(?:self_attn\.|attn\.)?(\w+)$")
_EMBEDDING = re.compile(r"(?:^|\.)(?:embed_tokens|token_embd)$")
_OTHER_PART = re.compile(r"vision|visual|audio|talker|mtp")
_SPLIT = re.compile(r"-00001(-of-\d{5})")


class Key(NamedTuple):
    layer: int | None
    role: Role
    is_bias: bool = False


class Checkpoint(NamedTuple):
    """`is_remote`: every read is a request to the Hugging Face hub."""

    matrices: dict[Key, Matrix]
    is_remote: bool = False

    @property
    def layers(self) -> set[int]:
        return {key.layer for key in self.matrices if key.layer is not None}


def open_checkpoint(source: str | Path) -> Checkpoint | None:
    """The weights that go with a MODEL, or None if it has none. Call it under `naming`."""
    path = Path(source).expanduser()
    if not path.exists():
        return None if str(source).lower() in preset_names() else _on_hub(str(source))
    if is_gguf(path):
        return _checkpoint(_local_gguf(path))
    directory = path if path.is_dir() else path.parent
    config = directory / "config.json"
    if files := sorted(directory.glob("[!.]*.safetensors")):
        readers = [file_reader(file) for file in files]
        return _checkpoint(_safetensors_matrices(readers, lambda: config))
    # Beside a real config, a GGUF is a conversion, and not the model's own weights.
    if path.is_dir() and len(models := gguf_models(path)) == 1 and not _describes_a_model(config):
        return _checkpoint(_local_gguf(models[0]))
    return None


def _describes_a_model(config: Path) -> bool:
    """Repositories of GGUF files often hold a config.json with nothing but the model's type."""
    return config.is_file() and b"hidden_size" in config.read_bytes()


def _checkpoint(named: Iterable[tuple[str, Matrix]], is_remote: bool = False) -> Checkpoint | None:
    matrices = {key: matrix for name, matrix in named if (key := _key(name))}
    return Checkpoint(matrices, is_remote) if matrices else None


def _key(name: str) -> Key | None:
    stem, _, kind = name.rpartition(".")
    if kind not in ("weight", "bias") or _OTHER_PART.search(stem):
        return None
    if _EMBEDDING.search(stem):
        return Key(None, "embedding", kind == "bias")
    found = _IN_LAYER.search(stem)
    if found and found[2] in _ROLES:
        return Key(int(found[1]), _ROLES[found[2]], kind == "bias")
    return None


def _safetensors_matrices(
    readers: Sequence[ReadBytes], find_config: Callable[[], Path]
) -> Iterator[tuple[str, Matrix]]:
    """`find_config` is called only if MLX packed some of the weights."""
    stored: dict[str, StoredRows] = {}
    packed: dict[str, int] = {}
    for read in readers:
        for name, entry in tensorfile.read_header(read).items():
            if (dtype := entry.dtype) is None or not entry.shape:
                continue
            stored[name] = partial(_stored_rows, read, entry, dtype)
            if entry.type_code == "U32" and _key(name):
                packed[name] = entry.shape[0]
            elif dtype.kind not in "biu":
                yield name, plain_matrix(read, entry.start, entry.shape, dtype)
    quantization = _mlx_quantization(find_config()) if packed else {}
    for name, rows in packed.items():
        if matrix := mlx_matrix(name.removesuffix(".weight"), rows, stored, quantization):
            yield name, matrix


def _stored_rows(
    read: ReadBytes, entry: TensorEntry, dtype: np.dtype[Any], start: int, stop: int
) -> Array:
    row_bytes = (entry.stop - entry.start) // entry.shape[0]
    return np.asarray(byte_rows(read, entry.start, row_bytes)(start, stop).view(dtype))


class _MlxConfig(msgspec.Struct):
    quantization: dict[str, Any] = {}


def _mlx_quantization(config: Path) -> dict[str, Any]:
    try:
        return msgspec.json.decode(config.read_text("utf-8-sig"), type=_MlxConfig).quantization
    except (OSError, msgspec.MsgspecError) as error:
        raise InputError("its weights are packed, and config.json does not say how") from error


def _gguf_parts(first: str, names: Iterable[str]) -> list[str]:
    """The files of a model that may be split, from the name of its first one."""
    split = _SPLIT.search(first)
    if split is None:
        return [first]
    return sorted(n for n in names if n.startswith(first[: split.start()]) and split[1] in n)


def _local_gguf(path: Path) -> Iterator[tuple[str, Matrix]]:
    for name in _gguf_parts(path.name, (each.name for each in path.parent.iterdir())):
        part = path.with_name(name)
        size, places = part.stat().st_size, read_header(part).places
        within = [place.offset < size for place in places.values()]
        if not any(within):
            continue  # a header alone
        if not all(within):
            raise InputError("the file ends before its weights do")
        yield from _gguf_matrices(file_reader(part), places)


def _gguf_matrices(read: ReadBytes, places: Mapping[str, Place]) -> Iterator[tuple[str, Matrix]]:
    for name, place in places.items():
        if _key(name):
            yield name, Matrix(place.shape[-1], partial(_gguf_rows, read, place))


def _gguf_rows(
    read: ReadBytes, place: Place, start: int, stop: int, columns: int | None = None
) -> Array:
    stored, width = ggml_type(place.kind), math.prod(place.shape[:-1])
    rows = byte_rows(read, place.offset, stored.bytes_for(width))(start, stop)
    values = stored.decode(rows[:, : stored.bytes_for(columns or width)])
    return values[:, :columns].astype("float32")


def _on_hub(hub_id: str) -> Checkpoint | None:
    """From the local cache where a file is there, and otherwise by ranges of the hub's files."""
    repository = HubRepository(hub_id)
    names = repository.listing.names
    wants_gguf = repository.gguf_choice or not has_checkpoint(names)
    if wants_gguf and (first := repository.gguf_model()):
        files = _gguf_parts(first, names)
        matrices = [
            matrix
            for file in files
            for matrix in _gguf_matrices(
                partial(repository.read, file), read_hub_header(repository, file).places
            )
        ]
    else:
        files = [name for name in names if re.fullmatch(r"model[^/]*\.safetensors", name)]
        readers = [partial(repository.read, file) for file in files]
        matrices = list(_safetensors_matrices(readers, lambda: repository.download("config.json")))
    if not repository.listing.is_complete and not _are_all_parts(files):
        raise InputError("the hub cannot be reached, and its weights are not all in the cache")
    return _checkpoint(matrices, is_remote=not all(map(repository.cached, files)))


def _are_all_parts(files: Sequence[str]) -> bool:
    """A name such as model-00001-of-00003 says how many there must be."""
    counts = (re.search(r"-of-(\d+)", file) for file in files)
    return len(files) >= max((int(count[1]) for count in counts if count), default=1)
