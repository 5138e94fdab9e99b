"""The reference's speed under each profile and type, as a share of the default's in float32.

    python benchmarks/profiles.py

It counts CPU time, and exits 1 if a share is below half.
"""

import sys
import time
from collections.abc import Callable
from functools import partial

import numpy as np

from ropecheck.core.arrays import numpy_dtype
from ropecheck.core.profile import Profile
from ropecheck.core.spec import Pairing, RopeSpec
from ropecheck.reference import BEST_ISA, ISA_NAMES, Plan

TARGET = 0.5
ROUNDS = 15
HEAD_DIM = 128
# Tokens, and the heads of q and of k: a prefill, a segment of a sweep, a call in cache.
SHAPES = ((4096, 24, 8), (4096, 1, 1), (48, 8, 8))
PAIRINGS: tuple[Pairing, ...] = ("half", "interleaved")
NARROW_PROFILES = ("rounded", "fma", "narrow-tables", "narrow", "narrow-mscale", "truncate")
TRIED = (
    *(("float32", words) for words in ("rounded", "fma", "fma-cos", "ftz", "fast-sine")),
    *((dtype, words) for dtype in ("float16", "bfloat16") for words in NARROW_PROFILES),
)


def least_cpu_times(calls: list[Callable[[], object]]) -> list[float]:
    """The calls take turns, so that a busy moment slows all of them alike."""
    times = np.empty((ROUNDS, len(calls)))
    for turn, index in np.ndindex(times.shape):
        start = time.process_time()
        calls[index]()
        times[turn, index] = time.process_time() - start
    return [float(least) for least in times.min(axis=0)]


def shares(tokens: int, q_heads: int, k_heads: int, pairing: Pairing) -> list[float]:
    spec = RopeSpec(head_dim=HEAD_DIM, rotary_dim=HEAD_DIM, pairing=pairing)
    random = np.random.default_rng(0)
    q, k = (random.standard_normal((tokens, n, HEAD_DIM), np.float32) for n in (q_heads, k_heads))
    inputs = {
        dtype: (q.astype(numpy_dtype(dtype)), k.astype(numpy_dtype(dtype)), np.arange(tokens))
        for dtype in dict(TRIED)
    }
    plans = [(Plan(spec, Profile.parse(words), dtype), dtype) for dtype, words in TRIED]
    seconds = least_cpu_times([partial(plan.rotate, *inputs[dtype]) for plan, dtype in plans])
    return [seconds[0] / each for each in seconds]


def main() -> int:
    columns = {
        f"{q_heads}+{k_heads} {pairing}": shares(tokens, q_heads, k_heads, pairing)
        for tokens, q_heads, k_heads in SHAPES
        for pairing in PAIRINGS
    }
    print(f"{ISA_NAMES[BEST_ISA] + '; heads:':24}", *(f"{name:>17}" for name in columns))
    for row, (dtype, words) in enumerate(TRIED):
        print(f"{dtype:9} {words:14}", *(f"{column[row]:17.2f}" for column in columns.values()))
    return int(min(map(min, columns.values())) < TARGET)


if __name__ == "__main__":
    sys.exit(main())
