"""MLX: a model of mlx-lm, with caches that note what each layer hands them."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import mlx.core as mx
import numpy as np
from mlx_lm.models import cache as caches
from mlx_lm.utils import load_model

from ropecheck.audit.engine import EngineRequest, Loaded, token_for
from ropecheck.audit.reading import Attended, Reading, joined
from ropecheck.audit.schedule import Recorder, Schedule, SequenceReading
from ropecheck.audit.targets import hub_id, is_named
from ropecheck.core.arrays import Array, numpy_dtype
from ropecheck.core.errors import InputError, Unsupported


class _Update(NamedTuple):
    """One update of a layer's cache. Each tensor is `[batch, heads, tokens, width]`.

    `fetched` has the keys and values of all the tokens that the layer then attends to.
    """

    keys: Any
    values: Any
    fetched: tuple[Any, Any]


def open_engine(request: EngineRequest) -> "Mlx":
    if request.device:
        if request.device not in ("cpu", "gpu"):
            raise InputError(f"MLX's devices are cpu and gpu, got {request.device!r}")
        mx.set_default_device(mx.Device(getattr(mx, request.device)))
    if not is_named(request.target):
        if request.dtype:
            raise InputError("a loaded model is audited as it is, so it takes no dtype")
        return Mlx(request.target)
    # A release that would run a checkpoint's own code lacks this argument, and so fails here.
    model, _ = load_model(_directory(request.target), trust_remote_code=False)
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
        self._inputs: dict[int, Any] = {}
        layers = _key_caches(caches.make_prompt_cache(model)).values()
        sizes = [getattr(each, key, 0) for each in layers for key in ("max_size", "chunk_size")]
        windows = tuple(sorted(set(filter(None, sizes))))
        self.loaded = Loaded(f"MLX {version('mlx')}", self._token, one_by_one=True, windows=windows)
        self._at(0)  # a model that does not run at all has no fault in its rotation

    def alone(self, positions: Array, length: int | None) -> Reading:
        try:
            return joined([self._at(position) for position in positions.tolist()])
        except (ValueError, IndexError, TypeError, AttributeError) as error:
            # MLX has no table that could be too short. It is the made-up cache that does not fit.
            raise Unsupported(f"this model does not run with an empty past: {error}") from error

    def _at(self, position: int) -> Reading:
        """The cache is told that it has seen `position` tokens, and has kept none of them."""
        cache, updates = caches.make_prompt_cache(self._model), dict[int, _Update]()
        for layer, keys in _key_caches(cache).items():
            keys.offset = position
            if hasattr(keys, "start_position"):
                keys.start_position = position  # Llama 4 builds its mask from this one on
            _note_updates(keys, layer, updates, keep=False)
        return self._run([[self._token]], cache, updates)

    def sequence(self, schedule: Schedule, length: int | None) -> SequenceReading:
        if schedule.packed:
            raise Unsupported("mlx-lm pads a batch, and does not pack it")
        if schedule.shifts_context:
            raise Unsupported("mlx-lm does not shift a cache")
        cache, updates = caches.make_prompt_cache(self._model), dict[int, _Update]()
        if schedule.padding:
            cache = _left_padded(cache, schedule.padding)
        for layer, keys in _key_caches(cache).items():
            _note_updates(keys, layer, updates, keep=True)
        recorder, rows = Recorder(schedule), 2 if schedule.padding else 1
        for number, size in enumerate(schedule.calls):
            dropped = len(schedule.dropped) if number == len(schedule.prompt_calls) else 0
            if dropped and caches.trim_prompt_cache(cache, dropped) != dropped:
                raise Unsupported("this model's cache cannot be trimmed")
            for layer, attended in self._run([[self._token] * size] * rows, cache, updates).items():
                recorder.wrote_in_call(layer, number, attended)
        for layer, keys in _key_caches(cache).items():
            if layer in updates and not schedule.padding:
                k, v = (_in_order(keys, tensor) for tensor in updates[layer].fetched)
                recorder.holds_latest(layer, Attended(k, v))
        return recorder.reading()

    def _run(
        self, tokens: list[list[int]], cache: list[Any], updates: dict[int, _Update]
    ) -> Reading:
        with _same_input(self._model, self._inputs):
            self._model(mx.array(tokens), cache=cache)
        mx.eval([list(update) for update in updates.values()])
        return {
            layer: Attended(_last_row(update.keys), _last_row(update.values))
            for layer, update in updates.items()
        }

    def close(self) -> None:
        del self._model


@contextmanager
def _same_input(model: Any, inputs: dict[int, Any]) -> Iterator[None]:
    """Give each attention module the same input for every token: the first that it ever got.

    Attention sinks and recurrent layers would make it drift otherwise. MLX has no hooks, so the
    modules get a subclass for the duration.
    """

    def with_same_input(original: Any) -> type:
        def call(module: Any, x: Any, *rest: Any, **named: Any) -> Any:
            if isinstance(x, mx.array) and x.ndim == 3:
                first = inputs.setdefault(id(module), x[0, 0])
                # It stays dependent on x, so that MLX's lazy evaluation still runs every layer.
                x = mx.depends(mx.contiguous(mx.broadcast_to(first, x.shape)), x)
            return original.__call__(module, x, *rest, **named)

        return type(original.__name__, (original,), {"__call__": call})

    modules = [each for each in model.modules() if "Attention" in type(each).__name__]
    subclasses = {original: with_same_input(original) for original in set(map(type, modules))}
    with ExitStack() as stack:
        for module in {id(each): each for each in modules}.values():
            stack.callback(object.__setattr__, module, "__class__", type(module))
            object.__setattr__(module, "__class__", subclasses[type(module)])
        yield


def _key_caches(cache: list[Any]) -> dict[int, Any]:
    """The caches that hold keys, by layer. A layer with several has its attention's first."""
    found = {}
    for layer, entry in enumerate(cache):
        parts = entry.caches if isinstance(entry, caches.CacheList) else [entry]
        if holding := [part for part in parts if hasattr(part, "update_and_fetch")]:
            found[layer] = holding[0]
    return found


def _note_updates(cache: Any, layer: int, updates: dict[int, _Update], *, keep: bool) -> None:
    """Unless it keeps them, the cache hands a token's own key back, so that it attends alone."""
    update = cache.update_and_fetch

    def noting(keys: Any, values: Any) -> Any:
        if keep:
            fetched = update(keys, values)
        else:
            fetched = cache.keys, cache.values = keys, values
        updates[layer] = _Update(keys, values, fetched)
        return fetched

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


def _in_order(cache: Any, fetched: Any) -> Array:
    """A sliding window is a ring, after the `keep` first tokens that it never drops."""
    if not isinstance(cache, caches.RotatingKVCache):
        return _last_row(fetched)
    return _last_row(cache._temporal_order(fetched))[cache.keep :]


def _last_row(tensor: Any) -> Array:
    dtype = numpy_dtype(str(tensor.dtype).removeprefix("mlx.core."))
    return np.array(tensor[-1].swapaxes(0, 1).astype(mx.float32)).astype(dtype)
