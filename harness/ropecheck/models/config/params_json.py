"""The params.json that Meta and Mistral publish beside their own checkpoints."""

from typing import Any

from ropecheck.models.config.restated import Restated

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


def whose_params(config: dict[str, Any]) -> str | None:
    """Neither names its architecture, but they size the feed-forward layers differently."""
    if not {"dim", "n_heads", "n_layers"} <= config.keys():
        return None
    if "hidden_dim" in config:
        return MISTRAL
    return META if "multiple_of" in config else None


def restate_meta(config: Restated) -> None:
    is_llama4 = "moe_args" in config.stated or "nope_layer_interval" in config.stated
    config.rename("nope_layer_interval", "no_rope_layer_interval")
    if not config.read("use_scaled_rope", bool, False):
        return
    scaling = {
        "rope_type": "llama3",
        "factor": config.read("rope_scaling_factor", float, 16.0 if is_llama4 else 8.0),
        "low_freq_factor": 1.0,
        "high_freq_factor": config.read("rope_high_freq_factor", float, 1.0 if is_llama4 else 4.0),
        _ORIGINAL: 8192,
    }
    config.put("rope_scaling", scaling, "use_scaled_rope")
    if "max_seq_len" not in config.stated:
        config.put("max_position_embeddings", _SCALED_CONTEXT, "use_scaled_rope, as in Llama 3.1")
    if scaling["factor"] == 8 and config.read("dim", int, 0) in _SMALL_LLAMA_WIDTHS:
        config.warnings.append(
            "a factor of 8 is taken, as in Meta's code. The config.json of Llama 3.2 1B and 3B "
            "has 32: --set factor=32 takes that"
        )


def restate_mistral(config: Restated) -> None:
    if config.stated.get("rope_theta") is None and config.stated.get("sliding_window"):
        config.amend(
            refusal="it states no theta. Mistral's code now takes 1000000, but Mistral 7B v0.1 "
            "has 10000; pass --set rope_theta=N"
        )
    if "max_seq_len" not in config.stated and "max_position_embeddings" not in config.stated:
        config.put("max_position_embeddings", 128_000, "Mistral's code")
    yarn = config.read("yarn", dict[str, Any], {})
    if not yarn:
        return
    if unknown := yarn.keys() - {*_MISTRAL_YARN, "apply_scale"}:
        config.amend(refusal=f"yarn.{min(unknown)} is not understood, and may change the rotation")
    scaling = {name: yarn[key] for key, name in _MISTRAL_YARN.items() if key in yarn}
    if yarn.get("apply_scale") is False:
        scaling["attention_factor"] = 1.0
    elif "qk_rope_head_dim" in config.stated:
        # With MLA the magnitude is in the softmax scale, as DeepSeek has it.
        scaling.update(mscale=1.0, mscale_all_dim=1.0)
    config.put("rope_scaling", {"rope_type": "yarn", **scaling}, "yarn")
