"""A recipe for a kernel that rotates q in place and writes the rotated k into a paged cache.

    ropecheck run --model qwen3-8b --port examples/paged_cache.py

Put your own kernel in place of `rope_and_cache`. `port` gives the tokens scattered slots in a
cache of NaNs, reads k back from those slots, and checks that no other slot was written.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

import ropecheck

Array = NDArray[Any]
PAGE_SIZE = 16
SPARE_PAGES = 2


def rope_and_cache(
    q: Array,
    k: Array,
    positions: Array,
    cos_sin_cache: Array,
    is_neox: bool,
    key_cache: Array,
    slots: Array,
) -> None:
    """The kernel under test. `key_cache` is `[pages, PAGE_SIZE, kv_heads, head_dim]`."""
    cos, sin = np.split(cos_sin_cache[positions, None].astype(np.float32), 2, axis=-1)
    pair = np.arange(cos.shape[-1])
    first, second = (pair, pair + len(pair)) if is_neox else (2 * pair, 2 * pair + 1)

    def rotated(x: Array) -> Array:
        x0, x1, y = x[..., first], x[..., second], x.copy()
        y[..., first], y[..., second] = x0 * cos - x1 * sin, x0 * sin + x1 * cos
        return y

    q[...] = rotated(q)
    key_cache[slots // PAGE_SIZE, slots % PAGE_SIZE] = rotated(k)


@ropecheck.port(args="q,k,positions,cos_sin_cache,is_neox")
def port(q: Array, k: Array, positions: Array, cos_sin_cache: Array, is_neox: bool) -> None:
    pages = math.ceil(len(k) / PAGE_SIZE) + SPARE_PAGES
    key_cache = np.full((pages, PAGE_SIZE, *k.shape[1:]), np.nan, k.dtype)
    # A slot has nothing to do with a token's index or its position, so no mix-up goes unseen.
    slots, spare = np.split(np.random.default_rng(0).permutation(pages * PAGE_SIZE), [len(k)])

    rope_and_cache(q, k, positions, cos_sin_cache, is_neox, key_cache, slots)

    by_slot = key_cache.reshape(-1, *k.shape[1:])
    if not np.isnan(by_slot[spare]).all():
        raise AssertionError("the kernel wrote to a slot that belongs to no token")
    k[...] = by_slot[slots]
