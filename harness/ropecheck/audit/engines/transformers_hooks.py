"""Looking into a transformers model while it runs, and leaving no trace in it."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple
from unittest import mock

import torch
import transformers
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

from ropecheck.core.arrays import FORMATS, Array, numpy_dtype

# In training mode these add noise or update statistics, and they have no part in the rotation.
_RANDOM_MODULES = (torch.nn.modules.dropout._DropoutNd, torch.nn.modules.batchnorm._BatchNorm)


class AttentionCall(NamedTuple):
    """What a module hands to the attention function. Tensors are `[batch, heads, tokens, width]`.

    `key` and `value` are those of the whole cache.
    """

    module: Any
    query: Any
    key: Any
    value: Any
    scale: float | None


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
    """Undo what running a model does: dynamic NTK and LongRoPE rewrite their buffers.

    A model in training mode stays in it, but without its dropout layers.
    """
    saved = [(module, dict(vars(module)), dict(module._buffers)) for module in model.modules()]
    frequencies = [
        (buffer, buffer.clone()) for name, buffer in model.named_buffers() if "inv_freq" in name
    ]
    gpus = {each.device.index for each in model.parameters() if each.is_cuda}
    try:
        for module in model.modules():
            if isinstance(module, _RANDOM_MODULES):
                module.eval()
        with torch.no_grad(), torch.random.fork_rng(gpus), quiet():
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


@contextmanager
def watching_attention(model: Any, note: Callable[[AttentionCall], None]) -> Iterator[None]:
    """Call `note` whenever one of the model's modules calls the attention function."""
    modules = set(model.modules())

    def wrap(attend: Callable[..., Any]) -> Callable[..., Any]:
        def watched(module: Any, query: Any, key: Any, value: Any, *rest: Any, **named: Any) -> Any:
            if module in modules:
                scale = named.get("scaling")
                note(AttentionCall(module, query, key, value, scale and float(scale)))
            return attend(module, query, key, value, *rest, **named)

        return watched

    registry = ALL_ATTENTION_FUNCTIONS
    with ExitStack() as stack:
        if look_up := getattr(registry, "get_interface", None):
            watched_look_up = lambda *asked: wrap(look_up(*asked))  # noqa: E731
            stack.enter_context(mock.patch.object(registry, "get_interface", watched_look_up))
        else:
            # transformers 4 indexes the registry, or else calls a function of the model's file.
            wrapped = {name: wrap(registry[name]) for name in registry}
            stack.enter_context(mock.patch.dict(registry._local_mapping, wrapped))
            for file in {sys.modules[type(module).__module__] for module in modules}:
                if eager := vars(file).get("eager_attention_forward"):
                    patch = mock.patch.object(file, "eager_attention_forward", wrap(eager))
                    stack.enter_context(patch)
        yield


@contextmanager
def same_input(modules: Iterable[Any], inputs: dict[Any, Any]) -> Iterator[None]:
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
