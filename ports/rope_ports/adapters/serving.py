"""What vLLM and SGLang share: a model built with no weights, and one form of rotary module."""

import json
import os
import tempfile
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch.overrides import TorchFunctionMode

from rope_ports.adapters.common import Array, module_for, reordered, rotary_modules
from rope_ports.adapters.tensors import to_numpy, to_torch
from ropecheck import RopeSpec, Unsupported

# They tabulate every position. At 128 channels this many take 512 MiB, and thrice that to build.
MAX_CONTEXT = 2**20
# From this size on, an empty or zeroed tensor is taken for a weight. Tables start from `arange`.
_WEIGHT_ELEMENTS = 2**16

PERMUTATION = (
    "the engine permutes Llama 4's Q and K weights and rotates halves, which leaves q·k unchanged: "
    "the adapter permutes q and k to match"
)

# From a spec, q and k as `[tokens, heads, head_dim]` and positions, to the rotated q and k.
Rotation = Callable[[RopeSpec, Any, Any, Any], tuple[Any, Any]]


class Built(NamedTuple):
    """An engine's model.

    Attributes:
        rotation: how its layers rotate.
        context: the length that it would serve.
        permutes_weights: it loads Q and K so that interleaved pairs become halves.
    """

    engine: str
    rotation: Rotation
    context: int
    permutes_weights: bool = False


class WithoutWeights(TorchFunctionMode):  # type: ignore[misc]
    """Puts a model's weights on the meta device, and leaves its tables to be computed."""

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if function in (torch.empty, torch.zeros):
            hollow = function(*args, **kwargs | {"device": "meta"})
            if hollow.numel() >= _WEIGHT_ELEMENTS:
                return hollow
        return function(*args, **kwargs)


@cache
def _scratch() -> tempfile.TemporaryDirectory[str]:
    """A directory that lasts as long as the process."""
    return tempfile.TemporaryDirectory(prefix="ropecheck-")


def group_address() -> str:
    """Where a process group of one meets. Their layers cannot be built without such a group."""
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    return Path(_scratch().name, "group").as_uri()


def require_table_fits(config: str) -> None:
    published = json.loads(config)
    context = (published.get("text_config") or published).get("max_position_embeddings") or 0
    if context > MAX_CONTEXT:
        raise Unsupported(
            f"the engine would tabulate {context:,} positions: "
            f"--set max_position_embeddings={MAX_CONTEXT} or less checks a shorter table"
        )


def with_layer_modules(engine: str, model: Any, context: int) -> Built:
    """A model in which each layer's attention calls a module named `rotary_emb`."""
    modules = rotary_modules(model.named_modules(remove_duplicate=False), ["rotary_emb"])
    permutes = any(hasattr(module, "permute_qk_weight_for_rotary") for module in model.modules())
    return Built(engine, partial(_call_module, engine, modules), context, permutes)


def _call_module(
    engine: str, modules: dict[int, Any], spec: RopeSpec, q: Any, k: Any, positions: Any
) -> tuple[Any, Any]:
    """As attention calls it, on the path that needs no compiled kernel."""
    module = module_for(spec, modules, engine)
    if spec.axes is not None and not getattr(module, "mrope_section", None):
        raise Unsupported(f"{engine} finds no M-RoPE sections in this config")
    blocks = [x[..., spec.rotary_offset :].contiguous() for x in (q, k)]
    if not spec.rotary_offset:
        # Only latent attention keeps an axis for the heads.
        blocks = [block.flatten(1) for block in blocks]
    results = getattr(module, "forward_native", module.forward)(positions, *blocks)

    def whole(x: Any, result: Any) -> Any:
        return torch.cat((x[..., : spec.rotary_offset], result.reshape(*x.shape[:2], -1)), dim=-1)

    return whole(q, results[0]), whole(k, results[1])


def rotate(
    built: Built, q: Array, k: Array, positions: Array, spec: RopeSpec
) -> tuple[Array, Array]:
    if positions.min(initial=0) < 0 or positions.max(initial=0) >= built.context:
        raise Unsupported(f"{built.engine} serves this model at positions 0 to {built.context - 1}")
    if built.permutes_weights:
        q, k = (reordered(x, spec, "interleaved", "half") for x in (q, k))
    with torch.no_grad():
        results = built.rotation(spec, to_torch(q), to_torch(k), torch.tensor(positions))
    q, k = map(to_numpy, results)
    if built.permutes_weights:
        q, k = (reordered(x, spec, "half", "interleaved") for x in (q, k))
    return q, k
