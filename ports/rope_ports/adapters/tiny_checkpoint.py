"""A random checkpoint that rotates as a model does, and is small in everything else.

It keeps the model's rope keys, the size of its heads, and its layers, by whose number llama.cpp
tells some models apart.
"""

import copy
import json
from pathlib import Path
from typing import Any

import tokenizers
import torch
import transformers

from ropecheck import Unsupported

VOCABULARY = 64
_HEADS = 2
_WIDTH = 64
_USUAL_EXPANSION = 4
# Each is set only where the config has the key.
_SIZES = {
    **dict.fromkeys(("num_attention_heads", "n_head", "num_heads", "index_n_heads"), _HEADS),
    **dict.fromkeys(("num_key_value_heads", "num_global_key_value_heads"), _HEADS),
    **dict.fromkeys(("linear_num_key_heads", "linear_num_value_heads"), _HEADS),
    **dict.fromkeys(("num_experts", "num_local_experts", "n_routed_experts"), 2),
    **dict.fromkeys(("num_experts_per_tok", "experts_per_token", "n_group", "topk_group"), 1),
    **dict.fromkeys(("intermediate_size", "intermediate_size_mlp", "n_inner"), _WIDTH),
    **dict.fromkeys(("moe_intermediate_size", "shared_expert_intermediate_size"), _WIDTH),
    **dict.fromkeys(("q_lora_rank", "kv_lora_rank"), _WIDTH),
    **dict.fromkeys(("vocab_size", "vocab_size_per_layer_input"), VOCABULARY),
}
_VISION = {"depth": 1, "num_hidden_layers": 1, "hidden_size": _WIDTH, "intermediate_size": _WIDTH}
_VISION |= {"num_heads": _HEADS, "num_attention_heads": _HEADS}
# They describe weights that this checkpoint does not have.
_LEFT_OUT = ("quantization_config", "auto_map", "num_nextn_predict_layers", "mtp_num_hidden_layers")


def write_tiny_checkpoint(published: dict[str, Any], directory: Path) -> None:
    config = shrunk(published)
    _random_model(config).save_pretrained(directory)
    # transformers has spelled the keys in its own way, and the converter must see the makers'.
    (directory / "config.json").write_text(json.dumps(config), "utf-8")
    _write_tokenizer(directory)


def _random_model(config: dict[str, Any]) -> Any:
    """The text model alone, where transformers has it as a model of its own."""
    name = (config.get("architectures") or ["architecture for this config"])[0]
    if not hasattr(transformers, name):
        raise Unsupported(f"transformers makes the tiny model, and it has no {name}")
    model_class = getattr(transformers, name)
    keys = {key: value for key, value in copy.deepcopy(config).items() if key != "model_type"}
    whole = model_class.config_class(**keys)
    text = getattr(whole, "text_config", None)
    torch.manual_seed(0)
    if text is not None and type(text) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
        return transformers.AutoModelForCausalLM.from_config(text, dtype=torch.float32)
    model = model_class(whole)
    if whole.model_type == "qwen3_vl_moe":
        # Its makers store each expert transposed, which transformers undoes as it loads.
        for name, weight in model.named_parameters():
            if ".experts." in name:
                weight.data = weight.data.transpose(1, 2).contiguous()
    return model


def _write_tokenizer(directory: Path) -> None:
    """Some converters count its tokens, or read its chat template."""
    words = {f"t{number}": number for number in range(VOCABULARY)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(words, []))
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained(directory)


def shrunk(published: dict[str, Any]) -> dict[str, Any]:
    """The config of the tiny model."""
    config = {key: value for key, value in published.items() if key not in _LEFT_OUT}
    if "vision_config" in config or "text_config" in config:
        config["vision_config"] = (config.get("vision_config") or {}) | _VISION
    if config.get("text_config"):
        return config | {"text_config": shrunk(config["text_config"])}
    width = "n_embd" if "n_embd" in config else "hidden_size"
    heads = "n_head" if "n_head" in config else "num_attention_heads"
    share = config[width] // config[heads]
    is_latent = "qk_rope_head_dim" in config
    # The converter and the loader take two usual ratios for granted in some architectures.
    fills_width = not is_latent and (config.get("head_dim") or share) == share
    is_fourfold = config.get("intermediate_size") == _USUAL_EXPANSION * config[width]
    config |= {key: size for key, size in _SIZES.items() if config.get(key)}
    config[width] = share * _HEADS if fills_width else _WIDTH
    if is_fourfold:
        config["intermediate_size"] = _USUAL_EXPANSION * config[width]
    tokens = dict.fromkeys(("bos_token_id", "eos_token_id", "pad_token_id"), 0)
    return config | tokens | {"vocab_size": VOCABULARY}
