"""What an audit of SmolLM2 costs, beside the engine's own cost for the same tokens.

    python benchmarks/audit.py [--engine transformers] [--engine mlx] [CONVERTED…]

It audits the checkpoint in each engine that is named, and each GGUF file or ONNX folder that was
made from it. Then it feeds the same tokens to the engine again, with no hooks and no judging.
Loading is left out of both times. It needs Linux, and an idle machine for the seconds.
It exits 1 if an audit takes more than twice the engine's time plus 3 s, or 300 MB more memory.
"""

import argparse
import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

from ropecheck.audit import driver, opening
from ropecheck.audit.engine import Engine, EngineRequest
from ropecheck.audit.targets import usual_engine

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MOST_TIMES, SPARE_SECONDS, MOST_MEGABYTES = 2, 3, 300

# The name of an engine's method, and its arguments.
Message = tuple[Any, ...]


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float


def so_far(pid: str = "self") -> Cost:
    """The clock, and one process's CPU time and peak resident memory."""
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    peak = Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]
    cpu_seconds = (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")
    return Cost(time.perf_counter(), cpu_seconds, int(peak) * 1024 / 1e6)


def audit_cost(target: str, engine: str) -> tuple[Cost, EngineRequest, list[Message]]:
    """Of this process and its worker together, with what was loaded and what was asked of it."""
    worker: list[Cost] = []
    loading: list[tuple[EngineRequest, float]] = []
    messages: list[Message] = []

    def open_and_watch(request: EngineRequest, *arguments: Any, **named: Any) -> Engine:
        started = time.perf_counter()
        opened = opening.open_engine(request, *arguments, **named)
        loading.append((request, time.perf_counter() - started))
        children = Path(f"/proc/self/task/{os.getpid()}/children").read_text().split()
        (pid,) = (
            each for each in children if "worker_main" in Path(f"/proc/{each}/cmdline").read_text()
        )
        worker.append(so_far(pid))

        def call(method: str, *given: Any) -> Any:
            if method == "close":
                worker.append(so_far(pid))
            answer = getattr(opened, method)(*given)
            messages.append((method, *given))
            return answer

        methods = {name: partial(call, name) for name in ("alone", "sequence", "close")}
        return mock.Mock(loaded=opened.loaded, **methods)

    before = so_far()
    # MLX has no fast bfloat16 product on a CPU, and torch has one only on some.
    dtype = "float32" if target == MODEL else None
    with mock.patch.object(driver, "open_engine", open_and_watch):
        run = driver.audit_model(target, engine=engine, model=MODEL, dtype=dtype)
    after, (loaded, done), ((request, loading_seconds),) = so_far(), worker, loading
    if not run.passed:
        raise RuntimeError(f"{target} does not pass in {engine}")
    cost = Cost(
        after.seconds - before.seconds - loading_seconds,
        after.cpu_seconds - before.cpu_seconds + done.cpu_seconds - loaded.cpu_seconds,
        after.megabytes + done.megabytes,
    )
    return cost, request, messages


def engine_cost(request: EngineRequest, messages: list[Message]) -> Cost:
    with ExitStack() as stack:
        if request.engine == "transformers":
            compiled = "ropecheck.audit.engines.transformers_feeding.Feeder.is_compiled"
            stack.enter_context(mock.patch(compiled, True))  # such a model gets no hooks
        elif request.engine == "llama.cpp":
            from ropecheck.audit.llama_settings import write_parameters

            def without_callback(*arguments: Any, **named: Any) -> None:
                named["callback"] = 0
                write_parameters(*arguments, **named)

            stack.enter_context(
                mock.patch("ropecheck.audit.libllama.write_parameters", without_callback)
            )
        _, answer = opening.serve(request)
        before = so_far()
        for message in messages:
            answer(message)
    after = so_far()
    seconds, cpu_seconds = after.seconds - before.seconds, after.cpu_seconds - before.cpu_seconds
    return Cost(seconds, cpu_seconds, after.megabytes)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--engine", action="append", default=[], choices=["transformers", "mlx"])
    parser.add_argument("converted", nargs="*")
    options = parser.parse_args()
    targets = [(MODEL, engine) for engine in options.engine]
    targets += [(path, usual_engine(path)) for path in options.converted]
    print(f"{'':13}{'seconds':>16}{'CPU seconds':>16}\n{'':13}{'  engine   audit' * 2} more MB")
    missed = False
    # A process for each, so that no peak is an earlier one's.
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        for target, engine in targets or [(MODEL, "transformers")]:
            audit, request, messages = pool.submit(audit_cost, target, engine).result()
            own = pool.submit(engine_cost, request, messages).result()
            times = (own.seconds, audit.seconds, own.cpu_seconds, audit.cpu_seconds)
            more = audit.megabytes - own.megabytes
            print(
                f"{engine:13}{''.join(f'{t:8.1f}' for t in times)}{more:8.0f}  {target}", flush=True
            )
            missed |= audit.seconds > MOST_TIMES * own.seconds + SPARE_SECONDS
            missed |= more >= MOST_MEGABYTES
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
