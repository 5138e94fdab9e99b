"""llama.cpp as a port, as users run it: through its converter and its loader.

    ROPECHECK_GGML=.llama ROPECHECK_CONVERTER=llama.cpp/convert_hf_to_gguf.py \\
        ropecheck run --model kimi-k2 --port llama.cpp

A tiny random model with the config's rotation is converted and loaded, and decodes one token. That
shows each layer's rope node: its parameters and its frequency factors. The case's q and k then go
through the same node, in the order of channels that the converter gave the weights.
"""

import io
import json
import re
import tempfile
from contextlib import closing, redirect_stderr
from functools import lru_cache
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import numpy as np

import ropecheck
from rope_ports.adapters import converter, ggml
from rope_ports.adapters.common import (
    Array,
    loading,
    model_config,
    module_for,
    require_text_rotation,
)
from rope_ports.adapters.tiny_checkpoint import VOCABULARY, write_tiny_checkpoint
from ropecheck import RopeSpec, Unsupported
from ropecheck.audit import libllama
from ropecheck.core.scalings import LongRope

ENGINE = "llama.cpp"
_SHORT_CONTEXT = 256
_KEY_WRITE = re.compile(r"cache_k_l(\d+)")
_FACTORS = 2  # which source of a rope node they are

# Loaded on import, so that a missing piece is one error and not one for each case.
converter.load_converter()
libllama.library()


class Rope(NamedTuple):
    """A rope node: its `op_params` and frequency factors as bytes, and the width of a head."""

    parameters: bytes
    factors: bytes | None
    width: int


class _Layer(NamedTuple):
    """An order is None where the converter's rows could not be traced, and are taken as kept."""

    ropes: set[Rope]
    q_order: Array | None
    k_order: Array | None


@ropecheck.port(
    conventions=(
        "llama.cpp picks LongRoPE's table from its context size, by default the model's longest: "
        "--set length=configured declares that",
        "the converter permutes some models' Q and K weights, which leaves q·k unchanged: "
        "the adapter permutes q and k to match",
        f"the converter reads the config through transformers {version('transformers')}, and can "
        "lose keys with another version than its requirements name",
    ),
)
def port(q: Array, k: Array, positions: Array, spec: RopeSpec) -> tuple[Array, Array]:
    """q and k are `[tokens, heads, head_dim]`, in float32 or float16."""
    require_text_rotation(spec, positions)
    rows = ggml.position_rows(q, positions, spec)
    layers = _layers(model_config(spec, positions), _context_size(spec))
    if isinstance(layers, Unsupported):
        raise Unsupported(*layers.args)
    layer = module_for(spec, layers, ENGINE)
    if len({(rope.parameters, rope.factors) for rope in layer.ropes}) > 1:
        raise Unsupported("this layer's rope nodes differ, and q's is not told from k's")
    rope = next(iter(layer.ropes))

    def rotate(x: Array, order: Array | None) -> Array:
        # Latent attention cuts off what comes before the rotated block.
        channels = (np.arange(spec.head_dim) if order is None else order)[: spec.head_dim]
        block = channels[spec.rotary_offset :]
        factors = None if rope.factors is None else np.frombuffer(rope.factors, np.float32)
        x[..., block] = ggml.replay(rope.parameters, x[..., block], rows, factors)
        return x

    return rotate(q, layer.q_order), rotate(k, layer.k_order)


def _context_size(spec: RopeSpec) -> int:
    """A stand-in for llama.cpp's default, the longest context, whose cache would take gigabytes.

    The rotation depends on the size only through whether it is past LongRoPE's original length.
    """
    if not isinstance(spec.scaling, LongRope):
        return _SHORT_CONTEXT
    just_past = spec.scaling.original_max_position + _SHORT_CONTEXT
    return min(spec.max_position or spec.seq_len or just_past, just_past)


@lru_cache(maxsize=2)
def _layers(config: str, context: int) -> dict[int, _Layer] | Unsupported:
    """A refusal is returned, so that it is cached too: a conversion takes seconds."""
    with tempfile.TemporaryDirectory(prefix="ropecheck-") as directory:
        checkpoint, converted = Path(directory, "checkpoint"), Path(directory, "model.gguf")
        try:
            with redirect_stderr(io.StringIO()):  # Both draw progress bars.
                with loading("transformers, which makes the tiny model,"):
                    write_tiny_checkpoint(json.loads(config), checkpoint)
                with loading(f"{ENGINE}'s converter"):
                    converter.convert(checkpoint, converted, VOCABULARY)
            with loading(ENGINE):
                ropes = watch_one_token(converted, context)
        except Unsupported as refusal:
            return refusal
        orders = converter.channel_orders(checkpoint, converted)
    return {
        layer: _Layer(nodes, orders.get(("q", layer)), orders.get(("k", layer)))
        for layer, nodes in ropes.items()
    }


def watch_one_token(converted: Path, length: int) -> dict[int, set[Rope]]:
    """A layer's rope nodes are those that are computed before its keys are cached."""
    ropes: dict[int, set[Rope]] = {}
    pending: set[Rope] = set()

    def is_wanted(node: libllama.Node) -> bool:
        return node.op == "ROPE" or (node.op == "SET_ROWS" and bool(_KEY_WRITE.match(node.name)))

    def watch(node: libllama.Node) -> None:
        if node.op == "ROPE":
            factors = node.source(_FACTORS)
            values = factors.values().tobytes() if factors.pointer else None
            parameters = bytes(libllama.ffi.buffer(node.pointer.op_params))
            pending.add(Rope(parameters, values, node.pointer.ne[0]))
        elif pending and (write := _KEY_WRITE.match(node.name)):
            ropes[int(write[1])] = pending.copy()
            pending.clear()

    with (
        closing(libllama.Model(converted)) as model,
        closing(libllama.Context(model, length, is_wanted, watch)) as context,
    ):
        context.decode([0])
    return ropes
