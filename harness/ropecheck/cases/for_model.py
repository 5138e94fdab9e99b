"""The single calls for a model, at the positions where its rotation is most likely to go wrong."""

import math
import re
from collections.abc import Iterator
from typing import Any

from ropecheck.cases.case import MAX_ELEMENTS
from ropecheck.cases.limits import PositionLimits
from ropecheck.cases.positions import Coordinates, context
from ropecheck.cases.recipe import Recipe, Span
from ropecheck.cases.releases import AFTER_FIRST_RELEASE
from ropecheck.core.arrays import numpy_dtype
from ropecheck.core.errors import InputError
from ropecheck.core.scalings import MAX_LENGTH
from ropecheck.core.spec import RopeSpec
from ropecheck.models.model import Model

# One past the largest CUDA grid dimension, and past any 16-bit token index.
LARGE_CALL = 65_537
# With all of a model's heads, the large call is cut to about its usual size in memory.
_LARGE_CALL_ELEMENTS = 2**25
_MOST_HEADS = 256
# One past a block of 32, and 3 · 11, so that no power of two divides it or its groups.
_ODD_HEADS = 33


def rotating_specs(model: Model, *, query_scale: bool = False) -> tuple[RopeSpec, ...]:
    if not model.specs:
        raise InputError(
            f"{model.name}: none of these layers rotates, so there is nothing to check"
        )
    if query_scale and model.query_scale is not None:
        return model.specs_with_query_scale()
    return model.specs


def name_prefix(spec: RopeSpec) -> str:
    """The start of a case's name, which gives its part and its layer type, if it has them."""
    labels = filter(None, (spec.part, spec.layer_type))
    return "".join(re.sub(r"[^\w-]+", "_", label)[:64] + "-" for label in labels)


def model_recipes(
    model: Model,
    dtype: str = "float32",
    *,
    own_heads: bool = False,
    query_scale: bool = False,
    limits: PositionLimits | None = None,
) -> list[Recipe]:
    """With `own_heads` every case has the model's head counts. Otherwise most have few heads."""
    numpy_dtype(dtype)
    limits = limits or PositionLimits()
    grid = grid_within(model, limits)
    grouped = model.q_heads != model.kv_heads
    usual: dict[str, Any] = {
        "dtype": dtype,
        "q_heads": 4 if grouped else 2,
        "kv_heads": min(model.kv_heads, 2),
        "grid": grid,
    }
    fixed: dict[str, Any] = (
        {"q_heads": model.q_heads, "kv_heads": model.kv_heads} if own_heads else {}
    )
    if limits.text_only:
        fixed["text"] = True
    return [
        Recipe(**(usual | keys | fixed), name=name_prefix(spec) + name)
        for spec in rotating_specs(model, query_scale=query_scale)
        for name, keys in _layer_cases(model, spec, own_heads, limits)
    ]


def grid_within(model: Model, limits: PositionLimits) -> Coordinates | None:
    """The coordinates of the model's grid that the limits allow; None for a text model."""
    if model.grid is None:
        return None
    if limits.text_only:
        raise InputError(f"--text-only leaves nothing to check in the model's {model.part} part")
    limit = limits.max_position or math.inf
    grid = tuple(tuple(at for at in axis if abs(at) < limit) for axis in model.grid.coordinates)
    if not all(grid):
        raise InputError(f"--max-position {limit} leaves no token of the model's grid")
    return grid


def position_count(model: Model, spec: RopeSpec, limits: PositionLimits) -> int:
    """How many positions there are to check. On a grid, how many tokens."""
    if (grid := grid_within(model, limits)) is not None:
        return math.prod(map(len, grid))
    end = context(spec)
    if spec.depends_on_length and model.length != "call":
        end = spec.seq_len or end
    return min(end, limits.max_position or end)


def _layer_cases(
    model: Model, spec: RopeSpec, own_heads: bool, limits: PositionLimits
) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each case's name and keys. On a grid, a position here is the index of one of its tokens."""
    follows_calls = spec.depends_on_length and model.length == "call"
    end = position_count(model, spec, limits)
    is_cut = end < position_count(model, spec, PositionLimits())
    original = min(spec.original_length or end, end)

    def call(length: int, *positions: int | Span, **keys: Any) -> dict[str, Any]:
        """A call whose positions are all below `length`, and include `length` − 1."""
        sized = spec.replace(seq_len=length) if follows_calls else spec
        return {"spec": sized, "positions": (*positions, length - 1), **keys}

    def edges(length: int, **keys: Any) -> dict[str, Any]:
        marks = [2**power for power in range(1, 32)] + [original]
        if spec.query_scale is not None:
            marks.append(spec.query_scale.length - spec.query_scale.offset)
        near = {0, 1, length - 2} | {mark + step for mark in marks for step in (-1, 0, 1)}
        return call(length, *sorted(at for at in near if 0 <= at < length - 1), **keys)

    def last(tokens: int, length: int, **keys: Any) -> dict[str, Any]:
        """Consecutive positions up to `length` − 1, in several sequences if need be."""
        whole, rest = divmod(tokens, length)
        spans = [Span(start=length - rest, stop=length)] if rest else []
        *spans, final = spans + [Span(stop=length)] * whole
        if len(final) > 1:
            spans.append(Span(start=final.start, stop=length - 1))
        return call(length, *spans, **keys)

    all_heads = {
        "q_heads": min(model.q_heads, _MOST_HEADS),
        "kv_heads": min(model.kv_heads, _MOST_HEADS),
    }
    # With length=configured, these short calls catch a port that takes the length from the call.
    yield "first-8", last(8, min(8, end), **all_heads)
    yield "first-257", last(257, min(257, end))
    yield "one-token", call(end, **all_heads)
    yield "edges", edges(end, representative=True)
    yield "edges-cancel", edges(end, inputs="cancel")
    yield "edges-wide", edges(end, inputs="wide")
    yield "unordered", call(end, end - 1, Span(stop=end, random=60), 0, 0)
    if not own_heads:
        yield "odd-heads", last(5, end, added=AFTER_FIRST_RELEASE, **_odd_heads(model))
    if spec.axes is not None and model.grid is None and not limits.text_only:
        yield "text-start", last(9, min(9, end), text=True, added=AFTER_FIRST_RELEASE)
        yield "text-marks", edges(end, text=True, added=AFTER_FIRST_RELEASE)
        yield "text-end", last(257, end, text=True, added=AFTER_FIRST_RELEASE)
    if follows_calls:
        for length in sorted({original - 1, original, original + 1} - {0, MAX_LENGTH + 1}):
            if length < end or not is_cut:
                yield f"length-{length}", edges(length)
        lengths = [end, (original + end) // 2, max(original // 4, 1)]
        for step, length in enumerate(dict.fromkeys(lengths) if is_cut else lengths, 1):
            yield f"shortening@{step}", edges(length, seed=1)
    tokens = _large_call_tokens(model, spec, own_heads)
    if is_cut or model.grid:
        tokens = min(tokens, end)
    yield f"last-{tokens}", last(tokens, end, q_heads=1, kv_heads=1)


def _odd_heads(model: Model) -> dict[str, int]:
    """Head counts that no block size divides, for the model's own kind of attention."""
    if model.kv_heads == model.q_heads:
        return {"q_heads": _ODD_HEADS, "kv_heads": _ODD_HEADS}
    return {"q_heads": _ODD_HEADS, "kv_heads": 1 if model.kv_heads == 1 else _ODD_HEADS // 3}


def _large_call_tokens(model: Model, spec: RopeSpec, own_heads: bool) -> int:
    if own_heads:
        room = _LARGE_CALL_ELEMENTS // ((model.q_heads + model.kv_heads) * spec.head_dim)
    else:
        room = MAX_ELEMENTS // (2 * spec.head_dim)
    return max(min(LARGE_CALL, room), 1)
