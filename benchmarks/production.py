"""Correct ports get no fault, and small biases do. docs/explanation/contracts.md has the figures.

    python benchmarks/production.py [--tokens N] [PRESET]...

Each port of `rope_ports.production` runs in three types on each preset's cases. The largest case is
cut to its last N tokens (4,096), which are those that pooling looks at. Then ports with a
small bias run in bfloat16 on each layer type. It exits 1 on a wrong verdict.
"""

import argparse
import sys
from collections import Counter
from itertools import groupby, product

import numpy as np

from rope_ports.frequencies import inv_freq, mscale
from rope_ports.production import KERNELS, Kernel
from ropecheck import Case, RopeSpec, Settings
from ropecheck.cases.observation import Observation
from ropecheck.cases.selection import select_cases
from ropecheck.core.arrays import FORMATS, Array, numpy_dtype
from ropecheck.core.contract import ROUNDING
from ropecheck.judge import judge
from ropecheck.models.sources import preset_names

GAIN = np.float32(1.002)


def cases_of(preset: str, dtype: str, tokens: int) -> list[Case]:
    sources = select_cases(Settings.among({"model": preset, "dtype": dtype})).sources
    return [source.load().take(slice(-tokens, None)) for source in sources]


def is_fault(kernel: Kernel, case: Case) -> bool:
    got = kernel(case.q, case.k, case.positions, case.spec)
    return judge(Observation.of(case, got), ROUNDING).verdict == "fault"


def too_long(angles: Array) -> tuple[Array, Array]:
    return np.cos(angles) * GAIN, np.sin(angles) * GAIN


def rounds_up_as_much(spec: RopeSpec) -> bool:
    """Whether the magnitude, rounded to bfloat16, is within a quarter roundoff of that gain."""
    magnitude = mscale(spec)
    rounded = np.float32(magnitude).astype(numpy_dtype("bfloat16")).astype(np.float32)
    return bool(abs(rounded / magnitude - GAIN) < FORMATS["bfloat16"].roundoff / 4)


def slowest_too_fast(at: Array, spec: RopeSpec) -> Array:
    frequencies = inv_freq(spec)
    frequencies[np.flatnonzero(frequencies)[-1]] *= 1.03
    return np.asarray(at * frequencies)


BIASED = {
    "a gain of +0.2%": Kernel(sine=too_long, narrow="products"),
    "the slowest pair 3% too fast": Kernel(slowest_too_fast, narrow="products"),
}


def count_faults(presets: list[str], tokens: int) -> int:
    seen: set[str] = set()
    faults = 0
    for preset, dtype in product(presets, FORMATS):
        for case in cases_of(preset, dtype, tokens):
            for name, kernel in KERNELS.items() if case.id not in seen else ():
                if is_fault(kernel, case):
                    faults += 1
                    print(f"blamed: {name}, {preset}, {dtype}, {case.name}", flush=True)
            seen.add(case.id)
    print(
        f"{len(KERNELS)} correct ports, {len(FORMATS)} types, {len(presets)} presets: "
        f"{faults} faults in {len(KERNELS) * len(seen):,} distinct cases"
    )
    return faults


def count_misses(presets: list[str], tokens: int) -> int:
    missed: Counter[str] = Counter()
    tried: Counter[str] = Counter()
    for preset in presets:
        cases = cases_of(preset, "bfloat16", tokens)
        for layer_type, alike in groupby(cases, key=lambda case: case.spec.layer_type):
            largest_first = sorted(alike, key=lambda case: -case.tokens)
            for name, kernel in BIASED.items():
                if kernel.sine is too_long and rounds_up_as_much(largest_first[0].spec):
                    print(f"left out, as the magnitude rounds so: {name}, {preset}, {layer_type}")
                    continue
                tried[name] += 1
                if not any(is_fault(kernel, case) for case in largest_first):
                    missed[name] += 1
                    print(f"missed: {name}, {preset}, {layer_type}", flush=True)
    for name in BIASED:
        print(f"{name}: a fault on {tried[name] - missed[name]} of {tried[name]} rotations")
    return missed.total()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("presets", nargs="*", default=list(preset_names()))
    parser.add_argument("--tokens", type=int, default=4096)
    options = parser.parse_args()
    missed = count_misses(options.presets, options.tokens)
    return int(missed + count_faults(options.presets, options.tokens) > 0)


if __name__ == "__main__":
    sys.exit(main())
