"""A finding's effect against real attention scores: `python benchmarks/finding_effect.py`.

SmolLM2 reads English text, and each layer's q and k are taken before the rotation. They are then
rotated rightly and with each fault. The measured figure is the root mean square change in the last
queries' scores, over their spread. Each query's mean score is left out, as the softmax ignores it.

It needs transformers and the model, and exits with 1 if a prediction is off by more than
`MAX_RATIO`.
"""

import sys
from functools import partial
from pydoc_data.topics import topics
from typing import Any

import numpy as np
import torch
from transformers import AutoModel, AutoTokenizer

from ropecheck import RopeSpec, load_model, oracle
from ropecheck.core.arrays import Array
from ropecheck.core.scalings import Linear, Llama3, Yarn
from ropecheck.diagnose.describe.effect import effect_between

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LENGTHS, QUERIES, MAX_RATIO = (128, 2048), 8, 3
FAULTS: dict[str, dict[str, Any]] = {
    "theta 0.1% too large": {"theta": 100_100.0},
    "theta 1% too large": {"theta": 101_000.0},
    "theta 10% too large": {"theta": 110_000.0},
    "a stray Llama 3 scaling": {"scaling": Llama3(8, 8192)},
    "a stray YaRN, factor 4": {"scaling": Yarn(4, 8192)},
    "a stray linear factor of 2": {"scaling": Linear(2)},
    "theta lost (10000)": {"theta": 10_000.0},
    "the wrong pairing": {"pairing": "interleaved"},
}


def unrotated(head_dim: int) -> list[dict[str, Array]]:
    """Each layer's q and k, `[tokens, heads, head_dim]`."""
    model = AutoModel.from_pretrained(MODEL, dtype=torch.float32)
    text = topics["objects"] + topics["execmodel"] + topics["assignment"]
    ids = AutoTokenizer.from_pretrained(MODEL)(text, return_tensors="pt").input_ids
    layers: list[dict[str, Array]] = [{} for _ in model.layers]

    def keep(tensors: dict[str, Array], name: str, *call: Any) -> None:
        tensors[name] = call[-1][0].unflatten(-1, (-1, head_dim)).numpy()

    for layer, tensors in zip(model.layers, layers, strict=True):
        for name in "qk":
            projection = getattr(layer.self_attn, f"{name}_proj")
            projection.register_forward_hook(partial(keep, tensors, name))
    with torch.no_grad():
        model(ids[:, : max(LENGTHS)])
    return layers


def scores(layers: list[dict[str, Array]], spec: RopeSpec, length: int) -> Array:
    """`[layers, heads, queries, keys]`, of the last queries with all the keys before them."""
    angles = np.arange(length)[:, None, None] * oracle.frequencies(spec)
    table = (oracle.magnitude(spec) * np.exp(1j * angles)).astype(np.complex64)
    first, second = spec.channels()

    def rotated(x: Array, tokens: slice) -> Array:
        return np.asarray((x[tokens, :, first] + 1j * x[tokens, :, second]) * table[tokens])

    results = []
    for layer in layers:
        q = rotated(layer["q"], slice(length - QUERIES, length)).transpose(1, 0, 2)
        k = rotated(layer["k"], slice(length - QUERIES)).transpose(1, 2, 0)
        results.append((q @ k.conj().repeat(len(q) // len(k), axis=0)).real)
    return np.array(results)


def main() -> int:
    (spec,) = load_model("smollm2-135m").specs
    layers, ratios = unrotated(spec.head_dim), []
    right = {length: scores(layers, spec, length) for length in LENGTHS}
    print("| Fault |", *(f"{length:,} tokens: effect | Measured |" for length in LENGTHS))
    print("|---" * (1 + 2 * len(LENGTHS)) + "|")
    for name, changes in FAULTS.items():
        used, cells = spec.replace(**changes), []
        for length in LENGTHS:
            effect = effect_between(spec.replace(max_position=length), used)
            assert effect is not None
            change = scores(layers, used, length) - right[length]
            measured = 100 * np.sqrt(change.var(axis=-1).sum() / right[length].var(axis=-1).sum())
            ratios.append(effect.end_percent / measured)
            cells.append(f"{effect.end_percent:.3g}% | {measured:.3g}% |")
        print(f"| {name} |", *cells)
    print(f"\neffect over measured: {min(ratios):.2f} to {max(ratios):.2f}")
    return int(not 1 / MAX_RATIO <= min(ratios) <= max(ratios) <= MAX_RATIO)


if __name__ == "__main__":
    sys.exit(main())
