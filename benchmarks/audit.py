"""What an audit of SmolLM2 costs beyond the engine's own. docs/evidence.md has the figures.

    python benchmarks/audit.py [CONVERTED…]

It audits the model in transformers and in MLX, and then each GGUF file or ONNX folder that was made
from it. It needs Linux and an otherwise idle machine. It exits 1 if a target is missed.
"""

import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

from ropecheck.audit import driver
from ropecheck.audit.engine import Engine
from ropecheck.audit.opening import open_engine
from ropecheck.audit.targets import usual_engine

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MOST_SECONDS, MOST_MEGABYTES = 5, 300


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float


def so_far(pid: str) -> Cost:
    """The clock, and one process's CPU time and peak resident memory."""
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    peak = Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]
    cpu_seconds = (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")
    return Cost(time.perf_counter(), cpu_seconds, int(peak) * 1024 / 1e6)


def measure(target: str, engine: str) -> Cost:
    """All that this process takes, and what the worker takes once it has run its first token."""
    worker: list[Cost] = []
    loading: list[float] = []

    def open_and_watch(*arguments: Any, **named: Any) -> Engine:
        started = time.perf_counter()
        opened = open_engine(*arguments, **named)
        loading.append(time.perf_counter() - started)
        (pid,) = Path(f"/proc/self/task/{os.getpid()}/children").read_text().split()
        worker.append(so_far(pid))
        close = opened.close

        def note_and_close() -> None:
            worker.append(so_far(pid))
            close()

        mock.patch.object(opened, "close", note_and_close).start()
        return opened

    before = so_far("self")
    with mock.patch.object(driver, "open_engine", open_and_watch):
        run = driver.audit_model(target, engine=engine, model=MODEL)
    after, (loaded, done) = so_far("self"), worker
    if not run.passed:
        raise RuntimeError(f"{target} does not pass in {engine}")
    return Cost(
        after.seconds - before.seconds - loading[0],
        after.cpu_seconds - before.cpu_seconds + done.cpu_seconds - loaded.cpu_seconds,
        after.megabytes + done.megabytes - loaded.megabytes,
    )


def main() -> int:
    targets = [(MODEL, "transformers"), (MODEL, "mlx")]
    targets += [(path, usual_engine(path)) for path in sys.argv[1:]]
    print(f"{'engine':13}{'seconds':>8}{'CPU s':>8}{'MB':>6}  target")
    missed = False
    # A process for each, so that no peak is an earlier audit's.
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        for target, engine in targets:
            seconds, cpu_seconds, megabytes = pool.submit(measure, target, engine).result()
            print(f"{engine:13}{seconds:8.1f}{cpu_seconds:8.1f}{megabytes:6.0f}  {target}")
            missed |= seconds >= MOST_SECONDS or megabytes >= MOST_MEGABYTES
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
