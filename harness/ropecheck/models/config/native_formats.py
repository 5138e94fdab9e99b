"""Configs that are not transformers' own: those of makers' code, of ExecuTorch and of MLC.

All but MLC's name no architecture, so they are recognised by their keys. A missing key takes the
default of the code that reads the format.
"""

from typing import Any

from ropecheck.models.config.dialect_keys import DialectKeys
from ropecheck.models.keys import KeyReader

META, MISTRAL = "Meta's params.json", "Mistral's params.json"
EXECUTORCH, DEEPSEEK, MOSHI = "ExecuTorch's params.json", "DeepSeek's own config", "Moshi's config"
NATIVE_FORMATS = (META, MISTRAL, EXECUTORCH, DEEPSEEK, MOSHI)
MLC_MODEL = "model_config"

_ORIGINAL = "original_max_position_embeddings"
_CONTEXT = "max_position_embeddings"
_EXECUTORCH_KEYS = {
    "attention_qkv_bias",
    "max_context_len",
    "no_rope_layer_interval",
    "qk_norm_before_rope",
    "rope_freq_base",
    "rope_scale_factor",
    "use_hf_rope",
}
_META_KEYS = {"multiple_of", "ffn_dim_multiplier", "use_scaled_rope"}
# params.json states no context length. Each generation that lacks a scaling has its own theta.
_LLAMA_CONTEXTS = {1e4: (4096, "Llama 2"), 5e5: (8192, "Llama 3"), 1e6: (16384, "Code Llama")}
_SMALL_LLAMA_WIDTHS = (2048, 3072)
_MISTRAL_YARN = {
    "factor": "factor",
    _ORIGINAL: _ORIGINAL,
    "beta": "beta_fast",
    "alpha": "beta_slow",
}


def native_format(config: dict[str, Any]) -> str | None:
    """The format of a config that has no model_type, if it is one of these."""
    keys = config.keys()
    if {"dim", "num_heads", "positional_embedding"} <= keys and keys & {"n_q", "max_period"}:
        return MOSHI
    if not {"dim", "n_heads", "n_layers"} <= keys:
        return None
    if {"inter_dim", "kv_lora_rank"} <= keys:
        return DEEPSEEK
    # Meta and Mistral size the feed-forward layers by different keys. ExecuTorch takes both.
    if keys & _EXECUTORCH_KEYS or ("hidden_dim" in keys and keys & _META_KEYS):
        return EXECUTORCH
    if "hidden_dim" in keys:
        return MISTRAL
    return META if "multiple_of" in keys else None


def translate_meta(config: DialectKeys) -> None:
    is_llama4 = "moe_args" in config.values or "nope_layer_interval" in config.values
    config.rename("nope_layer_interval", "no_rope_layer_interval")
    if config.get(bool, False, "use_scaled_rope"):
        factor = config.get(float, 16.0 if is_llama4 else 8.0, "rope_scaling_factor")
        high = config.get(float, 1.0 if is_llama4 else 4.0, "rope_high_freq_factor")
        _put_llama3_scaling(config, factor, high)
    else:
        _put_llama_context(config)


def translate_executorch(config: DialectKeys) -> None:
    """It has two rotations: transformers', which is never scaled, and Meta's, never partial."""
    if config.find("rope_theta"):
        config.accept("rope_freq_base")
    else:
        config.rename("rope_freq_base", "rope_theta")
    is_scaled = config.get(bool, False, "use_scaled_rope")
    factor = config.get(float, 8.0, "rope_scale_factor")
    high = config.get(float, 4.0, "high_freq_factor")
    if config.get(bool, False, "use_hf_rope"):
        config.put("rope_interleave", False, "use_hf_rope")
    else:
        config.put("partial_rotary_factor", 1.0, "use_hf_rope, which is not set")
        if is_scaled:
            _put_llama3_scaling(config, factor, high)
    config.rename("max_context_len", _CONTEXT)


def _put_llama3_scaling(config: DialectKeys, factor: float, high_freq_factor: float) -> None:
    scaling = {"rope_type": "llama3", "factor": factor, _ORIGINAL: 8192}
    scaling |= {"low_freq_factor": 1.0, "high_freq_factor": high_freq_factor}
    config.put("rope_scaling", scaling, "use_scaled_rope")
    if not _states_context(config):
        config.put(_CONTEXT, 131072, "use_scaled_rope, as in Llama 3.1")
    is_stated = config.values.get("rope_scaling_factor") or config.values.get("rope_scale_factor")
    if factor == 8 and not is_stated and config.get(int, 0, "dim") in _SMALL_LLAMA_WIDTHS:
        config.undecided["factor"] = (
            "use_scaled_rope states no factor. Llama 3.2 1B and 3B, which are this wide, need 32, "
            "but Meta's code takes 8; pass --set factor=32, or --set factor=8"
        )


def _put_llama_context(config: DialectKeys) -> None:
    theta = config.get(float, 1e4, "rope_theta")
    if not _states_context(config):
        context, generation = _LLAMA_CONTEXTS.get(theta, _LLAMA_CONTEXTS[5e5])
        config.put(_CONTEXT, context, f"the context of {generation}")


def _states_context(config: DialectKeys) -> bool:
    return bool(config.values.keys() & {"max_seq_len", _CONTEXT})


def translate_mistral(config: DialectKeys) -> None:
    if config.values.get("rope_theta") is None and config.values.get("sliding_window"):
        config.set_traits(
            refusal="it states no theta. Mistral's code now takes 1000000, but Mistral 7B v0.1 "
            "has 10000; pass --set rope_theta=N"
        )
    if not _states_context(config):
        config.put(_CONTEXT, 128_000, "Mistral's code")
    yarn: dict[str, Any] = config.get(dict[str, Any], {}, "yarn")
    if not yarn:
        return
    if unknown := yarn.keys() - {*_MISTRAL_YARN, "apply_scale"}:
        config.set_traits(
            refusal=f"yarn.{min(unknown)} is not understood, and may change the rotation"
        )
    scaling = {name: yarn[key] for key, name in _MISTRAL_YARN.items() if key in yarn}
    if not config.table("yarn").get(bool, True, "apply_scale"):
        scaling["attention_factor"] = 1.0
    elif "qk_rope_head_dim" in config.values:
        # With MLA the magnitude is in the softmax scale, as DeepSeek has it.
        scaling.update(mscale=1.0, mscale_all_dim=1.0)
    config.put("rope_scaling", {"rope_type": "yarn", **scaling}, "yarn")


def translate_deepseek(config: DialectKeys) -> None:
    """Its code applies YaRN unless the context is cut to the original length.

    Published files state none of YaRN's keys. The magnitude goes into the softmax scale.
    """
    original = config.get(int, 4096, "original_seq_len")
    mscale = config.get(float, 1.0, "mscale")
    scaling = {
        "rope_type": "yarn",
        "factor": config.get(float, 40.0, "rope_factor"),
        _ORIGINAL: original,
        "beta_fast": config.get(float, 32.0, "beta_fast"),
        "beta_slow": config.get(float, 1.0, "beta_slow"),
        "mscale": mscale,
        "mscale_all_dim": mscale,
    }
    if config.get(int, config.architecture.defaults[_CONTEXT], "max_seq_len") > original:
        config.put("rope_scaling", scaling, "YaRN in DeepSeek's code")
    if "index_head_dim" not in config.values and "index_n_heads" not in config.values:
        config.set_traits(indexer=None)


def translate_moshi(config: DialectKeys) -> None:
    kind = config.get(str, "sin", "positional_embedding")
    if kind in ("sin", "none"):
        config.set_traits(no_rotation=f'positional_embedding is "{kind}"')
    else:
        config.expect("positional_embedding", "rope", "sin_rope", "rope_concat")
    config.put("rope_interleave", kind != "rope_concat", "positional_embedding")
    if (repeat := config.size(1, "kv_repeat")) > 1:
        config.put("num_key_value_heads", config.size(1, "num_heads") // repeat, "kv_repeat")
    config.accept("depformer_max_period")
    if "rope" in config.get(str, "sin", "depformer_pos_emb"):
        config.unchecked.append("without the depformer")
        config.warnings.append(
            "this is the main transformer's rotation. For the depformer's, --set dim, num_heads, "
            "max_period and context to the values of their depformer_ keys"
        )


def translate_mlc(config: DialectKeys, outer_levels: list[dict[str, Any]]) -> None:
    """MLC writes every value that it uses, under its own names, and 0 or −1 for none."""
    defaults = config.architecture.defaults
    config.set_traits(
        defaults={name: value for name, value in defaults.items() if name != "rope_theta"},
        context_includes_factor=True,
    )
    theta = config.get(float, 0.0, "position_embedding_base")
    if theta and not config.find("rope_theta"):
        own_name = config.architecture.keys.get("rope_theta", "rope_theta")
        config.put(own_name, theta, "position_embedding_base")
    if config.values.get("rope_scaling") in (0, "0"):
        config.put("rope_scaling", None, "rope_scaling", replacing=True)
    if config.find(_CONTEXT):
        return  # LongRoPE's magnitude depends on the model's own context, not on MLC's window.
    for name in ("context_window_size", "sliding_window_size"):
        for level in (config.values, *reversed(outer_levels)):
            if (length := KeyReader(level).get(int, 0, name)) > 0:
                config.put(config.architecture.keys.get(_CONTEXT, _CONTEXT), length, name)
                return
