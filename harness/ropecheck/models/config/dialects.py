"""Translates keys that only a model's own code reads into transformers' keys."""

from collections.abc import Callable
from typing import Any

from ropecheck.core.scalings import require_range
from ropecheck.models.config import native_formats
from ropecheck.models.config.architectures import Architecture
from ropecheck.models.config.dialect_keys import DialectKeys
from ropecheck.models.keys import VLLM, KeyReader, format_value
from ropecheck.models.model import FieldSource

# ChatGLM3 and GLM-4 publish no rope_ratio between 1 and this.
_LEAST_THETA_RATIO = 50
_BAICHUAN_7B_WIDTH = 4096


def translate_dialect(config: DialectKeys) -> None:
    if translate := _DIALECTS.get(config.architecture.name):
        translate(config)


def _baichuan(config: DialectKeys) -> None:
    """The two sizes share a model_type, and each comes with its own code."""
    if config.get(int, _BAICHUAN_7B_WIDTH, "hidden_size") != _BAICHUAN_7B_WIDTH:
        config.set_traits(no_rotation="only the 7B model rotates, and the 13B has an ALiBi bias")


def _chatglm(config: DialectKeys) -> None:
    if "position_encoding_2d" in config.values or "inner_hidden_size" in config.values:
        config.set_traits(refusal="the first ChatGLM rotates the two halves of each head apart")
    if config.get(bool, False, "multi_query_attention"):
        config.rename("multi_query_group_num", "num_key_value_heads")
    if not config.get(bool, True, "original_rope"):
        config.undecided["pairing"] = (
            f"original_rope is false. {VLLM} then pairs halves, for CogAgent, but ChatGLM's own "
            "code ignores the key; pass --pairing half or --pairing interleaved"
        )
    ratio = config.get(float, 1.0, "rope_ratio")
    name = config.get(str, "", "_name_or_path").lower()
    if ratio == 1:
        return
    if "chatglm2" in name:
        config.put("rope_scaling", {"rope_type": "linear", "factor": ratio}, "rope_ratio")
    elif ratio >= _LEAST_THETA_RATIO or "chatglm3" in name or "glm-4" in name:
        config.put("rope_theta", 10000 * ratio, "rope_ratio × 10000")
    else:
        config.set_traits(
            refusal="rope_ratio divides the positions in ChatGLM2, and multiplies theta in later "
            "models. Say which with --set _name_or_path=chatglm2 or --set _name_or_path=chatglm3"
        )


def _deepseek_v2(config: DialectKeys) -> None:
    """DeepSeek-VL2's smallest model has Llama's attention."""
    if not config.get(bool, True, "use_mla"):
        config.architecture = Architecture(
            name="deepseek_v2 without MLA", defaults={"rope_theta": 1e4}, own_code_has_defaults=True
        )
        config.accept("qk_rope_head_dim")


def _gte(config: DialectKeys) -> None:
    """Its "ntk" multiplies theta by the factor, and divides each frequency by factor^(2/d)."""
    scaling = config.table("rope_scaling")
    if scaling.get(str, "", "type") == "ntk":
        factor = scaling.get(float, 1.0, "factor")
        scaling.refuse_unread(every_key=True)
        require_range(scaling.label("factor"), factor, 1, 1e9)
        head_dim = config.size(768, "hidden_size") // config.size(12, "num_attention_heads")
        theta = config.get(float, 1e4, "rope_theta") * factor
        config.put("rope_theta", theta, "rope_theta × rope_scaling.factor", replacing=True)
        linear = {"rope_type": "linear", "factor": factor ** (2 / max(head_dim, 2))}
        config.put("rope_scaling", linear, "rope_scaling (ntk)", replacing=True)
    elif scaling.values and not scaling.find("rope_type"):
        config.set_traits(refusal='its code reads only a rope_scaling of type "ntk"')


def _internlm(config: DialectKeys) -> None:
    """With no factor, its dynamic scaling does nothing within the context."""
    rotary: dict[str, Any] = config.get(dict[str, Any], {}, "rotary")
    factor = config.table("rotary").get(float, 1.0, "scaling_factor")
    has_known_type = rotary.get("type", "origin") in ("origin", "dynamic")
    if not has_known_type or rotary.keys() - {"base", "type", "scaling_factor"}:
        config.set_traits(refusal=f"rotary is {format_value(rotary)}, which its code does not read")
    if "base" in rotary:
        config.put("rope_theta", rotary["base"], "rotary.base")
    if rotary.get("type") == "dynamic" and factor != 1:
        config.put("rope_scaling", {"rope_type": "dynamic", "factor": factor}, "rotary")


def _nemotron_nas(config: DialectKeys) -> None:
    """Each layer says how many query heads share a key head."""
    kind = config.get(str, "rope", "position_embedding_type")
    if kind == "none":
        config.set_traits(no_rotation='position_embedding_type is "none"')
    elif kind in ("rope_llama4", "mistral_yarn"):
        config.put("rope_interleave", True, "position_embedding_type")
    elif kind != "rope":
        config.set_traits(
            refusal=f"position_embedding_type is {format_value(kind)}, which its code refuses"
        )
    blocks: list[Any] = config.get(list[dict[str, dict[str, Any]]], [], "block_configs")
    attentions = (KeyReader(block).table("attention") for block in blocks)
    group = next(filter(None, (each.size(0, "n_heads_in_group") for each in attentions)), None)
    if group and (heads := config.get(int, 0, "num_attention_heads")):
        config.put("num_key_value_heads", max(heads // group, 1), "block_configs")


def _phi(config: DialectKeys) -> None:
    """flash_rotary picks a kernel, which rotates as the plain code does."""
    config.accept("flash_rotary")


def _phi3_small(config: DialectKeys) -> None:
    """Under LongRoPE it leaves the positions unscaled, and short calls have no magnitude."""
    scale = config.get(float, 1.0, "rope_position_scale")
    found = config.find("rope_scaling")
    scaling = found.to(dict[str, Any]) if found else {}
    if scaling and "short_mscale" not in scaling:
        config.put("rope_scaling", scaling | {"short_mscale": 1.0}, "rope_scaling", replacing=True)
    elif not scaling and scale != 1:
        require_range("rope_position_scale", scale, 1e-9, 1e3)
        linear = {"rope_type": "linear", "factor": 1 / scale}
        config.put("rope_scaling", linear, "rope_position_scale")


def _qwen(config: DialectKeys) -> None:
    """Past seq_length its theta grows in steps, which no scaling here describes."""
    length = config.get(int, 0, "seq_length")
    if config.get(bool, True, "use_dynamic_ntk") and length:
        config.put("max_position_embeddings", length, "seq_length", replacing=True)
        config.beyond_context = FieldSource(
            "scaling", f"stepped NTK past {length}", "use_dynamic_ntk"
        )
        config.warnings.append(
            f"only the first {length} positions (seq_length) are checked: past them, "
            "use_dynamic_ntk stretches theta in steps. If the engine does not, "
            "--set use_dynamic_ntk=false checks the whole context"
        )
    if config.get(bool, False, "use_logn_attn"):
        config.unchecked.append("without the query scale")
        config.warnings.append("use_logn_attn scales q past seq_length, and is not checked")


_DIALECTS: dict[str, Callable[[DialectKeys], None]] = {
    "baichuan": _baichuan,
    "chatglm": _chatglm,
    "deepseek_v2": _deepseek_v2,
    "internlm": _internlm,
    "mixformer-sequential": _phi,
    "nemotron-nas": _nemotron_nas,
    "new": _gte,
    "phi-msft": _phi,
    "phi3small": _phi3_small,
    "qwen": _qwen,
    native_formats.DEEPSEEK: native_formats.translate_deepseek,
    native_formats.EXECUTORCH: native_formats.translate_executorch,
    native_formats.META: native_formats.translate_meta,
    native_formats.MISTRAL: native_formats.translate_mistral,
    native_formats.MOSHI: native_formats.translate_moshi,
}
