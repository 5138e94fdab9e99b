"""mlx-lm as a port: the rotary module of the model that it builds from the config.

    ropecheck run --model gpt-oss-20b --port mlx

MLX makes no array until it is needed, so the model's weights take no memory.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import mlx.core as mx
import numpy as np
from mlx_lm.utils import _get_classes, load_config

import ropecheck
from rope_ports.adapters.common import (
    Array,
    loading,
    model_config,
    model_directory,
    module_for,
    require_text_rotation,
    rotary_modules,
)
from ropecheck import RopeSpec, Unsupported
from ropecheck.core.scalings import DynamicNTK

ENGINE = "mlx-lm"


@ropecheck.port(
    conventions="mlx-lm uses LongRoPE's long table at every length: "
    "--set length=configured declares that",
)
def port(q: Array, k: Array, positions: Array, spec: RopeSpec) -> tuple[Array, Array]:
    """q and k are `[tokens, heads, head_dim]`, in float32, float16 or bfloat16."""
    require_text_rotation(spec, positions)
    if spec.axes is not None:
        raise Unsupported("mlx-lm runs text alone, with one axis of positions")
    if (positions.astype(np.int32) != positions).any():
        raise Unsupported("MLX's offsets are int32")
    rope = module_for(spec, _modules(model_config(spec, positions)), ENGINE)
    sees_length = isinstance(spec.scaling, DynamicNTK)
    calls = list(_whole_sequences(positions) if sees_length else _runs(positions))
    for x in (q, k):
        # Attention cuts off what comes before the rotated block.
        block = x[..., spec.rotary_offset :]
        for tokens, stop in calls:
            block[tokens] = _rotate(rope, block[tokens], positions[tokens], stop)
    return q, k


@lru_cache(maxsize=1)
def _modules(config: str) -> dict[int, Any]:
    """The steps of `load_model` that come before the weights."""
    with loading(ENGINE), model_directory(config) as directory:
        settings = load_config(directory)
        model_class, arguments_class = _get_classes(settings)
        model = model_class(arguments_class.from_dict(settings))
    return rotary_modules(model.named_modules(), ("rope", "rotary_emb"))


def _runs(positions: Array) -> Iterator[tuple[Array, int]]:
    """The tokens of each run of consecutive positions, and where that run stops."""
    starts = np.flatnonzero(np.diff(positions) != 1) + 1
    for tokens in np.split(np.arange(len(positions)), starts):
        if len(tokens):
            yield tokens, int(positions[tokens[-1]]) + 1


def _whole_sequences(positions: Array) -> Iterator[tuple[Array, int]]:
    """Sets of tokens with distinct positions, each in a call that reaches the largest position."""
    left = np.arange(len(positions))
    while len(left):
        _, firsts = np.unique(positions[left], return_index=True)
        yield left[firsts], int(positions.max()) + 1
        left = np.delete(left, firsts)


def _rotate(rope: Any, x: Array, positions: Array, stop: int) -> Array:
    """One call, from the lowest position to `stop`, with zeros where `x` has no token."""
    offset = int(positions.min())
    # Each of the 16-bit types converts to float32 and back exactly.
    sequence = np.zeros((1, x.shape[1], stop - offset, x.shape[2]), np.float32)
    sequence[0].swapaxes(0, 1)[positions - offset] = x
    result = rope(mx.array(sequence).astype(getattr(mx, x.dtype.name)), offset=offset)
    rotated = np.asarray(result.astype(mx.float32))[0].swapaxes(0, 1)
    return np.asarray(rotated[positions - offset].astype(x.dtype))
