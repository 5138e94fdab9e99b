"""torchtune: the rotary module of the model that it lists under a preset's name."""

from functools import lru_cache
from importlib import import_module
from typing import Any

from wrapping import in_pairing, own_entry

import ropecheck
from rope_ports.adapters.serving import WithoutWeights
from ropecheck import RopeSpec, Unsupported
from ropecheck.core.spec import Pairing

# Each builder's module and name, and the pairing that the conversion of its weights gives.
BUILDERS: dict[str, tuple[str, str, Pairing]] = {
    "gemma-2-9b": ("gemma2", "gemma2_9b", "interleaved"),
    "llama-2-7b": ("llama2", "llama2_7b", "interleaved"),
    "llama-3.1-8b": ("llama3_1", "llama3_1_8b", "interleaved"),
    "llama-3.2-1b": ("llama3_2", "llama3_2_1b", "interleaved"),
    "qwen2.5-7b": ("qwen2_5", "qwen2_5_7b_instruct", "half"),
}


@ropecheck.port(args="x,positions,spec", layout="bthd", framework="torch")
def port(x: Any, positions: Any, spec: RopeSpec) -> Any:
    module, builder, pairing = own_entry(spec, BUILDERS, "torchtune")
    rope = _rope(module, builder)
    if positions.max() >= rope.max_seq_len:
        raise Unsupported(f"torchtune's max_seq_len is {rope.max_seq_len}")
    return in_pairing(pairing, lambda x: rope(x, input_pos=positions), x, spec)


@lru_cache(maxsize=1)
def _rope(module: str, builder: str) -> Any:
    build = getattr(import_module(f"torchtune.models.{module}"), builder)
    with WithoutWeights():
        return build().layers[0].attn.pos_embeddings
