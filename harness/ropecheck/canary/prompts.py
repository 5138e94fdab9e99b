"""The prompts of an audit. Each is fillers, one layer's keys, more fillers, and a query."""

from collections.abc import Iterator
from typing import Literal

import msgspec
import numpy as np

from ropecheck.canary.config import CHUNKED
from ropecheck.canary.design import Canary, CanaryLayer
from ropecheck.canary.vocabulary import FILLER, OTHER_FILLER, Query
from ropecheck.core.arrays import Array
from ropecheck.core.errors import InputError

# `early keys` stand at the prompt's start, and `late keys` shortly before the query. The last two
# prompts of a layer make an engine reuse its cache: `warm-up` fills it, and `reuse` is then sent.
Purpose = Literal["early keys", "late keys", "warm-up", "reuse"]

# Fillers before the first key. A tokenizer that adds tokens in front takes their place.
LEAD = 4
# How far past the last key the nearest queries stand. They show each pair's frequency.
_NEAR_STEPS = (0, 1, 3, 8, 21)
# The fillers between late keys and their query, where the window allows so many.
_LATE_GAP = 37
# llama-server moves cached chunks of at least --cache-reuse tokens, which is commonly 256.
_REUSED, _REMOVED = 300, 64


class Prompt(msgspec.Struct, frozen=True):
    """The keys of the canary's layer `layer` stand from `start` on, and the query at `position`."""

    layer: int
    start: int
    position: int
    purpose: Purpose

    def tokens(self, layer: CanaryLayer, query: Query) -> Array:
        ids = np.full(self.position + 1, FILLER, np.int64)
        if self.purpose == "warm-up":
            ids[self.start - _REMOVED : self.start] = OTHER_FILLER
        ids[self.start : self.start + len(layer.tokens.keys)] = layer.tokens.keys
        ids[-1] = query.token
        return ids


def signature_prompt(canary: Canary) -> Array:
    return np.array([*[FILLER] * LEAD, canary.vocabulary.signature], np.int64)


def plan(canary: Canary, end: int, *, generated: int = 0) -> list[Prompt]:
    """The prompts with positions below `end`. The short ones of every layer come first.

    A layer's long prompts rise in length and share their start, so a server's cache serves them.
    Only the first layer of each type gets them.

    Args:
        generated: the room to leave after each prompt, for a source that generates and has a cache.
    """
    fewest = max(nearest(layer) for layer in canary.layers) + _NEAR_STEPS[-1] + 2 + generated
    if end < fewest:
        raise InputError(f"this canary's prompts need at least {fewest} positions, not {end}")
    for layer in canary.layers:
        if layer.span and layer.span < fewest:
            raise InputError(f"a window of {layer.span} tokens is too small for a canary's keys")
    prompts = [
        Prompt(layer.index, LEAD, nearest(layer) + step, "early keys")
        for layer in canary.layers
        for step in _NEAR_STEPS
    ]
    end -= generated
    firsts = {(layer.kind, layer.spec): layer for layer in reversed(canary.layers)}
    for layer in sorted(firsts.values(), key=lambda layer: layer.index):
        prompts += _reuse(layer, end) if generated else ()
        prompts += [*_early_keys(layer, end), *_late_keys(layer, end)]
    return prompts


def nearest(layer: CanaryLayer) -> int:
    """The first position after the early keys."""
    return LEAD + len(layer.tokens.keys)


def is_near(layer: CanaryLayer, prompt: Prompt) -> bool:
    return prompt.purpose == "early keys" and prompt.position <= nearest(layer) + _NEAR_STEPS[-1]


def _ladder(lowest: int, end: int, every: int) -> list[int]:
    """Positions on or just past powers of two, odd and even in turn, and then the last one."""
    rungs = [2**power + power % 3 for power in range(0, end.bit_length(), every)]
    # A rung near the end would double the cost for an engine that has no cache.
    return [*(rung for rung in rungs if lowest < rung < 0.75 * end), end - 1]


def _early_keys(layer: CanaryLayer, end: int) -> Iterator[Prompt]:
    # One position is left for the token that a server decodes.
    end = min(end, layer.span - 1) if layer.span else end
    for position in _ladder(nearest(layer) + _NEAR_STEPS[-1], end, 1):
        yield Prompt(layer.index, _start_for(layer, position), position, "early keys")


def _start_for(layer: CanaryLayer, position: int) -> int:
    """Where the frequencies depend on the length, prompts that differ in them share no keys."""
    spec = layer.spec
    if not spec.depends_on_length or position < (spec.original_length or 0):
        return LEAD
    return LEAD + position.bit_length() + position % 2


def _late_keys(layer: CanaryLayer, end: int) -> Iterator[Prompt]:
    """With a window, the keys stand near its far edge."""
    count, span = len(layer.tokens.keys), layer.span
    distance = span - 2 * LEAD if span and span < end else count + _LATE_GAP
    for position in _ladder(distance + 2 * LEAD, end, 2):
        start = position - distance
        if span and layer.kind == CHUNKED:
            if not count < position % span < span - 1:
                position -= position % span + 2
            start = position - position % span
        if start > LEAD:
            yield Prompt(layer.index, start, position, "late keys")


def _reuse(layer: CanaryLayer, end: int) -> list[Prompt]:
    """A prompt, and then the same with a chunk cut out before the keys."""
    count, start = len(layer.tokens.keys), 4 * LEAD
    room = min(end, layer.span or end, layer.spec.original_length or end) - 2
    gap = min(_REUSED, room - start - count - _REMOVED)
    if gap < 0:
        return []
    return [
        Prompt(layer.index, start + _REMOVED, start + _REMOVED + count + gap, "warm-up"),
        Prompt(layer.index, start, start + count + gap, "reuse"),
    ]
