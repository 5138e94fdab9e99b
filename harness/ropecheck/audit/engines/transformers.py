"""transformers: what each layer hands to its attention function, or else what the cache holds."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
import transformers

from ropecheck.audit.engine import (
    Attended,
    Loaded,
    Reading,
    Request,
    Schedule,
    joined,
    taken,
    token_for,
)
from ropecheck.audit.engines.transformers_hooks import (
    Watcher,
    left_unchanged,
    quiet,
    same_input,
    to_numpy,
)
from ropecheck.audit.targets import hub_id, is_named
from ropecheck.core.arrays import Array
from ropecheck.core.errors import InputError, Unsupported


def open_engine(request: Request) -> "Transformers":
    if is_named(request.target):
        return Transformers(_load(request))
    if request.device or request.dtype:
        raise InputError("a loaded model is audited as it is, so it takes no device or dtype")
    # torch.compile wraps a model, and would trace the audit's hooks into it.
    return Transformers(getattr(request.target, "_orig_mod", request.target))


def _load(request: Request) -> Any:
    name, revision = hub_id(request.target)
    with quiet():
        config = transformers.AutoConfig.from_pretrained(
            name, revision=revision, trust_remote_code=False
        )
        named = (getattr(transformers, kind, None) for kind in config.architectures or ())
        model_class = next(filter(None, named), transformers.AutoModelForCausalLM)
        dtype = getattr(torch, request.dtype) if request.dtype else "auto"
        model = model_class.from_pretrained(name, revision=revision, dtype=dtype)
    return model.to(request.device) if request.device else model


def _every_row(tensor: Any) -> Any:
    return tensor[:, :, -1]


def _last_row(tensor: Any) -> Any:
    return tensor[-1].transpose(0, 1)


class Transformers:
    def __init__(self, model: Any) -> None:
        self._model = model
        embeddings = model.get_input_embeddings().weight
        self._token = token_for(model.config.get_text_config().vocab_size)
        # A model that is partly offloaded keeps its weights on no device.
        self._device = "cpu" if embeddings.is_meta else embeddings.device
        self._inputs: dict[Any, Any] = {}
        # The attention modules in their order, with how often each attends in one pass.
        self._attention: dict[Any, int] = {}
        with self._watched(_every_row) as watcher:
            self._forward(np.zeros(1, np.int64))
        self._attention = {module: len(calls) for module, calls in watcher.calls.items()}
        name = f"transformers {transformers.__version__}"
        self.loaded = Loaded(name, self._token, takes_axes=True)

    @contextmanager
    def _watched(self, pick: Callable[[Any], Any]) -> Iterator[Watcher]:
        watcher = Watcher(self._model, pick)
        with (
            left_unchanged(self._model),
            same_input(list(self._attention), self._inputs),
            watcher.watching(),
        ):
            yield watcher

    def _forward(self, positions: Array) -> Any:
        position_ids = torch.tensor(positions, device=self._device).unsqueeze(-1)
        input_ids = torch.full((positions.shape[-1], 1), self._token, device=self._device)
        return self._model(input_ids=input_ids, position_ids=position_ids, use_cache=True)

    def alone(self, positions: Array, length: int | None) -> Reading:
        with self._watched(_every_row) as watcher:
            outputs = self._forward(positions)
        return self._reading(watcher) if self._attention else _cached(outputs, _every_row)

    def sequence(self, schedule: Schedule, length: int | None) -> Reading:
        feed = self._generate if self._model.can_generate() else self._step
        with self._watched(_last_row) as watcher:
            outputs = feed(schedule)
        reading = self._reading(watcher) if self._attention else _cached(outputs, _last_row)
        return taken(reading, slice(schedule.padding, None))

    def _generate(self, schedule: Schedule) -> Any:
        width = schedule.padding + schedule.prompt
        mask = torch.ones((2 if schedule.padding else 1, width), dtype=torch.long)
        mask[-1, : schedule.padding] = 0
        # The last token that is generated is never fed.
        steps = schedule.decoded + 1
        return self._model.generate(
            input_ids=torch.full_like(mask, self._token).to(self._device),
            attention_mask=mask.to(self._device),
            prefill_chunk_size=schedule.chunk if schedule.chunk < width else None,
            prefix_allowed_tokens_fn=lambda *_: [self._token],
            max_new_tokens=steps,
            min_new_tokens=steps,
            **_PLAIN_GENERATION,
        )

    def _step(self, schedule: Schedule) -> Any:
        """For a model with no head, which takes its positions from the length of its cache."""
        if schedule.padding:
            raise Unsupported("this class of model leaves them to its caller")
        past: dict[str, Any] = {}
        for tokens in schedule.calls:
            input_ids = torch.full((1, tokens), self._token, device=self._device)
            outputs = self._model(input_ids=input_ids, use_cache=True, **past)
            if not (past := _caches(outputs)):
                raise Unsupported("this class of model returns no cache")
        return outputs

    def _reading(self, watcher: Watcher) -> Reading:
        indices = [getattr(module, "layer_idx", None) for module in self._attention]
        numbered = all(isinstance(index, int) and index >= 0 for index in indices)
        reading: Reading = {}
        for order, (module, per_pass) in enumerate(self._attention.items()):
            layer = module.layer_idx if numbered else order
            if layer not in reading and (passes := watcher.calls[module][::per_pass]):
                reading |= joined([{layer: attended} for attended in passes])
        return reading

    def close(self) -> None:
        del self._model


# Whatever the model's own generation config asks for.
_PLAIN_GENERATION = {
    "do_sample": False,
    "num_beams": 1,
    "num_return_sequences": 1,
    "no_repeat_ngram_size": 0,
    "use_cache": True,
    "cache_implementation": "dynamic",
    "return_dict_in_generate": True,
}


def _caches(outputs: Any) -> dict[str, Any]:
    """By the name under which the model also takes it."""
    return {name: part for name, part in outputs.items() if isinstance(part, transformers.Cache)}


def _cached(outputs: Any, pick: Callable[[Any], Any]) -> Reading:
    """For a model with attention code of its own, which hands over no queries."""
    cache = next(iter(_caches(outputs).values()), None)
    return {
        index: Attended(to_numpy(pick(layer.keys)), to_numpy(pick(layer.values)))
        for index, layer in enumerate(getattr(cache, "layers", ()))
        if getattr(layer, "keys", None) is not None and layer.keys.numel()
    }
