"""`Canary`: a canary's layers, and the sizes of q and k that its weights give.

Writing a canary and reading it both start here, so they agree on what each logit means.
"""

import hashlib
import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ropecheck import oracle
from ropecheck.audit.softmax import yarn_share
from ropecheck.canary import config as configs
from ropecheck.canary.config import CHUNKED, FULL, LINEAR, SLIDING, Config
from ropecheck.canary.vocabulary import HEADS, LayerTokens, Vocabulary
from ropecheck.core.arrays import Array, Floats, numpy_dtype
from ropecheck.core.scalings import Proportional
from ropecheck.core.spec import QueryScale, RopeSpec
from ropecheck.models import load_model

# The one entry of a token's embedding. Its square is far above any norm's epsilon.
EMBEDDING = 4.0
# The largest attention score in a right engine. Its exponential stays well inside the logits.
_SCORE = 0.75
_KEY_SIZE = 4.0
_DEFAULT_SPANS = {SLIDING: ("sliding_window", 4096), CHUNKED: ("attention_chunk_size", 8192)}


class Weights(NamedTuple):
    """The entries of one layer's q and k projections, and the weights of the norms after them.

    In MLA, `latent_k` is the entry for the channels of k that come from the latent.
    """

    q: float
    k: float
    q_norm: float = 1.0
    k_norm: float = 1.0
    latent_k: float = 0.0


@dataclass(frozen=True, eq=False)
class CanaryLayer:
    """One layer that has keys.

    Attributes:
        spec: its rotation for text. In a layer that does not rotate, no pair turns.
        span: the size of its sliding window or of its chunks; None for full attention.
        gains: for each pair, the attention score of a reading of 1.
        softmax_share: the part of the softmax scale that comes from YaRN's `mscale_all_dim`.
    """

    index: int
    kind: str
    spec: RopeSpec
    rotates: bool
    span: int | None
    query_scale: QueryScale | None
    tokens: LayerTokens
    weights: Weights
    gains: Floats
    softmax_share: float

    @cached_property
    def channels(self) -> tuple[Array, Array]:
        """Each pair's two channels. Channels that are passed through are paired up last."""
        every = np.arange(self.spec.head_dim)
        first, second = (every[part] for part in self.spec.channels())
        passed = np.setdiff1d(every, [first, second])
        return np.append(first, passed[0::2]), np.append(second, passed[1::2])

    def queries(self) -> Floats:
        """`[heads, head_dim]`: q for the cosines and sines of the even pairs, then of the odd."""
        q = np.zeros((HEADS, self.spec.head_dim))
        first, second = self.channels
        for parity in (0, 1):
            q[2 * parity, first[parity::2]] = 1
            q[2 * parity + 1, second[parity::2]] = -1
        return q

    def keys(self) -> Floats:
        """`[keys, head_dim]`: key n has k = (1, 0) in pairs 2n and 2n + 1."""
        first = self.channels[0]
        k = np.zeros((len(first) // 2, self.spec.head_dim))
        k[np.arange(len(first)) // 2, first] = 1
        return k


def by_pair(scores: Floats) -> Array:
    """From `[keys, heads]` to cos + i·sin for each pair."""
    return np.asarray((scores[:, 0::2] + 1j * scores[:, 1::2]).ravel())


def in_bfloat16(value: float) -> float:
    return float(np.float32(value).astype(numpy_dtype("bfloat16")))


class Canary:
    """`overrides` are `--set` texts, which change what is expected and not the weights."""

    def __init__(self, name: str, config: Config, overrides: Sequence[str] = ()) -> None:
        self.name, self.config, self.text = name, config, configs.text_config(config)
        self.family = configs.family_of(config)
        self.model = load_model(config)
        self.expected = load_model(config, overrides=overrides) if overrides else self.model
        self.kinds = configs.attention_kinds(config)
        self.vocabulary = Vocabulary(configs.head_dims(self.model, self.kinds))
        self.hidden_size: int = self.text["hidden_size"]
        self.kv_heads: int = self.text["num_key_value_heads"]
        with_keys = [index for index, kind in enumerate(self.kinds) if kind != LINEAR]
        self.layers = tuple(map(self._layer, with_keys, self.vocabulary.layers))

    def layer(self, index: int) -> CanaryLayer:
        return next(layer for layer in self.layers if layer.index == index)

    @property
    def context(self) -> int:
        return max(spec.max_position or 0 for spec in self.expected.specs)

    @property
    def input_size(self) -> float:
        """What a token's own channel holds where attention reads it. Its embedding has two."""
        has_norm = "input_layernorm" in self.family.layer_norms
        return math.sqrt(self.hidden_size / 2) if has_norm else EMBEDDING

    @cached_property
    def signature(self) -> list[int]:
        """The signature's markers, the likeliest first. The order comes from the config."""
        config = json.dumps(self.config, sort_keys=True)

        def rank(marker: int) -> bytes:
            return hashlib.sha256(f"{marker} {config}".encode()).digest()

        return sorted(self.vocabulary.signature_markers, key=rank)

    def _layer(self, index: int, tokens: LayerTokens) -> CanaryLayer:
        kind, model = self.kinds[index], self.model
        written, expected = (
            each.layers[index] if each.layers else each.specs[0] for each in (model, self.expected)
        )
        rotates = written is not None
        still = model.specs[0].replace(scaling=Proportional(fraction=0), layer_type=kind)
        written, expected = written or still, expected or still
        share = yarn_share(written)
        weights, gains = self._weights(written, rotates, share)
        key, default = _DEFAULT_SPANS.get(kind, ("", 0))
        return CanaryLayer(
            index=index,
            kind=kind,
            spec=expected.replace(
                pairing=written.pairing, output_pairing=None, axes=None, layer_index=None
            ),
            rotates=rotates,
            span=None if kind == FULL else int(self.text.get(key) or default) or None,
            query_scale=model.query_scale
            if rotates == (model.query_scale_in == "rotating")
            else None,
            tokens=tokens,
            weights=weights,
            gains=gains,
            softmax_share=share,
        )

    def _weights(self, spec: RopeSpec, rotates: bool, share: float) -> tuple[Weights, Floats]:
        """Weights that bring the scores near `_SCORE`, and the gains that they really give."""
        width, size, norm = spec.head_dim, self.input_size, self.family.qk_norm
        scale = share * (width**-0.5 if self.family.scales_scores else 1)
        product = _SCORE / scale / oracle.magnitude(spec) ** 2
        gains = np.full(width // 2, scale)
        if norm == "weightless" and not (rotates and self.text.get("use_qk_norm", True)):
            norm = None
        if norm is not None:
            # A quarter of q's channels are set, and two of k's.
            normed = 2 * math.sqrt(width / 2)
            # In 32nds, so that the weight less 1 is exact as well.
            weight = 1 if norm == "weightless" else round(32 * math.sqrt(product / normed)) / 32
            return Weights(1, 1, weight, weight), gains * normed * weight**2
        k = in_bfloat16(_KEY_SIZE / size)
        if self.family.attention != "latent":
            q = in_bfloat16(product / _KEY_SIZE / size)
            return Weights(q, k), gains * q * k * size**2
        q_size, latent_size = (math.sqrt(self.text[f"{name}_lora_rank"]) for name in ("q", "kv"))
        q, latent_k = (
            in_bfloat16(product / _KEY_SIZE / q_size),
            in_bfloat16(_KEY_SIZE / latent_size),
        )
        gains[: spec.pairs] *= k * size
        gains[spec.pairs :] *= latent_k * latent_size
        return Weights(q, k, latent_k=latent_k), gains * q * q_size
