"""Looking into a transformers model while it runs, and leaving no trace in it."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
import transformers
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

from ropecheck.audit.engine import (
    Attended,
)
from ropecheck.core.arrays import FORMATS, Array, numpy_dtype


@contextmanager
def quiet() -> Iterator[None]:
    logging = transformers.utils.logging
    with ExitStack() as stack:
        stack.callback(logging.set_verbosity, logging.get_verbosity())
        logging.set_verbosity_error()
        if logging.is_progress_bar_enabled():
            stack.callback(logging.enable_progress_bar)
            logging.disable_progress_bar()
        yield


@contextmanager
def left_unchanged(model: Any) -> Iterator[None]:
    """Undo what running a model does to it: dynamic NTK and LongRoPE rewrite their buffers."""
    saved = [(module, dict(vars(module)), dict(module._buffers)) for module in model.modules()]
    frequencies = [
        (buffer, buffer.clone()) for name, buffer in model.named_buffers() if "inv_freq" in name
    ]
    try:
        model.eval()
        with torch.no_grad(), quiet():
            yield
    finally:
        for module, attributes, buffers in saved:
            vars(module).clear()
            vars(module).update(attributes)
            module._buffers.clear()
            module._buffers.update(buffers)
        for buffer, values in frequencies:
            if not torch.equal(buffer, values):
                buffer.copy_(values)


def to_numpy(tensor: Any) -> Array:
    name = str(tensor.dtype).removeprefix("torch.")
    values: Array = tensor.detach().float().cpu().numpy()
    return values.astype(numpy_dtype(name if name in FORMATS else "float32"))


class Watcher:
    """Notes what a model's attention modules hand to the attention function.

    `pick` turns `[batch, heads, tokens, width]` into `[tokens, heads, width]`.
    """

    def __init__(self, model: Any, pick: Callable[[Any], Any]) -> None:
        self._modules = set(model.modules())
        self._pick = pick
        self._fed: Counter[Any] = Counter()
        self.calls: dict[Any, list[Attended]] = defaultdict(list)

    @contextmanager
    def watching(self) -> Iterator[None]:
        look_up = ALL_ATTENTION_FUNCTIONS.get_interface
        ALL_ATTENTION_FUNCTIONS.get_interface = lambda *asked: self._wrap(look_up(*asked))
        try:
            yield
        finally:
            del ALL_ATTENTION_FUNCTIONS.get_interface

    def _wrap(self, attend: Callable[..., Any]) -> Callable[..., Any]:
        def watched(module: Any, query: Any, key: Any, value: Any, *rest: Any, **named: Any) -> Any:
            if module in self._modules:
                self._note(module, query, key, value, named.get("scaling"))
            return attend(module, query, key, value, *rest, **named)

        return watched

    def _note(self, module: Any, query: Any, key: Any, value: Any, scale: Any) -> None:
        tokens = query.shape[-2]
        self._fed[module] += tokens
        # A layer that also attends to compressed keys has those after the tokens' own.
        end = self._fed[module] if getattr(module, "compressor", None) else None
        own = (query, *(x[..., :end, :][..., -tokens:, :] for x in (key, value)))
        q, k, v = (to_numpy(self._pick(x)) for x in own)
        self.calls[module].append(Attended(k, v, q, scale and float(scale)))


@contextmanager
def same_input(modules: list[Any], inputs: dict[Any, Any]) -> Iterator[None]:
    """Give each module one and the same hidden state for every token: the first that it ever got.

    Attention sinks, recurrent layers and a sequence's earlier tokens would all change it otherwise.
    """

    def replace(module: Any, args: tuple[Any, ...], named: dict[str, Any]) -> Any:
        hidden: Any = named.get("hidden_states", args[0] if args else None)
        if not torch.is_tensor(hidden) or hidden.ndim != 3:
            return None
        same = inputs.setdefault(module, hidden[0, 0].clone()).expand_as(hidden).contiguous()
        if "hidden_states" in named:
            return args, named | {"hidden_states": same}
        return (same, *args[1:]), named

    with ExitStack() as stack:
        for module in modules:
            stack.enter_context(module.register_forward_pre_hook(replace, with_kwargs=True))
        yield
