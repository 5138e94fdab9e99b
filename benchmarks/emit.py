"""The emitted C test against `ropecheck run`: `python benchmarks/emit.py [--sample N]`.

Each mutant of benchmarks/mutation runs on a model of each kind of scaling, under the compiled test
and under `run --contract rounding`. Each production port runs under the test of every preset, in
three types. It exits 1 unless 95% of the mutants get the same verdicts, and no such port fails.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from random import Random
from typing import Any

import numpy as np
from cffi import FFI
from mutation import port
from mutation.operators import Rotate, mutants

import ropecheck
from rope_ports import port as right
from rope_ports.production import KERNELS
from ropecheck.cases.positions import on_every_axis
from ropecheck.core.arrays import FORMATS, Array, numpy_dtype, same_bits
from ropecheck.core.spec import RopeSpec
from ropecheck.emit.languages import Wording, render
from ropecheck.emit.plan import plan_test
from ropecheck.models import preset_names

MODELS = (
    *(("phi-2", None), ("vicuna-7b-16k", None), ("internvl3-2b", None), ("llama-3.2-1b", None)),
    *(("phi-4-mini", None), ("gemma-4-31b", "full_attention"), ("gpt-oss-20b", None)),
    *(("deepseek-v2-lite", None), ("qwen3-8b-yarn-af", None)),
)
# Fewer heads than any model has, which gives the test fewer chances to find a fault.
HEADS = (2, 1)
TARGET = 0.95
ffi: Any = FFI()
ffi.cdef("int ropecheck_test(void (*)(float *, int, long long));")


class CompiledTest:
    """Its inputs are recorded once, so that a numpy kernel can rotate them all in a few calls."""

    def __init__(self, spec: RopeSpec, dtype: str, library: Path) -> None:
        source = render(plan_test(spec, HEADS, dtype), "c", Wording("ropecheck_test", "", ""))
        command = ["cc", "-O1", "-shared", "-fPIC", "-xc", "-", "-o", str(library), "-lm"]
        subprocess.run(command, input=source, text=True, check=True)
        self._library: Any = ffi.dlopen(str(library))
        self.spec, self._dtype = spec, numpy_dtype(dtype)
        inputs: list[Array] = []
        positions: list[int] = []

        def record(x: Array, position: int) -> None:
            inputs.append(x.astype(self._dtype))
            positions.append(position)
            token = inputs[-1][None]
            x[...] = self._call(right, token, token, np.array([position]))[0][0]

        if not self._run(record):
            sys.exit(f"the shipped port fails the test of {spec.identity()} in {dtype}")
        self._q, self._k = np.stack(inputs[::2]), np.stack(inputs[1::2])
        self._positions = np.array(positions[::2])

    def _call(self, rotate: Rotate, q: Array, k: Array, positions: Array) -> Any:
        spec = self.spec
        if spec.depends_on_length:
            spec = spec.replace(seq_len=int(positions.max()) + 1)
        return rotate(q.copy(), k.copy(), on_every_axis(positions, spec), spec)

    def outputs(self, rotate: Rotate) -> list[Array] | None:
        """Those of each call of the test, or None if the kernel raises or changes a shape."""
        tokens = np.arange(len(self._positions))
        results = []
        try:
            for call in tokens[:, None] if self.spec.depends_on_length else [tokens]:
                q, k = self._call(rotate, self._q[call], self._k[call], self._positions[call])
                if (q.shape[1:], k.shape[1:]) != (self._q.shape[1:], self._k.shape[1:]):
                    return None
                results += [x for token in zip(q, k, strict=True) for x in token]
        except Exception:
            return None
        return results

    def passes(self, outputs: list[Array] | None) -> bool:
        if outputs is None:
            return False
        replayed = iter(outputs)
        return self._run(lambda x, _: np.copyto(x, next(replayed), casting="unsafe"))

    def _run(self, rotate: Callable[[Array, int], None]) -> bool:
        def callback(x: Any, heads: int, position: int) -> None:
            values = np.frombuffer(ffi.buffer(x, 4 * heads * self.spec.head_dim), np.float32)
            rotate(values.reshape(heads, -1), position)

        with _silenced_stderr():
            pointer = ffi.callback("void(float *, int, long long)", callback)
            return bool(self._library.ropecheck_test(pointer) == 0)


@contextmanager
def _silenced_stderr() -> Iterator[None]:
    kept = os.dup(2)
    with Path(os.devnull).open("w") as null:
        os.dup2(null.fileno(), 2)
    try:
        yield
    finally:
        os.dup2(kept, 2)
        os.close(kept)


def run_passes(rotate: Rotate, model: str, layer_type: str | None) -> bool:
    """A few small cases settle most mutants, since a run fails if any part of it does."""
    settings = {"model": model, "layer_type": layer_type, "contract": "rounding", "diagnose": False}
    runs = (ropecheck.check(rotate, select=some, **settings) for some in ("edges-cancel", ()))
    return all(run.exit_status != 1 for run in runs)


def agreement_on_mutants(folder: Path, sample: int | None) -> float:
    """A mutant counts if it changes a bit of any output, and must agree on each such model."""
    tests = {}
    for model, layer_type in MODELS:
        (spec,) = ropecheck.load_model(model, layer_type=layer_type).specs
        test = CompiledTest(spec, "float32", folder / f"{model}.so")
        tests[model, layer_type] = test, _signature_of(port.rotate, test)
    # The test has one tensor, so it cannot express a mutant that takes q for k.
    chosen = [each for each in mutants() if not each.name.endswith(("q → k", "k → q"))]
    chosen = Random("sample").sample(chosen, sample) if sample else chosen
    counts = Counter[str]()
    for mutant in chosen:
        rotate, verdicts = mutant.load(), {}
        for (model, layer_type), (test, unmutated) in tests.items():
            signature = _signature_of(rotate, test)
            if signature is None or unmutated is None or not same_bits(signature, unmutated):
                emitted = test.passes(test.outputs(rotate))
                verdicts[model] = emitted, run_passes(rotate, model, layer_type)
        differing = {model: pair for model, pair in verdicts.items() if pair[0] != pair[1]}
        for model, (emitted, _) in differing.items():
            print(
                f"only {'run' if emitted else 'the test'} fails {mutant.name}: {model}", flush=True
            )
        counts["changes an output"] += bool(verdicts)
        counts["same verdicts"] += bool(verdicts) and not differing
        counts["fails run"] += any(not passed for _, passed in verdicts.values())
    print(f"{len(chosen)} mutants: " + ", ".join(f"{key} {count}" for key, count in counts.items()))
    return counts["same verdicts"] / counts["changes an output"]


def _signature_of(rotate: Rotate, test: CompiledTest) -> Array | None:
    """Outputs on both sides of any switch of length, which do not depend on the test's inputs."""
    spec, outputs = test.spec, []
    original, end = spec.original_length or 2, spec.max_position or 2
    x = np.random.default_rng(0).standard_normal((4, 2, spec.head_dim), np.float32)
    try:
        for length in (9, original, original + 1, end):
            sized = spec.replace(seq_len=length) if spec.depends_on_length else spec
            outputs += rotate(x, x, np.array([0, 1, length // 3, length - 1]), sized)
        return np.concatenate(outputs)
    except Exception:
        return None


def failed_production_ports(folder: Path) -> int:
    specs = {
        spec.replace(config=None, layer_index=None, layer_type=None): preset
        for preset in preset_names()
        for spec in ropecheck.load_model(preset).specs
    }
    failed = 0
    for index, (spec, preset) in enumerate(specs.items()):
        for dtype in FORMATS:
            test = CompiledTest(spec, dtype, folder / f"{index}-{dtype}.so")
            for name, kernel in KERNELS.items():
                if not test.passes(test.outputs(kernel)):
                    failed += 1
                    print(f"the test fails {name}: {preset}, {dtype}", flush=True)
    tried = f"{len(KERNELS)} production ports, {len(specs)} rotations, {len(FORMATS)} types"
    print(f"{tried}: {failed} failed")
    return failed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sample", type=int, metavar="N", help="only N mutants, drawn at random")
    parser.add_argument("--only", choices=("mutants", "production"))
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        failed = 0 if options.only == "mutants" else failed_production_ports(folder)
        share = 1 if options.only == "production" else agreement_on_mutants(folder, options.sample)
    if options.only != "production":
        print(f"the verdicts agree on {share:.1%} of the mutants that change an output")
    return int(failed > 0 or share < TARGET)


if __name__ == "__main__":
    # Mutants divide by zero, and take roots of negative numbers.
    with warnings.catch_warnings(action="ignore"):
        sys.exit(main())
