"""A real llama-server on a free loopback port, and the slot files that it saves."""

import json
import os
import socket
import subprocess
import time
import urllib.error
import urllib.request
from contextlib import contextmanager
from pathlib import Path

START_SECONDS = 300
# The server is on this machine, whatever proxy the environment names.
_OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def program(name):
    return Path(os.environ["ROPECHECK_GGML"], "bin", name)


class Server:
    def __init__(self, port, folder):
        self.url, self.folder = f"http://127.0.0.1:{port}", folder

    def ask(self, path, body=None):
        data = None if body is None else json.dumps(body).encode()
        with _OPENER.open(self.url + path, data, START_SECONDS) as reply:
            return json.load(reply)

    def slot_after(self, prompt, name, new_tokens=1):
        """The slot file after a completion of `prompt`, which is text or token ids."""
        options = {"n_predict": new_tokens, "temperature": 0, "ignore_eos": True, "n_keep": 32}
        self.ask("/slots/0?action=erase", {})
        self.ask("/completion", {"prompt": prompt, "id_slot": 0, **options})
        self.ask("/slots/0?action=save", {"filename": name})
        return self.folder / name


@contextmanager
def serving(gguf, folder, *flags):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [program("llama-server"), "-m", gguf, "--host", "127.0.0.1", "--port", port]
    command += ["-np", 1, "-t", 1, "--no-warmup", "--slot-save-path", folder, *flags]
    log = folder / "server.log"
    with log.open("wb") as output:
        process = subprocess.Popen(list(map(str, command)), stdout=output, stderr=output)
    try:
        server = Server(port, folder)
        _wait_until_ready(server, process, log)
        yield server
    finally:
        process.kill()
        process.wait()


def _wait_until_ready(server, process, log):
    deadline = time.monotonic() + START_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        try:
            server.ask("/health")
            return
        except (urllib.error.URLError, ConnectionError):
            time.sleep(0.1)
    raise RuntimeError(f"llama-server did not start:\n{log.read_text()[-2000:]}")
