"""The params.json that Meta and Mistral publish beside their own checkpoints."""

from typing import Any

from ropecheck.models.config.dialect_keys import DialectKeys

META, MISTRAL = "Meta's params.json", "Mistral's params.json"
_ORIGINAL = "original_max_position_embeddings"
_SCALED_CONTEXT = 131072
_SMALL_LLAMA_WIDTHS = (2048, 3072)
_MISTRAL_YARN = {
    "factor": "factor",
    _ORIGINAL: _ORIGINAL,
    "beta": "beta_fast",
    "alpha": "beta_slow",
}


def native_format(config: dict[str, Any]) -> str | None:
    """Neither names its architecture, but they size the feed-forward layers differently."""
    if not {"dim", "n_heads", "n_layers"} <= config.keys():
        return None
    if "hidden_dim" in config:
        return MISTRAL
    return META if "multiple_of" in config else None


def translate_meta(config: DialectKeys) -> None:
    is_llama4 = "moe_args" in config.values or "nope_layer_interval" in config.values
    config.rename("nope_layer_interval", "no_rope_layer_interval")
    if not config.get(bool, False, "use_scaled_rope"):
        return
    scaling = {
        "rope_type": "llama3",
        "factor": config.get(float, 16.0 if is_llama4 else 8.0, "rope_scaling_factor"),
        "low_freq_factor": 1.0,
        "high_freq_factor": config.get(float, 1.0 if is_llama4 else 4.0, "rope_high_freq_factor"),
        _ORIGINAL: 8192,
    }
    config.put("rope_scaling", scaling, "use_scaled_rope")
    if "max_seq_len" not in config.values:
        config.put("max_position_embeddings", _SCALED_CONTEXT, "use_scaled_rope, as in Llama 3.1")
    if scaling["factor"] == 8 and config.get(int, 0, "dim") in _SMALL_LLAMA_WIDTHS:
        config.warnings.append(
            "a factor of 8 is taken, as in Meta's code. The config.json of Llama 3.2 1B and 3B "
            "has 32: --set factor=32 takes that"
        )


def translate_mistral(config: DialectKeys) -> None:
    if config.values.get("rope_theta") is None and config.values.get("sliding_window"):
        config.set_traits(
            refusal="it states no theta. Mistral's code now takes 1000000, but Mistral 7B v0.1 "
            "has 10000; pass --set rope_theta=N"
        )
    if "max_seq_len" not in config.values and "max_position_embeddings" not in config.values:
        config.put("max_position_embeddings", 128_000, "Mistral's code")
    yarn: dict[str, Any] = config.get(dict[str, Any], {}, "yarn")
    if not yarn:
        return
    if unknown := yarn.keys() - {*_MISTRAL_YARN, "apply_scale"}:
        config.set_traits(
            refusal=f"yarn.{min(unknown)} is not understood, and may change the rotation"
        )
    scaling = {name: yarn[key] for key, name in _MISTRAL_YARN.items() if key in yarn}
    if yarn.get("apply_scale") is False:
        scaling["attention_factor"] = 1.0
    elif "qk_rope_head_dim" in config.values:
        # With MLA the magnitude is in the softmax scale, as DeepSeek has it.
        scaling.update(mscale=1.0, mscale_all_dim=1.0)
    config.put("rope_scaling", {"rope_type": "yarn", **scaling}, "yarn")
