"""MLX: a model of mlx-lm, with caches that note what each layer hands them."""

from importlib.metadata import version
from pathlib import Path
from typing import Any

import mlx.core as mx
import numpy as np
from mlx_lm.models import cache as caches
from mlx_lm.utils import load_model

from ropecheck.audit.engine import (
    Attended,
    Loaded,
    Reading,
    Request,
    Schedule,
    joined,
    one_by_one,
    taken,
    token_for,
)
from ropecheck.audit.targets import hub_id, is_named
from ropecheck.core.arrays import Array, numpy_dtype
from ropecheck.core.errors import InputError, Unsupported

# A layer's keys and values, each `[batch, heads, tokens, width]`, by its index.
Writes = dict[int, tuple[Any, Any]]


def open_engine(request: Request) -> "Mlx":
    if request.device:
        if request.device not in ("cpu", "gpu"):
            raise InputError(f"MLX's devices are cpu and gpu, got {request.device!r}")
        mx.set_default_device(mx.Device(getattr(mx, request.device)))
    if not is_named(request.target):
        if request.dtype:
            raise InputError("a loaded model is audited as it is, so it takes no dtype")
        return Mlx(request.target)
    model, _ = load_model(_directory(request.target))
    if request.dtype:
        model.set_dtype(getattr(mx, request.dtype))
    return Mlx(model)


def _directory(target: str | Path) -> Path:
    name, revision = hub_id(target)
    if Path(name).exists():
        return Path(name)
    from huggingface_hub import snapshot_download

    return Path(
        snapshot_download(name, revision=revision, allow_patterns=["*.json", "model*.safetensors"])
    )


class Mlx:
    def __init__(self, model: Any) -> None:
        self._model = model
        embeddings = (module for module in model.modules() if "Embedding" in type(module).__name__)
        sizes = [module.weight.shape[0] for module in embeddings if "weight" in module]
        self._token = token_for(max(sizes))
        self.loaded = Loaded(f"MLX {version('mlx')}", self._token, one_by_one=True)
        self._at(0)  # a model that does not run at all has no fault in its rotation

    def alone(self, positions: Array, length: int | None) -> Reading:
        return one_by_one(self._at, positions)

    def _at(self, position: int) -> Reading:
        cache, writes = caches.make_prompt_cache(self._model), Writes()
        for layer, keys in _key_caches(cache).items():
            keys.offset = position
            _note_writes(keys, layer, writes, keep=False)
        return self._run([[self._token]], cache, writes)

    def sequence(self, schedule: Schedule, length: int | None) -> Reading:
        cache, writes = caches.make_prompt_cache(self._model), Writes()
        rows = 1
        if schedule.padding:
            rows, cache = 2, _left_padded(cache, schedule.padding)
        for layer, keys in _key_caches(cache).items():
            _note_writes(keys, layer, writes, keep=True)
        calls = [self._run([[self._token] * size] * rows, cache, writes) for size in schedule.calls]
        return taken(joined(calls), slice(schedule.padding, None))

    def _run(self, tokens: list[list[int]], cache: list[Any], writes: Writes) -> Reading:
        self._model(mx.array(tokens), cache=cache)
        mx.eval(list(writes.values()))
        return {layer: _attended(*written) for layer, written in writes.items()}

    def close(self) -> None:
        del self._model


def _key_caches(cache: list[Any]) -> dict[int, Any]:
    """The caches that hold keys, by layer. A layer with several has its attention's first."""
    found = {}
    for layer, entry in enumerate(cache):
        parts = entry.caches if isinstance(entry, caches.CacheList) else [entry]
        if holding := [part for part in parts if hasattr(part, "update_and_fetch")]:
            found[layer] = holding[0]
    return found


def _note_writes(cache: Any, layer: int, writes: Writes, *, keep: bool) -> None:
    """Unless it keeps them, the cache hands a token's own key back, so that it attends alone."""
    update = cache.update_and_fetch

    def noting(keys: Any, values: Any) -> Any:
        writes[layer] = keys, values
        if keep:
            return update(keys, values)
        cache.keys, cache.values = keys, values
        return keys, values

    cache.update_and_fetch = noting
    if not keep:
        cache.make_mask = lambda *_, **__: None


def _left_padded(cache: list[Any], padding: int) -> list[Any]:
    if not all(hasattr(entry, "merge") for entry in cache):
        raise Unsupported("this model's cache takes no batch")
    batched = [entry.merge([entry, entry]) for entry in cache]
    for keys in _key_caches(batched).values():
        keys.prepare(left_padding=[0, padding])
    return batched


def _attended(keys: Any, values: Any) -> Attended:
    return Attended(_last_row(keys), _last_row(values))


def _last_row(tensor: Any) -> Array:
    dtype = numpy_dtype(str(tensor.dtype).removeprefix("mlx.core."))
    return np.array(tensor[-1].swapaxes(0, 1).astype(mx.float32)).astype(dtype)
