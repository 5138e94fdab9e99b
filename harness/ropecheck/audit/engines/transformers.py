"""transformers: what each layer hands to its attention function, or else what the cache holds."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
import transformers

from ropecheck.audit.engine import EngineRequest, Loaded, token_for
from ropecheck.audit.engines.transformers_feeding import Feeder, caches_in
from ropecheck.audit.engines.transformers_hooks import (
    AttentionCall,
    left_unchanged,
    quiet,
    same_input,
    to_numpy,
    watching_attention,
)
from ropecheck.audit.reading import Attended, Reading
from ropecheck.audit.schedule import Recorder, Schedule, SequenceReading
from ropecheck.audit.targets import hub_id, is_named
from ropecheck.core.arrays import Array
from ropecheck.core.errors import InputError, Unsupported

_WINDOW_KEYS = ("sliding_window", "attention_chunk_size", "attention_window_size")
# Turns a tensor `[batch, heads, tokens, width]` into `[tokens, heads, width]`.
_Pick = Callable[[Any], Any]


def open_engine(request: EngineRequest) -> "Transformers":
    if is_named(request.target):
        return Transformers(_load(request))
    if request.device or request.dtype:
        raise InputError("a loaded model is audited as it is, so it takes no device or dtype")
    model = request.target
    if getattr(getattr(model, "active_peft_config", None), "is_prompt_learning", False):
        # PEFT's prompt and prefix tuning drop or shift position_ids. The base model rotates.
        return Transformers(model.get_base_model(), scope=("no virtual tokens",))
    return Transformers(model)


def _load(request: EngineRequest) -> Any:
    name, revision = hub_id(request.target)
    source = {"revision": revision, "trust_remote_code": False}
    with quiet():
        config = transformers.AutoConfig.from_pretrained(name, **source)
        named = (getattr(transformers, kind, None) for kind in config.architectures or ())
        model_class = next(filter(None, named), transformers.AutoModelForCausalLM)
        dtype = getattr(torch, request.dtype) if request.dtype else "auto"
        model = model_class.from_pretrained(name, dtype=dtype, **source)
    return model.to(request.device) if request.device else model


class Transformers:
    """A compiled model gets no hooks, since torch.compile would keep them in the model's graphs.

    Only its cache is read, as is that of a model with attention code of its own.
    """

    def __init__(self, model: Any, scope: tuple[str, ...] = ()) -> None:
        self._model = model
        config = model.config.get_text_config()
        token = token_for(config.vocab_size)
        self._feeder = Feeder(model, token)
        self._inputs: dict[Any, Any] = {}
        attending: list[Any] = []
        with ExitStack() as stack:
            stack.enter_context(left_unchanged(model))
            if not self._feeder.is_compiled:
                stack.enter_context(
                    watching_attention(model, lambda it: attending.append(it.module))
                )
            outputs = self._feeder.lone_tokens(np.zeros(1, np.int64))
        # How often each attention module attends in one forward pass.
        self._attention = Counter(attending)
        self._layers = _layer_numbers(attending, getattr(config, "num_hidden_layers", 0))
        caches = caches_in(outputs).values()
        windows = (getattr(config, key, None) for key in _WINDOW_KEYS)
        self.loaded = Loaded(
            f"transformers {transformers.__version__}",
            token,
            takes_axes=True,
            # RecurrentGemma keeps its cache to itself.
            has_cache=any(map(_has_tokens, caches)) if caches else model.can_generate(),
            windows=tuple(window for window in windows if isinstance(window, int) and window > 0),
            scope=scope,
        )

    @contextmanager
    def _watched(self, note: Callable[[int, int, AttentionCall], None]) -> Iterator[None]:
        """`note` gets the layer, the number of the forward pass, and the attention call."""
        calls: Counter[Any] = Counter()

        def note_layer(call: AttentionCall) -> None:
            number, repeat = divmod(calls[call.module], self._attention[call.module] or 1)
            calls[call.module] += 1
            if (layer := self._layers.get((call.module, repeat))) is not None:
                note(layer, number, call)

        with ExitStack() as stack:
            stack.enter_context(left_unchanged(self._model))
            if self._attention:
                stack.enter_context(same_input(self._attention, self._inputs))
                stack.enter_context(watching_attention(self._model, note_layer))
            yield

    def alone(self, positions: Array, length: int | None) -> Reading:
        reading: Reading = {}

        def note(layer: int, _: int, call: AttentionCall) -> None:
            if call.query.shape[-2] != 1:
                raise Unsupported("the model adds tokens of its own to those that it is given")
            reading[layer] = _attended(
                _own_keys(call, 1, 1, is_static=False), lambda x: x[:, :, -1]
            )

        with self._watched(note):
            outputs = self._feeder.lone_tokens(positions)
        return reading if self._attention else _cached(outputs, lambda x: x[:, :, 0])

    def sequence(self, schedule: Schedule, length: int | None) -> SequenceReading:
        recorder, calls, storage = Recorder(schedule), schedule.calls, self._feeder.storage

        def note(layer: int, number: int, call: AttentionCall) -> None:
            if number >= len(calls) or call.query.shape[-2] < calls[number]:
                raise Unsupported("the model splits the sequence into calls of its own")
            dropped = len(schedule.dropped) if number >= len(schedule.prompt_calls) else 0
            filled = sum(calls[: number + 1]) - dropped
            call = _own_keys(call, filled, calls[number], is_static=self._feeder.has_static_cache)
            written = _attended(call, lambda x: _last_row(x)[-calls[number] :])
            # A quantised cache hands the first call's keys on as they came.
            written = written._replace(storage=storage if number else None)
            recorder.wrote_in_call(layer, number, written)
            # Keys beyond the sequence's own cannot be matched to its tokens.
            if number == len(calls) - 1 and call.key.shape[-2] <= filled:
                held = to_numpy(_last_row(call.key))
                recorder.holds_latest(layer, Attended(held, storage=storage))

        with self._watched(note):
            outputs = self._feeder.sequence(schedule)
        if not self._attention:
            if storage is not None:
                raise Unsupported("the audit cannot read this model's quantised cache")
            filled = sum(calls) - len(schedule.dropped)
            for layer, held in _cached(outputs, lambda x: _last_row(x)[:filled]).items():
                recorder.holds_latest(layer, held)
        return recorder.reading()._replace(warm_up=max(map(_warm_up, self._attention), default=0))

    def close(self) -> None:
        del self._model


def _layer_numbers(attending: list[Any], layers: int) -> dict[tuple[Any, int], int]:
    """The layer of an attention call, by its module and how often that has attended before it.

    `attending` has the module of each call in one forward pass. A layer may attend several times,
    and then its first call counts. But HRM's config counts each repeat as a layer of its own.
    """
    modules = list(dict.fromkeys(attending))
    if len(modules) < len(attending) == layers:
        return {(each, attending[:at].count(each)): at for at, each in enumerate(attending)}
    indices = [getattr(module, "layer_idx", None) for module in modules]
    are_numbered = all(isinstance(index, int) and index >= 0 for index in indices)
    first: dict[int, Any] = {}
    for order, module in enumerate(modules):
        first.setdefault(module.layer_idx if are_numbered else order, module)
    return {(module, 0): layer for layer, module in first.items()}


def _warm_up(attention: Any) -> int:
    """How many earlier tokens reach a token's key through convolutions, as in ZAYA."""
    convolutions = (each for each in attention.modules() if isinstance(each, torch.nn.Conv1d))
    return sum((each.kernel_size[0] - 1) * each.dilation[0] for each in convolutions)


def _own_keys(call: AttentionCall, filled: int, new: int, *, is_static: bool) -> AttentionCall:
    """Keep the keys of real tokens. `filled` tokens are in the sequence, `new` of them just now.

    A static cache has empty slots after them, and some layers append compressed keys.
    """
    if getattr(call.module, "compressor", None) and (window := call.module.sliding_window):
        filled = min(filled, window - 1 + new)
    elif not is_static:
        return call
    return call._replace(key=call.key[..., :filled, :], value=call.value[..., :filled, :])


def _last_row(tensor: Any) -> Any:
    return tensor[-1].transpose(0, 1)


def _attended(call: AttentionCall, pick: _Pick) -> Attended:
    k, v, q = (to_numpy(pick(x)) for x in (call.key, call.value, call.query))
    return Attended(k, v, q, call.scale)


def _has_tokens(cache: Any) -> bool:
    """Gradient checkpointing leaves a model's cache empty."""
    return not getattr(cache, "layers", None) or any(map(_holds_keys, cache.layers))


def _holds_keys(layer: Any) -> bool:
    return getattr(layer, "keys", None) is not None and bool(layer.keys.numel())


def _cached(outputs: Any, pick: _Pick) -> Reading:
    cache = next(iter(caches_in(outputs).values()), None)
    return {
        index: Attended(to_numpy(pick(layer.keys)), to_numpy(pick(layer.values)))
        for index, layer in enumerate(getattr(cache, "layers", ()))
        if _holds_keys(layer)
    }
