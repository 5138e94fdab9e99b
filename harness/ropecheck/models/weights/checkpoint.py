"""Rows of a model's attention weights, from safetensors or GGUF. Nothing else is read."""

import json
import math
import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import IO, Any, Literal, NamedTuple

import numpy as np

from ropecheck.audit.targets import gguf_file, hub_id
from ropecheck.core.arrays import Array
from ropecheck.core.errors import InputError
from ropecheck.models import preset_names
from ropecheck.models.gguf.header import Place, read_header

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
_MAX_HEADER_BYTES = 100_000_000  # safetensors' own limit
_SAFETENSORS_TYPES = {
    "F64": "float64",
    "F32": "float32",
    "F16": "float16",
    "BF16": "bfloat16",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E5M2": "float8_e5m2",
    "U32": "uint32",
}
_GGML_FLOATS = {0: "float32", 1: "float16", 30: "bfloat16"}
_WORD_BITS = 32

Opener = Callable[[], IO[bytes]]


class Matrix(NamedTuple):
    """A stored tensor. A vector has one column.

    `read(start, stop)` gives those rows as float32. Unless `true_to_scale`, each block of them
    lacks a positive factor.
    """

    rows: int
    read: Callable[[int, int], Array]
    true_to_scale: bool = True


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
    if path.suffix.lower() == ".gguf":
        return _checkpoint(_gguf_matrices(path))
    directory = path if path.is_dir() else path.parent
    if files := sorted(directory.glob("[!.]*.safetensors")):
        openers = [_opener(file) for file in files]
        return _checkpoint(_safetensors_matrices(openers, _mlx_bits(directory)))
    if path.is_dir() and not (path / "config.json").exists() and any(path.glob("*.gguf")):
        return _checkpoint(_gguf_matrices(gguf_file(path)))
    return None


def _opener(path: Path) -> Opener:
    return lambda: path.open("rb")


def _checkpoint(named: Iterator[tuple[str, Matrix]], is_remote: bool = False) -> Checkpoint | None:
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


def _read_bytes(opener: Opener, offset: int, size: int) -> bytes:
    with opener() as file:
        file.seek(offset)
        data = file.read(size)
    if len(data) < size:
        raise InputError("a file of weights is cut short")
    return data


def _stored_rows(opener: Opener, offset: int, row_bytes: int, start: int, stop: int) -> Array:
    data = _read_bytes(opener, offset + start * row_bytes, (stop - start) * row_bytes)
    return np.frombuffer(data, np.uint8).reshape(stop - start, row_bytes)


def _dtype(name: str) -> np.dtype[Any]:
    import ml_dtypes

    return np.dtype(getattr(ml_dtypes, name, name))


def _plain(opener: Opener, offset: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Matrix:
    row_bytes = math.prod(shape[1:]) * dtype.itemsize

    def read(start: int, stop: int) -> Array:
        values = _stored_rows(opener, offset, row_bytes, start, stop).view(dtype)
        return values if dtype.kind == "u" else values.astype(np.float32)

    return Matrix(shape[0], read, true_to_scale=dtype.itemsize > 1)


def _safetensors_matrices(openers: list[Opener], bits: int | None) -> Iterator[tuple[str, Matrix]]:
    plain, packed = {}, {}
    for opener in openers:
        size = int.from_bytes(_read_bytes(opener, 0, 8), "little")
        if size > _MAX_HEADER_BYTES:
            raise InputError("a safetensors file is damaged; is it a Git LFS pointer?")
        for name, entry in json.loads(_read_bytes(opener, 8, size)).items():
            if name != "__metadata__" and entry["dtype"] in _SAFETENSORS_TYPES and entry["shape"]:
                dtype = _dtype(_SAFETENSORS_TYPES[entry["dtype"]])
                matrix = _plain(opener, 8 + size + entry["data_offsets"][0], entry["shape"], dtype)
                if dtype.kind == "u":
                    packed[name] = matrix
                else:
                    plain[name] = matrix
    yield from plain.items()
    for name, words in packed.items():
        scales, biases = (plain.get(name.removesuffix("weight") + x) for x in ("scales", "biases"))
        if bits and scales and biases:
            yield name, Matrix(words.rows, partial(_unpacked, words, scales, biases, bits))


def _mlx_bits(directory: Path) -> int | None:
    """The bits of each weight in a model that MLX quantised, if they all fill whole words."""
    config = directory / "config.json"
    try:
        bits = json.loads(config.read_bytes())["quantization"]["bits"]
    except (OSError, ValueError, KeyError, TypeError):
        return None
    return bits if bits in (2, 4, 8) else None


def _unpacked(
    words: Matrix, scales: Matrix, biases: Matrix, bits: int, start: int, stop: int
) -> Array:
    """MLX's affine format: the lowest bits come first, and each group has a scale and a bias."""
    shifts = np.arange(0, _WORD_BITS, bits, dtype=np.uint32)
    levels = (words.read(start, stop)[..., None] >> shifts) & ((1 << bits) - 1)
    scale, bias = scales.read(start, stop)[..., None], biases.read(start, stop)[..., None]
    groups = levels.reshape(*scale.shape[:2], -1).astype(np.float32)
    return np.reshape(groups * scale + bias, (stop - start, -1))


def _gguf_matrices(path: Path) -> Iterator[tuple[str, Matrix]]:
    parts = [path]
    if split := _SPLIT.search(path.name):
        siblings = sorted(path.parent.glob(f"*{split[1]}*"))
        parts = [part for part in siblings if part.name.startswith(path.name[: split.start()])]
    for part in parts:
        size, opener = part.stat().st_size, _opener(part)
        places = read_header(part).places
        within = [place.offset < size for place in places.values()]
        if not any(within):
            continue  # a header alone
        if not all(within):
            raise InputError("the file ends before its weights do")
        for name, place in places.items():
            if _key(name):
                yield name, _gguf_matrix(opener, place)


def _gguf_matrix(opener: Opener, place: Place) -> Matrix:
    shape = place.shape[::-1]
    if place.kind in _GGML_FLOATS:
        return _plain(opener, place.offset, shape, _dtype(_GGML_FLOATS[place.kind]))

    def read(start: int, stop: int) -> Array:
        try:
            import gguf
        except ImportError:
            raise InputError("quantised weights need: pip install 'ropecheck[gguf]'") from None
        try:
            kind = gguf.GGMLQuantizationType(place.kind)
            block, block_bytes = gguf.GGML_QUANT_SIZES[kind]
            rows = _stored_rows(opener, place.offset, shape[-1] // block * block_bytes, start, stop)
            return np.asarray(gguf.quants.dequantize(rows, kind))
        except NotImplementedError:
            raise InputError(f"the gguf package cannot read the type {kind.name}") from None

    return Matrix(shape[0], read)


def _on_hub(name: str) -> Checkpoint | None:
    """From the local cache if the weights are all there, and else by ranges of the hub's files."""
    import huggingface_hub as hub

    repository, revision = hub_id(name)
    files = hub.HfFileSystem()
    root = repository if revision is None else f"{repository}@{revision}"
    remote: list[str] = []

    def opener_of(file: str) -> Opener:
        cached = hub.try_to_load_from_cache(repository, file, revision=revision)
        if isinstance(cached, str):
            return _opener(Path(cached))
        remote.append(file)
        return partial(files.open, f"{root}/{file}", "rb", cache_type="none")

    try:
        openers = [opener_of(file) for file in _hub_files(repository, revision)]
        matrices = list(_safetensors_matrices(openers, None))
    except Exception as error:  # The hub's errors and its HTTP client's share no other base.
        raise InputError(f"the hub gave no weights ({type(error).__name__})") from error
    return _checkpoint(iter(matrices), is_remote=bool(remote))


def _hub_files(repository: str, revision: str | None) -> list[str]:
    import huggingface_hub as hub

    single = "model.safetensors"
    if isinstance(hub.try_to_load_from_cache(repository, single, revision=revision), str):
        return [single]
    names = hub.list_repo_files(repository, revision=revision)
    return [name for name in names if re.fullmatch(r"model[^/]*\.safetensors", name)]
