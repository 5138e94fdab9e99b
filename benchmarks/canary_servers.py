"""Real servers on loopback, and their converters. The canary's tests use them too.

ROPECHECK_GGML and ROPECHECK_OLLAMA name the conda environments of llama.cpp and Ollama.
"""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from http.client import HTTPConnection
from pathlib import Path
from typing import NamedTuple

from ropecheck.canary.folder import LAUNCHER

_START_SECONDS = 300
# Runs each of its arguments, a script with arguments in JSON, so that torch is imported only once.
_RUN_EACH = """
import json, os, runpy, sys, torch, transformers.models.auto.tokenization_auto
for command in map(json.loads, sys.argv[1:]):
    if not os.fork():
        sys.argv = command
        runpy.run_path(command[0], run_name="__main__")
        os._exit(0)
    os.wait()
"""


class DidNotLoad(Exception):
    """The server or its converter does not take the model."""


class Running(NamedTuple):
    url: str
    pid: int


def _free_port() -> int:
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return int(listener.getsockname()[1])


@contextmanager
def _serving(
    command: Sequence[object], port: int, ready: str, log: Path, **environment: str
) -> Iterator[Running]:
    with log.open("wb") as output:
        server = subprocess.Popen(
            list(map(str, command)),
            stdout=output,
            stderr=output,
            env=os.environ | environment,
            start_new_session=True,
        )
    try:
        deadline = time.monotonic() + _START_SECONDS
        while not _answers(port, ready):
            if server.poll() is not None or time.monotonic() > deadline:
                raise DidNotLoad(log.read_text("utf-8", errors="replace")[-1500:])
            time.sleep(0.1)
        yield Running(f"http://127.0.0.1:{port}", server.pid)
    finally:
        # Its process group holds the runners that Ollama starts, and nothing else.
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()


def _answers(port: int, path: str) -> bool:
    with suppress(OSError), closing(HTTPConnection("127.0.0.1", port, timeout=5)) as connection:
        connection.request("GET", path)
        return connection.getresponse().status == 200
    return False


def to_ggufs(
    checkpoints: Sequence[Path], converter: Path, python: str = sys.executable
) -> list[Path]:
    """With the command that `ropecheck canary` prints. A file is missing if its model failed."""
    outs = [each.with_name(f"{each.name}.gguf") for each in checkpoints]
    commands = []
    for checkpoint, out in zip(checkpoints, outs, strict=True):
        scripts = [path for path in (checkpoint / LAUNCHER, converter) if path.exists()]
        words = [*scripts, checkpoint, "--outtype", "f32", "--outfile", out]
        commands.append(json.dumps(list(map(str, words))))
    with outs[0].with_name("converter.log").open("wb") as log:
        subprocess.run([python, "-c", _RUN_EACH, *commands], stdout=log, stderr=log, check=True)
    return outs


def llama_server(gguf: Path, *flags: object, context: int) -> AbstractContextManager[Running]:
    port, program = _free_port(), Path(os.environ["ROPECHECK_GGML"], "bin", "llama-server")
    command = [program, "-m", gguf, "--host", "127.0.0.1", "--port", port, "-c", context]
    command += ["-t", 1, "-np", 1, "--no-warmup", *flags]
    return _serving(command, port, "/health", gguf.with_suffix(".log"))


def mlx_server(checkpoint: Path) -> AbstractContextManager[Running]:
    port, cache = _free_port(), checkpoint.with_name("empty-hub")
    cache.mkdir(exist_ok=True)
    command = [sys.executable, "-m", "mlx_lm", "server", "--model", checkpoint]
    command += ["--host", "127.0.0.1", "--port", str(port)]
    log = checkpoint.with_name("mlx.log")
    return _serving(command, port, "/health", log, HF_HUB_OFFLINE="1", HF_HUB_CACHE=str(cache))


def _ollama() -> Path:
    return Path(os.environ["ROPECHECK_OLLAMA"], "bin", "ollama")


def ollama_server(home: Path) -> AbstractContextManager[Running]:
    """With its cloud features off, and its keys and models in `home`."""
    port = _free_port()
    return _serving(
        [_ollama(), "serve"],
        port,
        "/api/version",
        home / "ollama.log",
        HOME=str(home),
        OLLAMA_HOST=f"127.0.0.1:{port}",
        OLLAMA_MODELS=str(home / "models"),
        OLLAMA_NO_CLOUD="1",
        OLLAMA_MAX_LOADED_MODELS="1",
    )


def add_to_ollama(url: str, checkpoint: Path, home: Path) -> None:
    """As the model `canary`, through Ollama's own converter. It runs on one thread."""
    modelfile = home / "Modelfile"
    modelfile.write_text(f'FROM "{checkpoint}"\nPARAMETER num_thread 1\n', "utf-8")
    done = subprocess.run(
        [_ollama(), "create", "canary", "-f", modelfile],
        capture_output=True,
        text=True,
        env=os.environ | {"OLLAMA_HOST": url, "HOME": str(home)},
    )
    if done.returncode:
        raise DidNotLoad(done.stderr.strip().rpartition("Error: ")[2])
