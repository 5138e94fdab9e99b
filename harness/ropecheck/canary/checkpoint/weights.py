"""A canary's tensors: the embeddings and the attention that do the measuring, and zeros."""

import math

import numpy as np

from ropecheck.canary.checkpoint.idle import (
    BYTE_TENSORS,
    feed_forward_shapes,
    linear_attention_shapes,
)
from ropecheck.canary.config import LINEAR
from ropecheck.canary.design import EMBEDDING, Canary, CanaryLayer, in_bfloat16
from ropecheck.canary.vocabulary import HEADS
from ropecheck.core.arrays import Array, numpy_dtype

Tensors = dict[str, Array]

# A weight of 1 / 131,072 times these two is still as large as an embedding, and the largest weight
# times them fits float16.
_VALUE, _OUTPUT = 128.0, 512.0
# A norm on attention's output gets this weight, so that the markers outweigh the embedding.
_OUTPUT_NORM = 128.0
_FINAL_NORM = 0.5
# A narrow query lowers the markers that it does not show by so many times its own logit.
_HIDING = 4.0
# The last channels of the residual stream. Each embedding subtracts from `_SINK` what it adds
# elsewhere, so that a LayerNorm acts on it as an RMSNorm does. Nothing writes to the blanks.
_FILLER, _SINK, _BLANK, _OTHER_BLANK = -1, -2, -3, -4


def canary_tensors(canary: Canary) -> Tensors:
    """Every tensor of the checkpoint by its name, in bfloat16."""
    family, hidden = canary.family, canary.hidden_size
    embeddings = _embeddings(canary)
    final = np.full(hidden, _FINAL_NORM)
    final[[_FILLER, _SINK]] = 0
    tensors = {"embed_tokens.weight": embeddings, **_norm(canary, family.final_norm, final)}
    with_keys = {layer.index: layer for layer in canary.layers}
    for index, kind in enumerate(canary.kinds):
        shapes = feed_forward_shapes(canary)
        if kind == LINEAR:
            shapes |= linear_attention_shapes(canary)
        own: Tensors = {name: np.zeros(shape, np.float32) for name, shape in shapes.items()}
        for name in family.layer_norms:
            weight = _OUTPUT_NORM if name == family.output_norm else 1
            own |= _norm(canary, name, np.full(hidden, weight))
        if family.architecture.startswith("Gemma4"):
            own["layer_scalar"] = np.ones(1)
        if index in with_keys:
            own |= _under("self_attn", _attention(canary, with_keys[index]))
        tensors |= _under(f"layers.{index}", own)
    tensors = _under(family.prefix, tensors)
    if not canary.text["tie_word_embeddings"]:
        tensors["lm_head.weight"] = embeddings
    if family.feed_forward == "phi":
        tensors["lm_head.bias"] = np.zeros(len(embeddings))
    return {
        name: tensor.astype(np.uint8 if name.endswith(BYTE_TENSORS) else numpy_dtype("bfloat16"))
        for name, tensor in tensors.items()
    }


def _under(prefix: str, tensors: Tensors) -> Tensors:
    return {f"{prefix}.{name}": tensor for name, tensor in tensors.items()}


def _norm(canary: Canary, name: str, weight: Array) -> Tensors:
    kind = canary.family.norm
    tensors = {f"{name}.weight": weight - 1 if kind == "rms+1" else weight}
    return tensors | ({f"{name}.bias": 0 * weight} if kind == "layer" else {})


def _embeddings(canary: Canary) -> Array:
    """`[vocabulary, hidden]`. It serves as the output head too, tied or not."""
    vocabulary = canary.vocabulary
    table = np.zeros((vocabulary.size, canary.hidden_size), np.float32)
    table[:, _FILLER], table[:, _SINK] = EMBEDDING, -EMBEDDING
    table[vocabulary.named, _FILLER] = 0
    table[vocabulary.named, range(len(vocabulary.named))] = EMBEDDING

    outputs = [*vocabulary.references, *vocabulary.markers]
    for query in (query for tokens in vocabulary.layers for query in tokens.narrow):
        hidden = np.setdiff1d(outputs, vocabulary.shown_by(query))
        table[hidden, vocabulary.channel(query.token)] = -_HIDING * EMBEDDING
    if canary.family.norm.startswith("layer"):
        # The final norm subtracts the mean from every channel. The blanks cancel that.
        table[outputs, _OTHER_BLANK] = EMBEDDING - table[outputs, :_OTHER_BLANK].sum(axis=1)
        table[outputs, _BLANK] = -EMBEDDING

    table[vocabulary.signature] = 0
    for rank, marker in enumerate(reversed(canary.signature), 1):
        table[vocabulary.signature, vocabulary.channel(marker)] = rank / 8
    table[vocabulary.signature, _SINK] = -table[vocabulary.signature].sum()
    return table


def _attention(canary: Canary, layer: CanaryLayer) -> Tensors:
    family, weights, hidden = canary.family, layer.weights, canary.hidden_size
    width, kv_heads = layer.spec.head_dim, canary.kv_heads
    keys, queries = _token_channels(canary, layer)
    if family.attention == "latent":
        return _latent_attention(canary, layer)

    q = np.zeros((HEADS, 2 * width if family.attention == "gated" else width, hidden), np.float32)
    q[:, :width, queries] = weights.q * layer.queries()[..., None]
    k, v = np.zeros((2, kv_heads, width, hidden), np.float32)
    k[:, :, keys] = weights.k * layer.keys().T
    v[:, _value_channels(layer), keys + queries] = in_bfloat16(_VALUE / canary.input_size)
    if family.norm.startswith("layer"):
        # After another layer has written to a token, a LayerNorm shifts all of its channels.
        v[..., _BLANK] = -v.sum(axis=-1)
    matrices: Tensors = {
        name: x.reshape(-1, hidden) for name, x in zip("qkv", (q, k, v), strict=True)
    }
    matrices["o"] = _output_projection(canary, layer, width)
    if family.attention == "fused":
        matrices["qkv"] = np.vstack([matrices.pop(name) for name in "qkv"])

    tensors: Tensors = {}
    for name, matrix in matrices.items():
        module = family.output_projection if name == "o" else f"{name}_proj"
        tensors[f"{module}.weight"] = matrix
        if name in family.biases:
            tensors[f"{module}.bias"] = np.zeros(len(matrix))
    if family.qk_norm in ("head", "all"):
        q_heads, k_heads = (HEADS, kv_heads) if family.qk_norm == "all" else (1, 1)
        tensors |= _norm(canary, "q_norm", np.full(q_heads * width, weights.q_norm))
        tensors |= _norm(canary, "k_norm", np.full(k_heads * width, weights.k_norm))
    if family.feed_forward == "gpt-oss":
        tensors["sinks"] = np.zeros(HEADS)
    return tensors


def _token_channels(canary: Canary, layer: CanaryLayer) -> tuple[list[int], list[int]]:
    """The channels of the layer's keys and of its queries in the residual stream."""
    channel = canary.vocabulary.channel
    keys = [channel(token) for token in layer.tokens.keys]
    return keys, [channel(query.token) for query in layer.tokens.queries]


def _value_channels(layer: CanaryLayer) -> Array:
    """The one channel of v that each key sets, and then each query.

    llama.cpp multiplies a quantised cache by a Hadamard matrix. A format that rounds the two signs
    differently then leaks every token's v into each 32nd channel, so those stay unused.
    """
    every = np.arange(layer.spec.head_dim)
    return np.asarray(every[every % 32 > 0][: len(layer.tokens.keys) + len(layer.tokens.queries)])


def _output_projection(canary: Canary, layer: CanaryLayer, v_width: int) -> Array:
    """Passes each attention weight to its marker, and makes the query the likeliest next token."""
    vocabulary = canary.vocabulary
    keys, queries = _token_channels(canary, layer)
    o = np.zeros((canary.hidden_size, HEADS, v_width), np.float32)
    of_keys, own = np.split(_value_channels(layer), [len(keys)])
    # Summed over the heads, this must exceed the largest marker.
    lead = 2 if math.exp(layer.gains.max()) > HEADS - 1 else 1
    for head in range(HEADS):
        markers = [vocabulary.channel(vocabulary.marker(key, head)) for key in range(len(keys))]
        o[markers, head, of_keys] = _OUTPUT
        o[vocabulary.channel(vocabulary.references[head]), head, own] = _OUTPUT
        o[queries, head, own] = lead * _OUTPUT
    return o.reshape(canary.hidden_size, -1)


def _latent_attention(canary: Canary, layer: CanaryLayer) -> Tensors:
    """In MLA each latent is one-hot as well. Only k's rotated block comes straight from x."""
    text, weights, hidden = canary.text, layer.weights, canary.hidden_size
    q_rank, rank, v_width = text["q_lora_rank"], text["kv_lora_rank"], text["v_head_dim"]
    passed, rotated = layer.spec.rotary_offset, layer.spec.rotary_dim
    keys, queries = _token_channels(canary, layer)
    own = _value_channels(layer)

    q_a, q_b = np.zeros((q_rank, hidden)), np.zeros((HEADS * layer.spec.head_dim, q_rank))
    q_a[0, queries] = 1
    q_b[:, 0] = weights.q * layer.queries().ravel()
    kv_a, kv_b = np.zeros((rank + rotated, hidden)), np.zeros((HEADS, passed + v_width, rank))
    kv_a[own, keys + queries] = 1
    kv_a[rank:, keys] = weights.k * layer.keys().T[passed:]
    kv_b[:, :passed, own[: len(keys)]] = weights.latent_k * layer.keys().T[:passed]
    kv_b[:, passed + own, own] = in_bfloat16(_VALUE / math.sqrt(rank))
    tensors = {
        "q_a_proj.weight": q_a,
        "q_a_layernorm.weight": np.ones(q_rank),
        "q_b_proj.weight": q_b,
        "kv_a_proj_with_mqa.weight": kv_a,
        "kv_a_layernorm.weight": np.ones(rank),
        "kv_b_proj.weight": kv_b.reshape(-1, rank),
        "o_proj.weight": _output_projection(canary, layer, v_width),
    }
    if "index_topk" in text:
        tensors |= _under("indexer", _indexer(canary, keys + queries))
    return tensors


def _indexer(canary: Canary, chosen: list[int]) -> Tensors:
    """Sparse attention's indexer picks the keys and the query, by channels that do not rotate."""
    text = canary.text
    heads, width = text["index_n_heads"], text["index_head_dim"]
    q, k = np.zeros((heads * width, text["q_lora_rank"])), np.zeros((width, canary.hidden_size))
    q[width - 1, 0] = 1
    k[-1, chosen], k[-2, chosen] = 1, -1
    of_heads = np.zeros((heads, canary.hidden_size))
    of_heads[0, chosen] = 1
    return {
        "wq_b.weight": q,
        "wk.weight": k,
        "k_norm.weight": np.ones(width),
        "k_norm.bias": np.zeros(width),
        "weights_proj.weight": of_heads,
    }
