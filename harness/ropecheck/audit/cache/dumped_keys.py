"""Keys that any engine dumped: one tensor for all layers, or one for each."""

import re
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np

from ropecheck.audit.cache.saved import SavedCache, SavedLayer
from ropecheck.audit.expectation import Expectation
from ropecheck.core.arrays import Array
from ropecheck.core.errors import InputError
from ropecheck.core.files import naming
from ropecheck.dumps.dtypes import as_floats
from ropecheck.dumps.names import numbers_in, role_of
from ropecheck.dumps.reading import RawFormat, read_dump, split_name, tensors_within
from ropecheck.models import Model

# Files are mapped and read a part at a time, so they may be far larger than a case.
_MAX_BYTES, _MAX_UNPACKED_ELEMENTS = 1 << 40, 1 << 28
_TYPE_OF_SUFFIX = {".f16": "float16", ".bf16": "bfloat16"}
_ALWAYS_NAMED = (".npz", ".safetensors")
# The number in a type or a version, as in `keys_f16` and `k_v2`.
_NO_LAYER = re.compile(r"(?<![a-z])(?:b?f|fp|b?float)(?:8|16|32|64)(?!\d)|(?<=_)v\d+$")


def read_dumped_keys(target: Any, expectation: Expectation, dtype: str | None) -> SavedCache:
    """Row t of each layer is at position t. Values are used too, if they are there by name."""
    model, layers = expectation.model, expectation.model.layers
    if isinstance(target, Path):
        dtype = dtype or _TYPE_OF_SUFFIX.get(target.suffix.lower())
        count = len(layers) - len(expectation.sharing_layers)
        shape = (count, -1, model.kv_heads, model.specs[0].head_dim) if layers else None
        raw = RawFormat(shape, dtype or "float32")
        tensors = read_dump(target, raw, _MAX_UNPACKED_ELEMENTS, _MAX_BYTES)
        file = split_name(target)[0]
        # A nameless tensor takes its file's stem, whose number may be that of a run or a model.
        is_named = file.suffix.lower() in _ALWAYS_NAMED or list(tensors) != [file.stem]
    else:
        is_named = True
        tensors = dict(tensors_within(target))
    with naming(target) if isinstance(target, Path) else nullcontext():
        keys, values = _keys_and_values(tensors)
        by_layer, values_by_layer = (
            _by_layer(each, expectation, dtype, is_named=is_named) for each in (keys, values)
        )
        if not by_layer:
            raise InputError("it holds no keys")
        saved = {
            index: _layer(k, values_by_layer.get(index)) for index, k in sorted(by_layer.items())
        }
        if len({len(layer.positions) for layer in saved.values()}) > 1:
            raise InputError("its layers hold different numbers of tokens")
        rotating = expectation.rotating_layers
        if sorted(saved) == list(range(len(rotating))):
            saved = {rotating[index]: layer for index, layer in saved.items()}
        if layers and max(saved) >= len(layers):
            raise InputError(
                f"it holds layer {max(saved)}, but the model has {len(layers)} layers; is --model "
                "the right one?"
            )
    return SavedCache("dumped keys", saved)


def _keys_and_values(tensors: dict[str, Array]) -> tuple[dict[str, Array], dict[str, Array]]:
    if len(tensors) == 1:
        return tensors, {}
    roles = {name: role_of(name) for name, tensor in tensors.items() if tensor.ndim >= 2}
    # transformers' older caches are a pair of a key and a value for each layer.
    if all(len(numbers_in(name)) == 2 and not role for name, role in roles.items()):
        roles = {name: role_of(f"key_values.{name}") for name in roles}
    wanted = "k" if "k" in roles.values() else None
    keys, values = (
        {name: tensors[name] for name, role in roles.items() if role == each}
        for each in (wanted, "v")
    )
    return keys, values


def _layer_number(name: str) -> int | None:
    return next(iter(numbers_in(_NO_LAYER.sub("", name.lower()))), None)


def _by_layer(
    tensors: dict[str, Array], expectation: Expectation, dtype: str | None, *, is_named: bool
) -> dict[int, Array]:
    """Each as `[tokens, heads, width]`. A number in a name is that of the layer.

    A lone layer with no number is the first one that rotates.
    """
    model = expectation.model
    tensors = {name: as_floats(tensor, dtype) for name, tensor in tensors.items()}
    if len(tensors) == 1:
        ((name, tensor),) = tensors.items()
        # numpy calls a tensor arr_0 if it was given no name.
        number = _layer_number(name) if is_named and name != "arr_0" else None
        token_shape = (model.kv_heads, model.specs[0].head_dim)
        has_heads_first = number is not None and tensor.shape[::2] == token_shape
        is_flat = tensor.ndim == 3 and tensor.shape[1:] != token_shape and not has_heads_first
        if (tensor.ndim > 3 or is_flat) and len(tensor) > 1:
            return dict(enumerate(_tokens_first(layer, model, name) for layer in tensor))
        first = next(iter(expectation.rotating_layers), 0)
        return {first if number is None else number: _tokens_first(tensor, model, name)}
    layers = {}
    for name, tensor in tensors.items():
        number = _layer_number(name)
        if number is None or number in layers:
            raise InputError(f"cannot tell which layer {name} is; put its number first in its name")
        layers[number] = _tokens_first(tensor, model, name)
    return layers


def _tokens_first(tensor: Array, model: Model, name: str) -> Array:
    """From `[tokens, heads, width]`, `[tokens, heads · width]` or `[1, heads, tokens, width]`."""
    shape, heads = list(tensor.shape), model.kv_heads
    is_batched = tensor.ndim == 4 and len(tensor) == 1
    if is_batched or (tensor.ndim == 3 and len(tensor) == 1):
        tensor = tensor[0]
    if tensor.ndim == 2 and tensor.size:
        is_latent = model.specs[0].rotary_offset and tensor.shape[1] % model.specs[0].head_dim
        width = tensor.shape[1] // (1 if is_latent else heads)
        if width and tensor.shape[1] % width == 0:
            return tensor.reshape(len(tensor), -1, width)
    elif tensor.ndim == 3 and tensor.size:
        has_heads_first = len(tensor) == heads and (is_batched or tensor.shape[1] != heads)
        return tensor.swapaxes(0, 1) if has_heads_first else tensor
    raise InputError(f"{name} has a layer of shape {shape}; expected [tokens, {heads}, head_dim]")


def _layer(keys: Array, values: Array | None) -> SavedLayer:
    has_values = values is not None and len(values) == len(keys)
    return SavedLayer(
        np.arange(len(keys)),
        keys.__getitem__,
        values.__getitem__ if values is not None and has_values else None,
    )
