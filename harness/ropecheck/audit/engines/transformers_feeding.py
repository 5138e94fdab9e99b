"""Running a transformers model as its user has set it up: compiled or not, with its own cache."""

import inspect
from typing import Any

import torch
import transformers

from ropecheck.audit.schedule import Schedule
from ropecheck.core.arrays import Array
from ropecheck.core.errors import Unsupported
from ropecheck.core.storage import Storage

# transformers has no type of exception for a cache that cannot go back.
_NO_HISTORY = ("activate_past_recording", "recorded history")
# These override the model's generation config. Its choice of cache is kept.
_PLAIN_GENERATION = {
    "do_sample": False,
    "num_beams": 1,
    "num_return_sequences": 1,
    "no_repeat_ngram_size": 0,
    "use_cache": True,
    "return_dict_in_generate": True,
}


class Feeder:
    """Feeds one token to a model. Each way of feeding returns the model's last outputs."""

    def __init__(self, model: Any, token: int) -> None:
        self._model, self._token = model, token
        embeddings = model.get_input_embeddings().weight
        # A model that is partly offloaded keeps its weights on no device.
        self._device = torch.device("cpu") if embeddings.is_meta else embeddings.device
        inner = (m for m in model.modules() if isinstance(m, transformers.PreTrainedModel))
        self._parameters = inspect.signature(next(inner, model).forward).parameters
        self._generation: Any = getattr(model, "generation_config", None)
        self._cache_type = getattr(self._generation, "cache_implementation", None) or "dynamic"
        self.has_static_cache = "static" in self._cache_type

    @property
    def is_compiled(self) -> bool:
        """Whether torch.compile runs any part of it. `generate` compiles with a static cache."""
        if any(map(_is_compiled, self._model.modules())):
            return True
        if not self.has_static_cache or self._generation.disable_compile:
            return False
        return self._device.type != "cpu" or self._generation.compile_config is not None

    @property
    def storage(self) -> Storage | None:
        """A format whose error bounds that of the model's quantised cache, if it has one."""
        if self._cache_type != "quantized":
            return None
        options = self._generation.cache_config or {}
        if options.get("backend") == "fp8":
            return Storage("e4m3")
        return Storage("q8_0" if options.get("nbits") == 8 else "q4_0")

    def lone_tokens(self, positions: Array) -> Any:
        """A batch with one token in each row."""
        position_ids = torch.tensor(positions, device=self._device).unsqueeze(-1)
        return self._forward(positions.shape[-1], 1, position_ids=position_ids)

    def sequence(self, schedule: Schedule) -> Any:
        if schedule.packed:
            if "position_ids" not in self._parameters:
                raise Unsupported("this class of model takes no position_ids")
            position_ids = torch.tensor(schedule.positions(), device=self._device)[None]
            return self._forward(1, schedule.prompt, position_ids=position_ids)
        if schedule.shifts_context:
            raise Unsupported("transformers does not shift a cache")
        if schedule.padding and not self._model.can_generate():
            raise Unsupported("this class of model leaves a padded batch's positions to its caller")
        # The `generate` of a model that torch.compile has wrapped calls the original inside it.
        is_wrapped = hasattr(self._model, "_orig_mod")
        is_usual = len(schedule.calls) > 1 and not schedule.dropped and not is_wrapped
        # That of transformers 4 cuts a prompt into other chunks than the schedule's.
        is_usual &= schedule.chunk >= schedule.prompt or not transformers.__version__.startswith(
            "4."
        )
        if schedule.chunk < schedule.prompt and is_usual and self._makes_own_cache():
            raise Unsupported("`generate` does not prefill this class of model in chunks")
        if schedule.padding or (is_usual and self._model.can_generate()):
            return self._generate(schedule)
        return self._step(schedule)

    def _makes_own_cache(self) -> bool:
        return not getattr(self._model, "_supports_default_dynamic_cache", lambda: True)()

    def _forward(self, rows: int, tokens: int, **inputs: Any) -> Any:
        if "logits_to_keep" in self._parameters:
            inputs["logits_to_keep"] = 1
        input_ids = torch.full((rows, tokens), self._token, device=self._device)
        return self._model(input_ids=input_ids, use_cache=True, **inputs)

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
        """One `forward` for each call. The model takes its positions from its cache's length."""
        past = self._new_cache(schedule.tokens)
        for number, tokens in enumerate(schedule.calls):
            if number and not past:
                raise Unsupported("this class of model returns no cache")
            if number == len(schedule.prompt_calls) and schedule.dropped:
                _crop(next(iter(past.values())), len(schedule.dropped))
            outputs = self._forward(1, tokens, **past)
            past = caches_in(outputs)
        return outputs

    def _new_cache(self, length: int) -> dict[str, Any]:
        """The argument for a cache of the user's type. The model makes a dynamic one itself."""
        name = "past_key_values" if "past_key_values" in self._parameters else "cache"
        config = self._model.config
        if self.has_static_cache:
            return {name: transformers.StaticCache(config=config, max_cache_len=length)}
        if self._cache_type == "quantized":
            options = {"backend": "quanto", "config": config} | (
                self._generation.cache_config or {}
            )
            return {name: transformers.QuantizedCache(**options)}
        return {}


def caches_in(outputs: Any) -> dict[str, Any]:
    """By the name under which the model also takes it."""
    return {name: part for name, part in outputs.items() if isinstance(part, transformers.Cache)}


def _crop(cache: Any, tokens: int) -> None:
    length = int(cache.get_seq_length())
    if getattr(cache, "is_croppable", True):
        try:
            cache.crop(-tokens)
        except RuntimeError as error:
            # A recurrent, compressed or sliding layer keeps only its latest states.
            if not any(words in str(error) for words in _NO_HISTORY):
                raise
            raise Unsupported("this model's cache keeps no earlier states") from error
    if int(cache.get_seq_length()) != length - tokens:
        raise Unsupported("this model's cache cannot be cropped")


def _is_compiled(module: Any) -> bool:
    """By `torch.compile(module)`, `module.compile()` or `torch.compile(module.forward)`."""
    return (
        "_orig_mod" in module._modules
        or getattr(module, "_compiled_call_impl", None) is not None
        or hasattr(vars(module).get("forward"), "_torchdynamo_orig_callable")
    )
