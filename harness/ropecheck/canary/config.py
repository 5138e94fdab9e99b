"""A canary's config: the model's own, with the sizes cut down and the rope keys untouched."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ropecheck.canary.families import Family, find_family
from ropecheck.canary.vocabulary import BOS, EOS, HEADS, Vocabulary
from ropecheck.core.errors import InputError
from ropecheck.models import Model

Config = dict[str, Any]

FULL, SLIDING, LINEAR = "full_attention", "sliding_attention", "linear_attention"
CHUNKED = "chunked_attention"
WIDTH, EXPERTS = 64, 2
# Channels of the residual stream that belong to no named token.
SPARE_CHANNELS = 4
_MAX_LAYERS = 8
# Where the layers' head_dims add up to more, one KV head keeps the file small.
_WIDE_HEADS = 1024
_TEXT_KEYS = ("text_config", "llm_config", "language_config")
# These describe weights or code that a canary does not have.
_DROPPED = (
    *("quantization_config", "quantization", "auto_map", "_name_or_path", "dtype"),
    *("num_nextn_predict_layers", "mtp_num_hidden_layers", "clip_qkv", "moe_layers"),
)
# Each is set where the config has the key. None of them bears on the rotation.
_REPLACED: Config = {
    **dict.fromkeys(("intermediate_size_mlp", "moe_intermediate_size"), WIDTH),
    "shared_expert_intermediate_size": WIDTH,
    **dict.fromkeys(("num_experts", "num_local_experts", "n_routed_experts"), EXPERTS),
    **dict.fromkeys(("num_experts_per_tok", "experts_per_token", "n_group", "topk_group"), 1),
    **dict.fromkeys(("first_k_dense_replace", "decoder_sparse_step"), 1),
    "interleave_moe_layer_step": 1,
    **dict.fromkeys(("linear_num_key_heads", "linear_num_value_heads"), 1),
    **dict.fromkeys(("mlp_bias", "use_qkv_bias", "qk_layernorm"), False),
    **dict.fromkeys(("attention_k_eq_v", "enable_moe_block", "use_double_wide_mlp"), False),
    **dict.fromkeys(("num_kv_shared_layers", "hidden_size_per_layer_input"), 0),
    "mlp_only_layers": [],
}
_TOWER: Config = {
    **dict.fromkeys(("hidden_size", "embed_dim", "intermediate_size"), WIDTH),
    "depth": 1,
    "num_heads": 2,
    "deepstack_visual_indexes": [],
    "fullatt_block_indexes": [0],
}


@contextmanager
def requiring_keys() -> Iterator[None]:
    """Sizes that the rotation does not depend on are read straight from the config."""
    try:
        yield
    except KeyError as error:
        raise InputError(f"a canary needs {error.args[0]} in the config") from error
    except TypeError as error:
        raise InputError(f"a size in the config is not a number ({error})") from error


def text_config(config: Config) -> Config:
    nested: Config = next((config[key] for key in _TEXT_KEYS if config.get(key)), config)
    return nested


def family_of(config: Config) -> Family:
    return find_family(str(text_config(config).get("model_type") or config.get("model_type") or ""))


def attention_kinds(config: Config) -> list[str]:
    """For each layer: full, sliding, chunked or linear attention."""
    family, text = family_of(config), text_config(config)
    layers = range(int(text["num_hidden_layers"]))
    if text.get("layer_types") and family.attention != "latent":
        return [str(kind) for kind in text["layer_types"]]
    if family.full_every:
        stated = text.get("sliding_window_pattern") or text.get("full_attention_interval")
        every = stated if isinstance(stated, int) else family.full_every
        other = LINEAR if family.attention == "gated" else SLIDING
        other = CHUNKED if family.feed_forward == "llama4" else other
        return [other if (layer + 1) % every else FULL for layer in layers]
    is_qwen = family.architecture.startswith("Qwen")
    slides = text.get("sliding_window") and text.get("use_sliding_window", not is_qwen)
    first_sliding = text.get("max_window_layers", 0)
    return [SLIDING if slides and layer >= first_sliding else FULL for layer in layers]


def head_dims(model: Model, kinds: list[str]) -> list[int]:
    """Of each layer that has keys."""
    specs = model.layers or model.specs[:1] * len(kinds)
    return [
        (spec or model.specs[0]).head_dim
        for spec, kind in zip(specs, kinds, strict=False)
        if kind != LINEAR
    ]


def canary_config(model: Model) -> Config:
    if model.file_format != "config" or model.specs[0].config is None:
        raise InputError("a canary is made from a Hugging Face config.json; give the original's")
    published = model.specs[0].to_config()
    family = family_of(published)
    whole = {key: value for key, value in copy.deepcopy(published).items() if key not in _DROPPED}
    text = text_config(whole)
    text.setdefault("model_type", whole["model_type"])
    if text["model_type"] == "kimi_k2":
        # The name needs Kimi's own code, which is DeepSeek-V3's, and a canary carries none.
        text["model_type"] = "deepseek_v3"
    if "tie_word_embeddings" in whole:
        text.setdefault("tie_word_embeddings", whole["tie_word_embeddings"])
    _shrink(text, family, model)
    if family.architecture.startswith("Gemma4"):
        # Converters know only the multimodal class, in which each tower is optional.
        whole = {"model_type": "gemma4", "text_config": text}
    elif not family.needs_tower:
        whole = text
    else:
        whole["vision_config"] = (whole.get("vision_config") or {}) | _TOWER
        whole["vision_config"]["out_hidden_size"] = text["hidden_size"]
        whole["tie_word_embeddings"] = text["tie_word_embeddings"]
    quantization = published.get("quantization_config") or {}
    if family.feed_forward == "gpt-oss" and quantization.get("quant_method") == "mxfp4":
        # Only its experts are quantised, and some engines load them in no other form.
        whole["quantization_config"] = quantization
    return whole | {"architectures": [family.architecture], "torch_dtype": "bfloat16"}


def _shrink(text: Config, family: Family, model: Model) -> None:
    kinds = _one_period(attention_kinds(text), model)
    widths = head_dims(model, kinds)
    if any(width % 4 for width in widths):
        raise InputError(f"a canary needs a head_dim that is a multiple of 4, not {widths[0]}")
    vocabulary, head_dim = Vocabulary(widths), widths[0]
    published_ratio = text.get("hidden_size", 0) / text.get("num_attention_heads", 1)

    for key in _DROPPED:
        text.pop(key, None)
    for key, value in text.items():
        if isinstance(value, list) and len(value) == text["num_hidden_layers"]:
            text[key] = value[: len(kinds)]
    text |= {key: value for key, value in _REPLACED.items() if key in text}
    is_large = sum(widths) > _WIDE_HEADS
    kv_heads = 1 if model.kv_heads == 1 or is_large else 2
    if family.attention == "latent" or (model.kv_heads == model.q_heads and not family.full_every):
        kv_heads = HEADS
    text |= {
        "num_hidden_layers": len(kinds),
        "hidden_size": _hidden_size(vocabulary, head_dim, published_ratio == head_dim),
        "num_attention_heads": HEADS,
        "num_key_value_heads": kv_heads,
        "intermediate_size": WIDTH,
        "vocab_size": vocabulary.size,
        "bos_token_id": BOS,
        "eos_token_id": EOS,
        "pad_token_id": EOS,
        "tie_word_embeddings": text.get("tie_word_embeddings", family.ties_embeddings),
    }
    if family.bias_key in text:
        text[family.bias_key] = bool(family.biases)
    if family.attention == "latent":
        # llama.cpp tells a model without this projection by its number of layers.
        text |= {"q_lora_rank": 2 * WIDTH, "first_k_dense_replace": 1}
    elif text["hidden_size"] != HEADS * head_dim:
        text["head_dim"] = head_dim
    if family.architecture.startswith(("Gemma2", "Gemma3")):
        # llama.cpp and Ollama do not read this key, and tell the 27B's value by its layers.
        text["query_pre_attn_scalar"] = head_dim
    if family.architecture.startswith("Gemma4"):
        text |= {"hidden_size_per_layer_input": 0, "num_global_key_value_heads": kv_heads}
        text |= {"vocab_size_per_layer_input": vocabulary.size, "moe_intermediate_size": None}
    if family.architecture == "Glm4MoeForCausalLM":
        text |= {"attention_bias": True, "use_qk_norm": False, "first_k_dense_replace": 1}
    if family.feed_forward == "phi":
        text["intermediate_size"] = 4 * text["hidden_size"]  # llama.cpp's converter assumes it


def _one_period(kinds: list[str], model: Model) -> list[str]:
    """The kinds of the first layers, as many as it takes to have one of every layer type."""
    specs = model.layers or [None] * len(kinds)
    types = [
        (kind, spec and spec.replace(layer_index=None))
        for kind, spec in zip(kinds, specs, strict=False)
    ]
    count = 1 + max(types.index(each) for each in types)
    if count > _MAX_LAYERS:
        raise InputError(
            f"its last layer type first appears in layer {count - 1}, and a canary has at most "
            f"{_MAX_LAYERS} layers"
        )
    return kinds[:count]


def _hidden_size(vocabulary: Vocabulary, head_dim: int, heads_fill_it: bool) -> int:
    """Some engines take head_dim to be hidden_size / heads. That stays as true as in the model."""
    needed, filled = len(vocabulary.named) + SPARE_CHANNELS, HEADS * head_dim
    if heads_fill_it and needed <= filled:
        return filled
    size = -(-needed // WIDTH) * WIDTH
    return size + WIDTH if size == filled else size
