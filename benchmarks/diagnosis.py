"""How many faults are caught and named, and how fast: `python benchmarks/diagnosis.py [PART…]`.

The parts are caught, named, pairs, correct and time. Ports run in workers, as a user's do.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from random import Random

import drawn_faults

from rope_ports.faulty import FAULTS
from rope_ports.faulty.stages import Stages
from ropecheck import Diagnosis, check, diagnose_port

DRAWS = 5
PAIRS_A_DRAW = 24
CORRECT = ("plain_float32", "neg_pow", "exp_log", "iterated", "float64", "narrow", "flushing")


def _drawn(
    draw: Random, faults: tuple[str, ...], port: str | None = None, **more: str
) -> Diagnosis:
    config, pairing = drawn_faults.model(draw, *faults)
    chosen = {fault: drawn_faults.parameters(draw, fault) for fault in faults}
    with tempfile.TemporaryDirectory() as folder:
        model, source = Path(folder, "config.json"), Path(folder, "port.py")
        model.write_text(json.dumps(config))
        source.write_text(f"from rope_ports.faulty import build\n\nport = build(**{chosen!r})\n")
        found = diagnose_port(port or str(source), model=model, pairing=pairing, **more)
    if _named(found) != {FAULTS[fault].finding for fault in faults}:
        kind = (config["rope_scaling"] or {}).get("rope_type", "plain")
        print(f"  {chosen or port} on {kind}: {', '.join(_named(found)) or found.verdict}")
    return found


def _named(diagnosis: Diagnosis) -> set[str]:
    return {finding.id for finding in diagnosis.findings}


def caught(_: int) -> None:
    for contract in ("ulp:4", "budget"):
        missed = []
        for name, fault in FAULTS.items():
            port = f"rope_ports.faulty:{name}"
            run = check(port, model=fault.model, contract=contract, diagnose=False)
            missed += [] if any(case.verdict == "fault" for case in run.cases) else [name]
        print(f"caught under {contract}: {len(FAULTS) - len(missed)} of {len(FAULTS)}", *missed)


def named(draws: int) -> None:
    """Right means that the findings are exactly the fault's: one more counts as a miss."""
    right = sum(
        _named(_drawn(Random(f"{name} {turn}"), (name,))) == {fault.finding}
        for name, fault in FAULTS.items()
        for turn in range(draws)
    )
    print(f"one fault, named exactly: {right} of {draws * len(FAULTS)}")


def _changes_the_call(fault: str) -> bool:
    stages = Stages()
    FAULTS[fault].inject(stages)
    return bool(stages.traits)


def pairs(draws: int) -> None:
    draw, counts = Random("pairs"), Counter[str]()
    while counts["all"] < draws * PAIRS_A_DRAW:
        first, second = draw.sample(list(FAULTS), 2)
        due = {FAULTS[first].finding, FAULTS[second].finding}
        # Two faults that each change how the port is called cannot be stacked.
        calling = any(_changes_the_call(fault) for fault in (first, second))
        if drawn_faults.compatible(first, second) and len(due) == 2 and not calling:
            found = _named(_drawn(draw, (first, second))) - {"unexplained"}
            counts.update(all=1, both=found == due, one=bool(found & due), wrong=bool(found - due))
    print(
        f"two faults, of {counts['all']}: both named {counts['both']}, "
        f"at least one {counts['one']}, with a cause that is not there {counts['wrong']}"
    )


def correct(draws: int) -> None:
    ports = ["numpy", *(f"rope_ports.variants:{name}" for name in CORRECT)]
    found = [
        _drawn(Random(f"{port} {dtype} {turn}"), (), port, dtype=dtype)
        for port in ports
        for dtype in ("float32", "float16", "bfloat16")
        for turn in range(draws)
    ]
    accused = sum(diagnosis.verdict == "fault" for diagnosis in found)
    print(f"correct ports with a finding: {accused} of {len(found)}")


def timed(_: int) -> None:
    """The whole command, start-up included; the best of two."""

    def seconds(port: str) -> float:
        start = time.perf_counter()
        command = ["-m", "ropecheck", "diagnose", "--model", "llama-3.1-8b", "--port", port]
        status = subprocess.run([sys.executable, *command], capture_output=True).returncode
        assert status in (0, 1), port
        return time.perf_counter() - start

    ports = ["numpy", "rope_ports.variants:plain_float32"]
    ports += [f"rope_ports.faulty:{name}" for name in FAULTS]
    times = sorted((min(seconds(port), seconds(port)), port) for port in ports)
    median = statistics.median(taken for taken, _ in times)
    print(f"seconds on llama-3.1-8b, {len(ports)} ports: median {median:.2f}; the slowest:")
    for taken, port in times[-4:]:
        print(f"  {taken:.2f} {port}")


PARTS = {"caught": caught, "named": named, "pairs": pairs, "correct": correct, "time": timed}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Score the diagnosis on the known faults.")
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}")
    parser.add_argument("--draws", type=int, default=DRAWS, metavar="N", help="for each fault")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"no such part: {', '.join(sorted(unknown))}")
    for part in options.parts or PARTS:
        PARTS[part](options.draws)
