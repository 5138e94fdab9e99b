"""Telling a saved cache from a model, and opening it."""

import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ropecheck.audit.cache.dumped_keys import read_dumped_keys
from ropecheck.audit.cache.llama_cpp import read_llama_cpp_cache
from ropecheck.audit.cache.llama_state import is_state_file
from ropecheck.audit.cache.saved import SavedCache
from ropecheck.audit.expectation import Expectation
from ropecheck.core.errors import InputError
from ropecheck.core.files import naming
from ropecheck.core.tensorfile import read_header
from ropecheck.dumps.reading import split_name
from ropecheck.models.files import file_names, find_export, is_gguf
from ropecheck.models.weights.rows import file_reader

_ARRAYS = (".npy", ".npz", ".pt")
_RAW = (".bin", ".raw", ".f32", ".f16", ".bf16")


def is_saved_cache(target: object) -> bool:
    """Whether an audit's target is saved keys, and not a model for an engine to run."""
    if not isinstance(target, str | Path):
        # A model of MLX is a mapping of arrays too, but it can be called.
        is_arrays = isinstance(target, Mapping | list | tuple) or hasattr(target, "shape")
        return is_arrays and not callable(target)
    path = split_name(target)[0].expanduser()
    suffix = path.suffix.lower()
    with naming(path):
        if not path.is_file() or is_gguf(path):
            return False
        if is_state_file(path) or suffix in _ARRAYS:
            return True
        if suffix == ".safetensors":
            return _holds_no_weights(path)
        export = find_export(file_names(path.parent)) if suffix == ".bin" else None
        is_exported = export is not None and Path(export.file).stem == path.stem
        return suffix in _RAW and not is_exported and not zipfile.is_zipfile(path)


def _holds_no_weights(path: Path) -> bool:
    try:
        return not any(name.endswith(".weight") for name in read_header(file_reader(path)))
    except InputError:
        return False


def open_cache(
    target: Any, expectation: Expectation, dtype: str | None, stored_as: str | None
) -> SavedCache:
    """`dtype` is that of raw values, and `stored_as` the format that dumped keys were kept in."""
    if isinstance(target, str | Path):
        path = Path(target).expanduser()
        with naming(target):
            if path.is_file() and is_state_file(path):
                if dtype or stored_as:
                    raise InputError("it states its own types; leave out --dtype and --stored-as")
                return read_llama_cpp_cache(path, expectation)
        target = path
    cache = read_dumped_keys(target, expectation, dtype)
    layers = {index: layer._replace(stored_as=stored_as) for index, layer in cache.layers.items()}
    return cache._replace(layers=layers)
