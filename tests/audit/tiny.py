"""Tiny random models of transformers' architectures."""

import dataclasses
import inspect
import sys

# Set wherever a config has the key.
SIZES = {
    **dict.fromkeys(("hidden_size", "n_embd", "d_model"), 128),
    **dict.fromkeys(("num_attention_heads", "n_head", "n_heads"), 2),
    **dict.fromkeys(("num_key_value_heads", "num_kv_heads"), 2),
    **dict.fromkeys(("vocab_size", "vocab_size_per_layer_input"), 512),
    **dict.fromkeys(("n_routed_experts", "num_experts", "num_local_experts", "moe_num_experts"), 4),
    **dict.fromkeys(("num_experts_per_tok", "moe_topk", "moe_k", "top_k_experts"), 2),
    **dict.fromkeys(("n_group", "topk_group"), 1),
    **dict.fromkeys(("q_lora_rank", "kv_lora_rank", "o_lora_rank"), 32),
    **dict.fromkeys(("mamba_n_heads", "mamba_num_heads"), 8),
    **dict.fromkeys(("mamba_d_state", "ssm_state_size", "mamba_chunk_size"), 8),
    **dict.fromkeys(("linear_key_head_dim", "linear_value_head_dim"), 16),
    **dict.fromkeys(("linear_num_key_heads", "linear_num_value_heads", "index_n_heads"), 2),
    "depth": 1,
    "hidden_size_per_layer_input": 16,
    "num_kv_shared_layers": 0,
}
LAYERS = 6
FEED_FORWARD = 64
MAX_PARAMETERS = 120_000_000
# What an architecture needs beyond that to run, or to have a layer of each kind.
_WHOLE_HEADS = {"hidden_size": 256}
_STATED_HEADS = {"head_dim": 64}
SPECIAL = {
    **dict.fromkeys(("glm4v_moe_text", "helium"), _WHOLE_HEADS),
    **dict.fromkeys(("qwen2_vl_text", "qwen2_5_vl_text", "qwen2_5_omni_text"), _WHOLE_HEADS),
    **dict.fromkeys(("hunyuan_v1_dense", "hunyuan_v1_moe", "ministral"), _STATED_HEADS),
    "hunyuan_vl_text": _STATED_HEADS,
    "bamba": {"attn_layer_indices": [1, 4]},
    "chameleon": {"vocabulary_map": {"<image>": 1}, "vq_config": {"base_channels": 32}},
    "cohere_compass_text": {
        **_WHOLE_HEADS,
        "rope_parameters": {"full_attention": {"rope_type": "default", "rope_theta": 5e4}},
    },
    "dbrx": {
        "attn_config": {"kv_n_heads": 2, "rope_theta": 5e5, "clip_qkv": 8.0},
        "ffn_config": {"hidden_size": 128, "ffn_hidden_size": 128},
    },
    "deepseek_ocr2_text": {"mlp_layer_types": ["dense"] * LAYERS},
    "dots1": {"n_shared_experts": 1},
    "ernie4_5_vl_moe_text": {**_WHOLE_HEADS, "moe_intermediate_size": [64, 64]},
    "evolla": {"resampler_depth": 1, "aligner_num_add_layers": 1},
    "granitemoehybrid": {
        "position_embedding_type": "rope",
        "layer_types": ["mamba", "attention"] * (LAYERS // 2),
    },
    "kolibri1_1": {"index_num_heads": 1},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"] * (LAYERS // 2)},
    "moshi": {"depth_decoder_config": None},
    "mimo_v2_flash": {"num_key_value_heads": 1},
    "qwen4_exp_text": {
        "indexer_n_heads": 2,
        "indexer_kv_heads": 1,
        "indexer_head_dim": 256,
        "indexer_budget": 16,
        "indexer_compress_ratio": 4,
    },
    "step3p5": {"sliding_window": 512},
    "zamba2": {"use_mem_rope": True, "layers_block_type": ["mamba", "hybrid"] * (LAYERS // 2)},
    "zaya": {"num_experts_per_tok": 1},
}


def decoder_architectures() -> list[str]:
    """Each model_type that has a rotation in its config, and a text model that can generate."""
    import transformers
    from transformers.models.auto import modeling_auto as auto

    generating = set(auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES)
    for wrapper in auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES:
        text = transformers.CONFIG_MAPPING[wrapper].sub_configs.get("text_config")
        generating.add(getattr(text, "model_type", None) or wrapper)
    return sorted(
        name
        for name in generating
        if name in transformers.CONFIG_MAPPING
        and transformers.CONFIG_MAPPING[name].model_type == name
        and _fields(transformers.CONFIG_MAPPING[name]).keys() & {"rope_parameters", "rotary_dim"}
    )


def _fields(config_class):
    return {field.name: field.default for field in dataclasses.fields(config_class)}


def tiny_config(model_type: str, **changes):
    """The architecture's default config, small in everything but the size of a head."""
    import transformers

    config_class = transformers.CONFIG_MAPPING[model_type]
    return config_class(**_small(config_class) | SPECIAL.get(model_type, {}) | changes)


def _small(config_class):
    fields = _fields(config_class)
    small = {name: size for name, size in SIZES.items() if name in fields}
    for name, default in fields.items():
        if name.endswith(("intermediate_size", "ffn_hidden_size", "intermediate_size_mlp")):
            small[name] = FEED_FORWARD
        elif name.endswith("_token_id") and default is not None:
            small[name] = 0
        elif name in ("num_hidden_layers", "n_layer", "n_layers"):
            small[name] = LAYERS
    for name, part in config_class.sub_configs.items():
        if dataclasses.is_dataclass(part):
            small[name] = _small(part)
    return small


def _model_class(config):
    import transformers

    if type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
        return transformers.MODEL_FOR_CAUSAL_LM_MAPPING[type(config)]
    if type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING:
        return transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING[type(config)]
    package = type(config).__module__.replace(".configuration_", ".modeling_")
    __import__(package)
    classes = inspect.getmembers(sys.modules[package], inspect.isclass)
    return next(
        found
        for name, found in classes
        if name.endswith("Model")
        and "PreTrained" not in name
        and getattr(found, "config_class", None) is type(config)
    )


def random_model(config):
    """Its norms' weights and its biases are random too, as a trained model's are."""
    import torch

    model_class = _model_class(config)
    with torch.device("meta"):
        size = sum(parameter.numel() for parameter in model_class(config).parameters())
    if size > MAX_PARAMETERS:
        raise ValueError(f"{config.model_type} would have {size:,} parameters")
    torch.manual_seed(0)
    model = model_class(config).eval()
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if parameter.ndim == 1 and ("norm" in name or name.endswith("bias")):
                parameter.add_(0.2 * torch.randn_like(parameter))
    return model


def tiny_model(model_type: str, **changes):
    return random_model(tiny_config(model_type, **changes))
