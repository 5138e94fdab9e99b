"""The cases for a model, which sit on its edges."""

import re
from collections.abc import Iterator
from typing import Any

from ropecheck.arrays import numpy_dtype
from ropecheck.cases.case import MAX_ELEMENTS
from ropecheck.cases.positions import context
from ropecheck.cases.recipe import Recipe, Span
from ropecheck.errors import InputError
from ropecheck.models.model import Model
from ropecheck.spec import RopeSpec

# One past the largest CUDA grid dimension, and past any 16-bit token index.
LARGE_CALL = 65_537


def rotating_specs(model: Model) -> tuple[RopeSpec, ...]:
    if not model.specs:
        raise InputError(
            f"{model.name}: none of these layers rotates, so there is nothing to check"
        )
    return model.specs


def name_prefix(spec: RopeSpec) -> str:
    """What sets a layer type's case names apart."""
    return re.sub(r"[^\w-]+", "_", spec.layer_type)[:64] + "-" if spec.layer_type else ""


def model_recipes(model: Model, dtype: str = "float32") -> list[Recipe]:
    numpy_dtype(dtype)
    grouped = model.q_heads != model.kv_heads
    few_heads = {"q_heads": 4 if grouped else 2, "kv_heads": min(model.kv_heads, 2)}
    return [
        Recipe(**{"dtype": dtype, **few_heads, **keys, "name": name_prefix(spec) + name})
        for spec in rotating_specs(model)
        for name, keys in _layer_cases(model, spec)
    ]


def _layer_cases(model: Model, spec: RopeSpec) -> Iterator[tuple[str, dict[str, Any]]]:
    follows_calls = spec.depends_on_length and model.length == "call"
    end = context(spec)
    if spec.depends_on_length and not follows_calls:
        end = spec.seq_len or end
    original = min(spec.original_length or end, end)

    def call(length: int, *positions: int | Span, **keys: Any) -> dict[str, Any]:
        """A call whose positions are all below `length`, and include `length` − 1."""
        sized = spec.replace(seq_len=length) if follows_calls else spec
        return {"spec": sized, "positions": (*positions, length - 1), **keys}

    def edges(length: int, **keys: Any) -> dict[str, Any]:
        marks = [2**power for power in range(1, 32)] + [original]
        near = {0, 1, length - 2} | {mark + step for mark in marks for step in (-1, 0, 1)}
        return call(length, *sorted(at for at in near if 0 <= at < length - 1), **keys)

    def consecutive(tokens: int, length: int) -> list[Span]:
        """`tokens` − 1 positions that lead up to `length` − 1, in several sequences if need be."""
        whole, rest = divmod(tokens, length)
        spans = [Span(start=length - rest, stop=length)] if rest else []
        *spans, last = spans + [Span(stop=length)] * whole
        return spans + ([Span(start=last.start, stop=length - 1)] if len(last) > 1 else [])

    all_heads = {"q_heads": min(model.q_heads, 256), "kv_heads": min(model.kv_heads, 256)}
    # Under length=configured these short calls are what tells the two readings apart.
    for tokens in (8, 257):
        length = min(tokens, end)
        heads = all_heads if tokens == 8 else {}
        yield f"first-{tokens}", call(length, *consecutive(tokens, length), **heads)
    yield "one-token", call(end, **all_heads)
    yield "edges", edges(end, representative=True)
    yield "edges-cancel", edges(end, inputs="cancel")
    yield "edges-wide", edges(end, inputs="wide")
    yield "unordered", call(end, end - 1, Span(stop=end, random=60), 0, 0)
    if follows_calls:
        for length in sorted({original - 1, original, original + 1} - {0, 2**31 + 1}):
            yield f"length-{length}", edges(length)
        for step, length in enumerate((end, (original + end) // 2, max(original // 4, 1)), 1):
            yield f"shortening@{step}", edges(length, seed=1)
    tokens = min(LARGE_CALL, MAX_ELEMENTS // (2 * spec.head_dim))
    yield f"last-{tokens}", call(end, *consecutive(tokens, end), q_heads=1, kv_heads=1)
