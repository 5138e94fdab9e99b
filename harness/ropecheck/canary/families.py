"""The architectures that a canary can have, and how each differs from Llama's."""

from typing import Literal, NamedTuple

from ropecheck.core.errors import InputError

_LLAMA_NORMS = ("input_layernorm", "post_attention_layernorm")
_GEMMA_NORMS = (*_LLAMA_NORMS, "pre_feedforward_layernorm", "post_feedforward_layernorm")
_GLM4_NORMS = (*_LLAMA_NORMS, "post_self_attn_layernorm", "post_mlp_layernorm")

FeedForward = Literal[
    "gated", "fused", "phi", "starcoder2", "mixtral", "qwen", "stacked", "gpt-oss", "llama4"
]


class Family(NamedTuple):
    """
    Attributes:
        architecture: the class that the canary's config names.
        attention: `fused` has one matrix for q, k and v; `gated` has a gate beside each head's q.
        norm: `rms+1` stores each weight less 1.
        layer_norms: the names of a layer's norms. Only `input_layernorm` comes before attention.
        output_norm: which of them, if any, acts on what attention adds to the residual stream.
        qk_norm: over each `head` or `all` of them, or with no weights, in layers that rotate.
        biases, bias_key: the projections that have a bias, and the config key that says so.
        full_every: every so many layers one has full attention, unless the config says otherwise.
        needs_tower: transformers has no class for the text model alone.
        hashes_tokenizer: llama.cpp's converter takes only tokenizers whose hash it has listed.
    """

    architecture: str
    attention: Literal["separate", "fused", "gated", "latent"] = "separate"
    feed_forward: FeedForward = "gated"
    norm: Literal["rms", "rms+1", "layer", "layer without bias"] = "rms"
    layer_norms: tuple[str, ...] = _LLAMA_NORMS
    output_norm: str | None = None
    qk_norm: Literal["head", "all", "weightless"] | None = None
    biases: str = ""
    bias_key: str = "attention_bias"
    scales_scores: bool = True
    ties_embeddings: bool = False
    full_every: int | None = None
    needs_tower: bool = False
    hashes_tokenizer: bool = False
    prefix: str = "model"
    final_norm: str = "norm"
    output_projection: str = "o_proj"


def _like(family: Family, architecture: str) -> Family:
    return family._replace(architecture=architecture)


_QWEN2 = Family("Qwen2ForCausalLM", biases="qkv", bias_key="qkv_bias")
_QWEN3 = Family("Qwen3ForCausalLM", qk_norm="head")
_QWEN3_VL = _QWEN3._replace(needs_tower=True, prefix="model.language_model")
_QWEN3_NEXT = Family(
    "Qwen3NextForCausalLM",
    "gated",
    "qwen",
    "rms+1",
    qk_norm="head",
    full_every=4,
    hashes_tokenizer=True,
)
_GEMMA2 = Family(
    "Gemma2ForCausalLM",
    norm="rms+1",
    layer_norms=_GEMMA_NORMS,
    output_norm="post_attention_layernorm",
    ties_embeddings=True,
    full_every=2,
)
_GEMMA3 = _GEMMA2._replace(architecture="Gemma3ForCausalLM", qk_norm="head", full_every=6)
_OLMO2 = Family(
    "Olmo2ForCausalLM",
    layer_norms=("post_attention_layernorm", "post_feedforward_layernorm"),
    output_norm="post_attention_layernorm",
    qk_norm="all",
    hashes_tokenizer=True,
)
_GLM = Family("GlmForCausalLM", feed_forward="fused", biases="qkv", hashes_tokenizer=True)
_GLM4 = _GLM._replace(
    architecture="Glm4ForCausalLM", layer_norms=_GLM4_NORMS, output_norm="post_self_attn_layernorm"
)
_DEEPSEEK = Family("DeepseekV3ForCausalLM", "latent", hashes_tokenizer=True)

# By the text model's `model_type`, without a final "_text".
FAMILIES = {
    "llama": Family("LlamaForCausalLM"),
    "llama4": Family(
        "Llama4ForCausalLM",
        feed_forward="llama4",
        qk_norm="weightless",
        full_every=4,
        hashes_tokenizer=True,
    ),
    "mistral": Family("MistralForCausalLM"),
    "mixtral": Family("MixtralForCausalLM", feed_forward="mixtral"),
    "ministral3": Family("Ministral3ForCausalLM"),
    "qwen2": _QWEN2,
    "qwen2_moe": _QWEN2._replace(
        architecture="Qwen2MoeForCausalLM", feed_forward="qwen", hashes_tokenizer=True
    ),
    "qwen2_vl": _QWEN2._replace(architecture="Qwen2VLForConditionalGeneration", needs_tower=True),
    "qwen2_5_vl": _QWEN2._replace(
        architecture="Qwen2_5_VLForConditionalGeneration", needs_tower=True
    ),
    "qwen3": _QWEN3,
    "qwen3_moe": _QWEN3._replace(
        architecture="Qwen3MoeForCausalLM", feed_forward="qwen", hashes_tokenizer=True
    ),
    "qwen3_vl": _like(_QWEN3_VL, "Qwen3VLForConditionalGeneration"),
    "qwen3_vl_moe": _QWEN3_VL._replace(
        architecture="Qwen3VLMoeForConditionalGeneration",
        feed_forward="stacked",
        hashes_tokenizer=True,
    ),
    "qwen3_next": _QWEN3_NEXT,
    "qwen3_5": _QWEN3_NEXT._replace(architecture="Qwen3_5ForCausalLM", feed_forward="gated"),
    "qwen3_5_moe": _like(_QWEN3_NEXT, "Qwen3_5MoeForCausalLM"),
    "gemma": Family("GemmaForCausalLM", norm="rms+1", ties_embeddings=True),
    "gemma2": _GEMMA2,
    "gemma3": _GEMMA3,
    "gemma4": _GEMMA3._replace(
        architecture="Gemma4ForConditionalGeneration",
        prefix="model.language_model",
        norm="rms",
        scales_scores=False,
    ),
    "phi": Family(
        "PhiForCausalLM",
        feed_forward="phi",
        norm="layer",
        layer_norms=("input_layernorm",),
        biases="qkvo",
        hashes_tokenizer=True,
        final_norm="final_layernorm",
        output_projection="dense",
    ),
    "phi3": Family("Phi3ForCausalLM", "fused", "fused"),
    "gpt_oss": Family(
        "GptOssForCausalLM",
        feed_forward="gpt-oss",
        biases="qkvo",
        full_every=2,
        hashes_tokenizer=True,
    ),
    "olmo2": _OLMO2,
    "olmo3": _OLMO2._replace(architecture="Olmo3ForCausalLM", full_every=4),
    "glm": _GLM,
    "glm4": _GLM4,
    "glm4v": _GLM4._replace(
        architecture="Glm4vForConditionalGeneration",
        needs_tower=True,
        prefix="model.language_model",
    ),
    "glm4_moe": _GLM._replace(architecture="Glm4MoeForCausalLM", feed_forward="gated"),
    "glm4_moe_lite": _like(_DEEPSEEK, "Glm4MoeLiteForCausalLM"),
    "glm_moe_dsa": _like(_DEEPSEEK, "GlmMoeDsaForCausalLM"),
    "deepseek_v2": _like(_DEEPSEEK, "DeepseekV2ForCausalLM"),
    "deepseek_v3": _DEEPSEEK,
    "deepseek_v32": _like(_DEEPSEEK, "DeepseekV32ForCausalLM"),
    "kimi_k2": _DEEPSEEK,
    "cohere2": Family(
        "Cohere2ForCausalLM",
        norm="layer without bias",
        layer_norms=("input_layernorm",),
        ties_embeddings=True,
        full_every=4,
        hashes_tokenizer=True,
    ),
    "minimax_m2": Family(
        "MiniMaxM2ForCausalLM",
        feed_forward="mixtral",
        qk_norm="all",
        hashes_tokenizer=True,
    ),
    "stablelm": Family("StableLmForCausalLM", norm="layer", hashes_tokenizer=True),
    "starcoder2": Family(
        "Starcoder2ForCausalLM",
        feed_forward="starcoder2",
        norm="layer",
        biases="qkvo",
        bias_key="use_bias",
        ties_embeddings=True,
        hashes_tokenizer=True,
    ),
}


def find_family(model_type: str) -> Family:
    family = FAMILIES.get(model_type.removesuffix("_text"))
    if family is None:
        raise InputError(
            f"there is no canary for the architecture {model_type or '(no model_type)'}; "
            f"there is one for {', '.join(sorted(FAMILIES))}"
        )
    return family
