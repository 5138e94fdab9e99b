"""What a canary costs, and what it finds. docs/evidence.md has the figures.

    python benchmarks/canary.py [cost] [faults]

`cost` sets an audit of llama-server against one prefill of the same length. It needs Linux,
ROPECHECK_GGML and ROPECHECK_CONVERTER, and exits 1 if the target is missed. `faults` plants ten
faults in transformers, and looks for each with a canary and with the real model's top logprobs.
"""

import json
import os
import resource
import subprocess
import sys
import time
from http.client import HTTPConnection
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from canary_servers import Running, llama_server, to_ggufs

from ropecheck.canary.folder import write_canary
from ropecheck.canary.vocabulary import FILLER
from ropecheck.models import load_model

MODEL, POSITIONS, MOST_PREFILLS = "llama-3.1-8b", 8192, 5


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float


def so_far(server: Running) -> Cost:
    """The clock, and the CPU time of the server and of the commands that have ended."""
    user, system = Path(f"/proc/{server.pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    commands = resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu_seconds = (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")
    return Cost(time.perf_counter(), cpu_seconds + commands.ru_utime + commands.ru_stime)


def since(start: Cost, server: Running) -> Cost:
    return Cost(*(now - then for now, then in zip(so_far(server), start, strict=True)))


def one_prefill(server: Running) -> Cost:
    connection = HTTPConnection(server.url.removeprefix("http://"))
    start = so_far(server)
    body = {"prompt": [FILLER] * (POSITIONS - 4), "max_tokens": 1}
    connection.request("POST", "/v1/completions", json.dumps(body))
    if (reply := connection.getresponse()).status != 200:
        sys.exit(reply.read().decode())
    return since(start, server)


def one_audit(server: Running, canary: Path) -> Cost:
    """The whole command, its start included."""
    command = [sys.executable, "-m", "ropecheck", "audit", "--canary", str(canary), server.url]
    start = so_far(server)
    subprocess.run([*command, "--max-position", str(POSITIONS), "--timeout", "600"], check=True)
    return since(start, server)


def cost(scratch: Path) -> bool:
    canary = scratch / MODEL
    write_canary(load_model(MODEL), canary)
    (gguf,) = to_ggufs([canary], Path(os.environ["ROPECHECK_CONVERTER"]))
    # Each gets a server of its own, so that neither finds anything in the cache.
    with llama_server(gguf, context=POSITIONS) as server:
        prefill = one_prefill(server)
    with llama_server(gguf, context=POSITIONS) as server:
        audit = one_audit(server, canary)
    for name, ours, one in zip(("wall", "CPU"), audit, prefill, strict=True):
        print(f"{name}: audit {ours:.1f} s, one prefill {one:.1f} s: {ours / one:.1f} times")
    return audit.seconds <= MOST_PREFILLS * prefill.seconds


def main(parts: list[str]) -> None:
    if set(parts) - {"cost", "faults"}:
        sys.exit(__doc__)
    with TemporaryDirectory() as scratch:
        if "faults" in parts:
            from canary_faults import compare

            compare(Path(scratch))
        if "cost" in parts and not cost(Path(scratch)):
            sys.exit(f"missed: the target is at most {MOST_PREFILLS} prefills")


if __name__ == "__main__":
    main(sys.argv[1:] or ["cost", "faults"])
