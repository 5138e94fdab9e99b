"""What the transformers adapter does differently for transformers 4.

Its configs have `rope_theta` and `rope_scaling` in place of `rope_parameters`. A model with several
layer types builds a rotary module for each, and a few models have a call of their own.
"""

import copy
from types import ModuleType
from typing import Any

import torch
import transformers

from rope_ports.adapters.serving import WithoutWeights
from ropecheck import Unsupported

IS_VERSION_4 = transformers.__version__.startswith("4.")
MULTIMODAL_APPLY = "apply_multimodal_rotary_pos_emb"
_MODULES_OF_LAYER_TYPE = {
    "sliding_attention": ("rotary_emb_local", "local_rotary_emb", "rotary_emb"),
    "full_attention": ("global_rotary_emb", "rotary_emb"),
}


def flat_rope_keys(rope: dict[str, Any]) -> dict[str, Any]:
    """`rope_parameters` as the keys of transformers 4, with GPT-NeoX's names for them as well."""
    scaling = dict(rope)
    theta, share = scaling.pop("rope_theta"), scaling.pop("partial_rotary_factor")
    is_plain = scaling == {"rope_type": "default"}
    keys = {"rope_theta": theta, "partial_rotary_factor": share}
    keys |= {"rotary_emb_base": theta, "rotary_pct": share}
    if "short_factor" in scaling:
        # LongRoPE switches tables at the context's length, and only then keeps the given factor.
        keys["max_position_embeddings"] = scaling["original_max_position_embeddings"]
    return keys | {"rope_scaling": None if is_plain else scaling}


def module_of_layer_type(config: Any, layer_type: str, layer_index: int | None) -> Any:
    """The rotary module that the model's own constructor makes for such a layer."""
    with WithoutWeights():
        model = transformers.AutoModel.from_config(copy.deepcopy(config))
    if hasattr(model, "rotary_embs"):
        return model.rotary_embs[layer_type]
    for name in _MODULES_OF_LAYER_TYPE.get(layer_type, ("rotary_emb",)):
        if hasattr(model, name):
            return getattr(model, name)
    for name, module in model.named_modules():
        if f"layers.{layer_index}." in name and name.endswith(".rotary_emb"):
            return module
    raise Unsupported(f"no rotary module was found for {config.model_type}'s {layer_type} layers")


class SinusoidTable:
    """GPT-J and CodeGen have no rotary module: their attention looks rows up in this table."""

    def __init__(self, modeling: ModuleType, config: Any) -> None:
        width = config.rotary_dim or config.hidden_size
        rows = config.max_position_embeddings
        self.embed_positions = modeling.create_sinusoidal_positions(rows, width)

    def __call__(self, x: Any, ids: Any) -> tuple[Any, ...]:
        return tuple(torch.chunk(self.embed_positions[ids].to(x.dtype), 2, dim=-1))


def phimoe_tables(module: Any, x: Any, ids: Any) -> tuple[Any, Any, Any]:
    """PhiMoE tabulates every position up to the last, and its apply function picks the rows."""
    if ids.min() < 0:
        raise Unsupported("phimoe has a table that starts at position 0")
    cos, sin = module(x, seq_len=int(ids.max()) + 1)
    return cos, sin, ids
