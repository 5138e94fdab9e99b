"""How many faults that need certain calls are caught. docs/evidence.md has the figures.

    python benchmarks/call_faults.py [--faults N] [--seed N] [--model PRESET] [--whole-runs]

Each fault meets `ropecheck run --model` with the default settings, and a test of 30 random shapes
with `allclose`. A port is right until its fault is set off, so one recorded run tells which cases
set it off, and only those are run. `--whole-runs` runs every case for every fault instead. It exits
1 if fewer than 95% are caught.
"""

import argparse
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from random import Random

import numpy as np
from call_faults_rules import CallFacts, Fault, draw_faults

import ropecheck
from rope_ports import port as right
from ropecheck import RopeSpec, Settings
from ropecheck.core.arrays import Array
from ropecheck.models import Model
from ropecheck.run.session import Session

TARGET = 0.95
SHAPES = 30
COLUMNS = ("faults", "ropecheck", "single calls", "random shapes")
Port = Callable[[Array, Array, Array, RopeSpec], tuple[Array, Array]]


def make_port(fault: Fault | None, log: list[CallFacts]) -> Port:
    """A port with a batch axis. It appends each call to `log`."""

    @ropecheck.port(batch=True)
    def port(q: Array, k: Array, positions: Array, spec: RopeSpec) -> tuple[Array, Array]:
        values = bool((k == 0).any()), bool(np.isnan(k).any())
        call = CallFacts(positions.copy(), q.shape[2], k.shape[2], spec.layer_index or 0, *values)
        log.append(call.after(log[-1] if log else None))
        rotate = fault.damaged if fault is not None and fault.fires(log[-1]) else right
        flat_q, flat_k = (x.reshape(-1, *x.shape[2:]) for x in (q, k))
        out_q, out_k = rotate(flat_q, flat_k, positions.reshape(-1), spec)
        return out_q.reshape(q.shape), out_k.reshape(k.shape)

    return port


def calls_by_case(model: str) -> dict[str, list[CallFacts]]:
    log: list[CallFacts] = []
    by_case = {}
    with Session(Settings(port=make_port(None, log), model=model)) as session:
        _ = session.decoy_calls
        for source in session.selection.sources:
            start = len(log)
            if session.check(source).result.status != "pass":
                raise RuntimeError(f"the right port does not pass {source.name}")
            by_case[source.name] = log[start:]
    return by_case


def fails(fault: Fault, model: str, names: Sequence[str]) -> bool:
    """Whether the fault fails one of these cases."""
    with Session(Settings(port=make_port(fault, []), model=model)) as session:
        sources = [source for source in session.selection.sources if source.name in names]
        return any(session.check(source).result.verdict == "fault" for source in sources)


def random_shapes_catch(fault: Fault, model: Model, random: Random) -> bool:
    """The usual test: the model's heads, 1 to 4 rows, up to 2,048 tokens, from 0 or an offset."""
    spec, values = model.specs[0], np.random.default_rng(random.getrandbits(32))
    call = None
    for _ in range(SHAPES):
        rows, tokens = random.randint(1, 4), int(2 ** random.uniform(0, 11))
        start = random.choice((0, random.randrange((spec.max_position or 4096) - tokens)))
        positions = np.tile(start + np.arange(tokens), (rows, 1))
        call = CallFacts(positions, model.q_heads, model.kv_heads).after(call)
        if fault.fires(call):
            # A damage is the same in every row and nearly every head, so a few will do.
            q, k = (values.standard_normal((tokens, n, spec.head_dim), np.float32) for n in (2, 1))
            got, due = fault.damaged(q, k, positions[0], spec), right(q, k, positions[0], spec)
            if not all(np.allclose(a, b, 1e-3, 1e-3) for a, b in zip(got, due, strict=True)):
                return True
    return False


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--seed", type=int, default=20)
    parser.add_argument("--model", default="llama-3.1-8b")
    parser.add_argument("--whole-runs", action="store_true")
    options = parser.parse_args()
    model, random = ropecheck.load_model(options.model), Random(options.seed)
    by_case = calls_by_case(options.model)
    counts: dict[str, Counter[str]] = {}
    for fault in draw_faults(options.seed, model, options.faults):
        names = [n for n in by_case if options.whole_runs or any(map(fault.fires, by_case[n]))]
        single = [name for name in names if not name.startswith("serving-")]
        by_single = bool(single) and fails(fault, options.model, single)
        caught = by_single or (names != single and fails(fault, options.model, names))
        found = (True, caught, by_single, random_shapes_catch(fault, model, random))
        for family in (fault.family, "all"):
            counts.setdefault(family, Counter()).update(dict(zip(COLUMNS, found, strict=True)))
        if not caught:
            print(f"missed: {fault}", flush=True)
    print(f"{'':20}", *(f"{column:>14}" for column in COLUMNS))
    for family in sorted(counts, key=lambda family: (family == "all", family)):
        print(f"{family:20}", *(f"{counts[family][column]:14d}" for column in COLUMNS))
    return int(counts["all"]["ropecheck"] < TARGET * counts["all"]["faults"])


if __name__ == "__main__":
    sys.exit(main())
