"""litgpt: the model that it lists under a preset's name, with its own tables and apply function."""

from functools import lru_cache
from typing import Any

import torch
from litgpt.config import Config
from litgpt.model import GPT, apply_rope
from wrapping import own_entry

import ropecheck
from ropecheck import RopeSpec, Unsupported
from ropecheck.core.scalings import Yarn

NAMES = {
    "gemma-2-9b": "Gemma-2-9b",
    "gemma-3-1b": "Gemma-3-1b-it",
    "gemma-3-27b": "Gemma-3-27b-it",
    "llama-2-7b": "Llama-2-7b-hf",
    "llama-3.1-8b": "Llama-3.1-8B",
    "llama-3.2-1b": "Llama-3.2-1B",
    "mistral-7b": "Mistral-7B-v0.3",
    "mixtral-8x7b": "Mixtral-8x7B-v0.1",
    "phi-2": "phi-2",
    "phi-3-mini-128k": "Phi-3-mini-128k-instruct",
    "phi-4-mini": "Phi-4-mini-instruct",
    "pythia-70m": "pythia-70m",
    "qwen2.5-7b": "Qwen2.5-7B",
    "qwen2.5-7b-yarn": "Qwen2.5-7B",
    "qwen3-30b-a3b": "Qwen3-30B-A3B",
    "qwen3-8b": "Qwen3-8B",
    "qwen3-8b-yarn": "Qwen3-8B",
    "smollm2-135m": "SmolLM2-135M",
    "stablelm-3b": "stablelm-3b-4e1t",
}


@ropecheck.port(args="x,positions,spec", layout="bhtd", framework="torch")
def port(x: Any, positions: Any, spec: RopeSpec) -> Any:
    yarn = spec.scaling if isinstance(spec.scaling, Yarn) else None
    config, *tables = _tables(own_entry(spec, NAMES, "litgpt"), yarn)
    if positions.max() >= config.block_size:
        raise Unsupported(f"litgpt's block_size is {config.block_size}")
    if config.rope_indices is not None:
        tables = [table[..., config.rope_indices[spec.layer_index]] for table in tables]
    cos, sin = (table[positions] for table in tables)
    rotated = apply_rope(x[..., : config.rope_n_elem], cos, sin)
    return torch.cat((rotated, x[..., config.rope_n_elem :]), dim=-1)


@lru_cache(maxsize=1)
def _tables(name: str, yarn: Yarn | None) -> tuple[Any, Any, Any]:
    """It lists no model with YaRN, so that is added as its `rope_adjustments` take it."""
    changes: dict[str, Any] = {}
    if yarn is not None:
        changes["block_size"] = round(yarn.original_max_position * yarn.factor)
        changes["rope_adjustments"] = {
            "factor": yarn.factor,
            "original_max_seq_len": yarn.original_max_position,
            "beta_fast": yarn.beta_fast,
            "beta_slow": yarn.beta_slow,
            "mscale": 1.0,
        }
    config = Config.from_name(name, **changes)
    with torch.device("meta"):
        model = GPT(config)
    return config, *model.rope_cache(torch.device("cpu"))
