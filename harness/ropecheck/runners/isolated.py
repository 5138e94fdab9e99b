"""Running a Python or library port in a worker process, which is replaced when it dies."""

import os
import sys
import tempfile
from contextlib import ExitStack
from typing import Any

from ropecheck.arrays import UNWRITTEN_BYTE
from ropecheck.calls import PortFailure
from ropecheck.errors import InputError
from ropecheck.files import naming
from ropecheck.runners.channel import Channel
from ropecheck.runners.child import Child
from ropecheck.runners.protocol import Call, Output
from ropecheck.runners.target import Target
from ropecheck.runners.traits import Traits

# Importing a framework can take far longer than any call.
MIN_LOAD_SECONDS = 120


class WorkerRunner:
    """The worker starts at once, and loads the port while the caller does other work."""

    def __init__(
        self, name: str, target: Target, overrides: dict[str, Any], timeout: float, poison: bool
    ) -> None:
        self._name = name
        self._request = (target, overrides, [path for path in sys.path if path])
        self._timeout = timeout
        # With this glibc fills each new allocation, so that np.empty is poisoned as well.
        self._env = {"MALLOC_PERTURB_": str(UNWRITTEN_BYTE ^ 0xFF)} if poison else {}
        self._traits: Traits | None = None
        self._start()

    def _start(self) -> None:
        with ExitStack() as stack:
            file = stack.enter_context(tempfile.TemporaryFile()).fileno()
            (their_in, our_out), (our_in, their_out) = os.pipe(), os.pipe()
            self._channel = Channel(our_in, our_out, file)
            stack.callback(self._channel.close)
            theirs = (their_in, their_out, file)
            command = [sys.executable, "-Pum", "ropecheck.runners.worker", *map(str, theirs)]
            try:
                self._channel.send(self._request)
                self._child = Child(command, theirs, self._env | dict(os.environ))
            finally:
                os.close(their_in)
                os.close(their_out)
            stack.callback(self._child.stop)
            self._running: ExitStack | None = stack.pop_all()
        self._loaded = False

    def _load(self) -> Traits:
        if self._running is None:
            self._start()
        if not self._loaded or self._traits is None:
            self._traits = self._answer(max(self._timeout, MIN_LOAD_SECONDS))
            self._loaded = True
        return self._traits

    @property
    def traits(self) -> Traits:
        if self._traits is not None:
            return self._traits
        with naming(f"port {self._name}"):
            try:
                return self._load()
            except PortFailure as failure:
                raise InputError(f"cannot be loaded: {failure}") from failure

    def call(self, call: Call) -> list[Output]:
        _ = self.traits  # a port that never loaded is bad input; one that stops loading has failed
        try:
            self._load()
        except InputError as error:
            self.close()
            raise PortFailure("raised", f"could not be loaded again: {error}") from error
        outputs: list[Output] = self._answer(self._timeout, call)
        return outputs

    def _answer(self, timeout: float, call: Call | None = None) -> Any:
        try:
            if call is not None:
                self._channel.send(call)
            answer = self._channel.receive(timeout)
        except (TimeoutError, EOFError, BrokenPipeError) as error:
            status = self._child.wait(0 if isinstance(error, TimeoutError) else 5)
            failure = self._child.failure(status, timeout)
            self.close()
            raise failure from error
        self._child.relay()
        if isinstance(answer, Exception):
            raise answer
        return answer

    def restart(self) -> bool:
        self.close()
        self._start()
        return True

    def close(self) -> None:
        if self._running is not None:
            self._running.close()
            self._running = None
