"""Real engines that run a canary."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection
from pathlib import Path
from typing import NamedTuple

_START_SECONDS = 300


class DidNotLoad(Exception):
    """The engine or its converter does not take the canary."""


class Running(NamedTuple):
    url: str
    pid: int


def in_transformers(directory, dtype="float32", **changes):
    """A function from token ids to the last token's logits. `changes` go into the config."""
    import torch
    import transformers

    config = json.loads((directory / "config.json").read_text("utf-8")) | changes
    model_class = getattr(transformers, config["architectures"][0])
    del config["model_type"]
    model, loaded = model_class.from_pretrained(
        directory,
        config=model_class.config_class(**config),
        dtype=getattr(torch, dtype),
        output_loading_info=True,
    )
    assert not [name for name in loaded["missing_keys"] if "visual" not in name]
    assert not loaded["unexpected_keys"]

    def logits(tokens):
        with torch.inference_mode():
            return model(torch.from_numpy(tokens)[None], use_cache=False, logits_to_keep=1).logits

    logits.model = model
    return logits


def _free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


@contextmanager
def _serving(command, port, ready, log, **environment):
    """Runs a server on loopback until the block ends, and yields its URL and process."""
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
        # Its session holds the runners that Ollama starts, and nothing else.
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()


def _answers(port, path):
    with suppress(OSError), closing(HTTPConnection("127.0.0.1", port, timeout=5)) as connection:
        connection.request("GET", path)
        return connection.getresponse().status == 200
    return False


def _run(*command, **environment):
    done = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, env=os.environ | environment
    )
    if done.returncode:
        raise DidNotLoad(done.stderr[-1500:])


def to_gguf(directory, converter, python=sys.executable):
    """With the command that `ropecheck canary` prints."""
    launcher, out = (
        directory / "convert_with_llama_cpp.py",
        directory.with_name(f"{directory.name}.gguf"),
    )
    scripts = [launcher, converter] if launcher.exists() else [converter]
    _run(python, *scripts, directory, "--outtype", "f32", "--outfile", out)
    return out


def llama_server(gguf, *flags, context=1024):
    port, program = _free_port(), Path(os.environ["ROPECHECK_GGML"], "bin", "llama-server")
    command = [program, "-m", gguf, "--host", "127.0.0.1", "--port", port, "-c", context]
    command += ["-t", 1, "-np", 1, "--no-warmup", *flags]
    return _serving(command, port, "/health", gguf.with_suffix(".log"))


def mlx_server(directory):
    port = _free_port()
    command = [sys.executable, "-m", "mlx_lm", "server", "--model", directory, "--port", port]
    log = directory.with_name(f"{directory.name}.log")
    cache = directory.with_name("empty-hub")
    cache.mkdir(exist_ok=True)
    return _serving(command, port, "/health", log, HF_HUB_OFFLINE="1", HF_HUB_CACHE=str(cache))


def _ollama():
    return Path(os.environ["ROPECHECK_OLLAMA"], "bin", "ollama")


def ollama_server(home):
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


def add_to_ollama(url, directory, name="canary"):
    """Through Ollama's own converter."""
    home = str(directory.parent)
    with (directory / "Modelfile").open("a") as settings:
        settings.write("PARAMETER num_thread 1\n")
    _run(_ollama(), "create", name, "-f", directory / "Modelfile", OLLAMA_HOST=url, HOME=home)
