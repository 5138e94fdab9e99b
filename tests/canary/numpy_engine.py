"""A small engine in numpy that runs Llama's and Gemma 3's checkpoints, and can be given faults."""

import json
from dataclasses import dataclass, field

import ml_dtypes  # noqa: F401 (it teaches numpy bfloat16)
import numpy as np
from safetensors.numpy import load_file


def _rms(x, weight):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * weight


@dataclass
class Engine:
    """Calling it gives the last token's logits. It has no feed-forward blocks, which are zero."""

    directory: object
    theta: float | None = None
    slowed_by: float = 1
    magnitude: float = 1
    interleaved: bool = False
    unrotated: str = ""
    positions: object = None
    full_layers: tuple = (5,)
    window: int | None = None
    store: object = None
    angles: object = None
    table: object = None
    weights: dict = field(init=False, repr=False)

    def __post_init__(self):
        self.config = json.loads((self.directory / "config.json").read_text("utf-8"))
        stored = load_file(self.directory / "model.safetensors")
        self.weights = {name: tensor.astype(np.float32) for name, tensor in stored.items()}
        self.is_gemma = self.config["model_type"].startswith("gemma")

    def _rotate(self, name, x, positions, theta):
        if name in self.unrotated:
            return x
        pairs = x.shape[-1] // 2
        if self.positions:
            positions = self.positions(positions)
        angle = positions[:, None, None] * theta ** -(np.arange(pairs) / pairs) / self.slowed_by
        if self.angles:
            angle = self.angles(positions, theta, pairs)[:, None]
        a, b = (np.s_[0::2], np.s_[1::2]) if self.interleaved else (np.s_[:pairs], np.s_[pairs:])
        turn = self.table(angle, name) if self.table else np.exp(1j * angle)
        turned = (x[..., a] + 1j * x[..., b]) * turn * self.magnitude
        out = np.empty_like(x)
        out[..., a], out[..., b] = turned.real, turned.imag
        return out

    def _attend(self, layer, x):
        """For the last token only: in a canary, no other token's result reaches the logits."""
        config, count = self.config, len(x)

        def weight(name):
            return self.weights[f"model.layers.{layer}.{name}.weight"]

        heads, kv_heads = config["num_attention_heads"], config["num_key_value_heads"]
        distinct, which = np.unique(self._tokens[:-1], return_index=True, return_inverse=True)[1:]
        rows = np.append(which, len(distinct))
        x = _rms(x[[*distinct, -1]], weight("input_layernorm") + self.is_gemma)
        q = (x[-1:] @ weight("self_attn.q_proj").T).reshape(1, heads, -1)
        k, v = (
            (x @ weight(f"self_attn.{n}_proj").T)[rows].reshape(count, kv_heads, -1) for n in "kv"
        )
        theta, window = self.theta or config["rope_theta"], self.window
        if self.is_gemma:
            q, k = _rms(q, 1 + weight("self_attn.q_norm")), _rms(k, 1 + weight("self_attn.k_norm"))
            if layer not in self.full_layers:
                theta, window = config["rope_local_base_freq"], config["sliding_window"]
        positions = np.arange(count)
        q, k = self._rotate("q", q, positions[-1:], theta), self._rotate("k", k, positions, theta)
        k, v = (np.repeat(each[-(window or count) :], heads // kv_heads, 1) for each in (k, v))
        k = self.store(k) if self.store else k
        shares = np.exp((q * k).sum(-1, dtype=np.float64) / np.sqrt(q.shape[-1]))
        mixed = ((shares / shares.sum(0))[..., None] * v).sum(0).astype(np.float32)
        out = weight("self_attn.o_proj") @ mixed.ravel()
        return _rms(out, 1 + weight("post_attention_layernorm")) if self.is_gemma else out

    def __call__(self, tokens):
        self._tokens = np.asarray(tokens)
        embeddings = self.weights["model.embed_tokens.weight"]
        x = embeddings[self._tokens] * (np.sqrt(embeddings.shape[1]) if self.is_gemma else 1)
        x = x.astype(np.float32)
        for layer in range(self.config["num_hidden_layers"]):
            x[-1] += self._attend(layer, x)
        return embeddings @ _rms(x[-1], self.weights["model.norm.weight"] + self.is_gemma)
