"""Running a Python or library port in a worker process, which is replaced when it dies."""

import os
from collections.abc import Callable

import msgspec

from ropecheck.core.arrays import UNWRITTEN_BYTE, Array
from ropecheck.core.calls import PortFailure
from ropecheck.core.errors import InputError, Unsupported
from ropecheck.ports.call.invocation import LocalRunner
from ropecheck.ports.declare.traits import Traits
from ropecheck.ports.load.loader import Request, load_kernel
from ropecheck.ports.process import worker_main
from ropecheck.ports.process.resources import Shortage
from ropecheck.ports.process.worker import MIN_LOAD_SECONDS, Worker
from ropecheck.ports.protocol import Call, Output

# With this glibc fills each new allocation, so that np.empty is poisoned as well.
_POISONING = {"MALLOC_PERTURB_": str(UNWRITTEN_BYTE ^ 0xFF)}


class _Message(msgspec.Struct):
    """A cos/sin cache is large, so it is sent only when it is not the one that was sent last."""

    call: Call
    same_cache: bool


def serve_port(request: Request) -> tuple[Traits, Callable[[_Message], list[Output]]]:
    """The worker's side."""
    runner = LocalRunner(load_kernel(request), lend=True, after_each_call=worker_main.tick)
    cache: Array | None = None

    def answer(message: _Message) -> list[Output]:
        nonlocal cache
        if not message.same_cache:
            cache = None if message.call.cache is None else message.call.cache.copy()
        return runner.call(msgspec.structs.replace(message.call, cache=cache))

    return runner.traits, answer


class WorkerRunner:
    """The worker starts at once, and loads the port while the caller does other work."""

    def __init__(
        self, name: str, request: Request, timeout: float, python: str | None, poison: bool
    ) -> None:
        self._name, self._request, self._timeout, self._python = name, request, timeout, python
        self._env = {key: os.environ.get(key, _POISONING[key]) for key in _POISONING if poison}
        self._traits: Traits | None = None
        self._aborted = False
        self._start()

    def _start(self) -> None:
        self._worker = Worker(f"{__name__}:serve_port", self._request, self._python, self._env)
        self._loaded = False
        self._sent_cache: Array | None = None

    def _load(self) -> Traits:
        if not self._worker.running:
            self._start()
        if self._aborted:
            raise InterruptedError
        if not self._loaded or self._traits is None:
            try:
                self._traits = self._worker.greeting(max(self._timeout, MIN_LOAD_SECONDS))
            except (InputError, Unsupported, PortFailure):
                self.close()
                raise
            self._loaded = True
        return self._traits

    @property
    def traits(self) -> Traits:
        try:
            return self._traits or self._load()
        except (Unsupported, PortFailure) as problem:
            raise InputError(f"port {self._name}: cannot be loaded: {problem}") from problem
        except InputError as error:
            raise self._named(error) from error

    def call(self, call: Call) -> list[Output]:
        _ = self.traits  # a port that never loaded is bad input; one that stops loading has failed
        try:
            self._load()
        except Shortage:
            raise
        except InputError as error:
            raise PortFailure("raised", f"could not be loaded again: {error}") from error
        same_cache, self._sent_cache = call.cache is self._sent_cache, call.cache
        sent = msgspec.structs.replace(call, cache=None) if same_cache else call
        try:
            outputs: list[Output] = self._worker.ask(_Message(sent, same_cache), self._timeout)
        except InputError as error:
            self.close()
            raise self._named(error) from error
        return outputs

    def _named(self, error: InputError) -> InputError:
        if isinstance(error, Shortage):
            return Shortage(str(error))
        return InputError(f"port {self._name}: {error}")

    def has_output(self, call: Call) -> bool:
        return True

    def restart(self) -> bool:
        self.close()
        self._start()
        return True

    def abort(self) -> None:
        self._aborted = True
        self._worker.abort()

    def close(self) -> None:
        self._worker.close()
