"""Running a Python or library port in a host. A worker that dies is replaced."""

import os
from collections.abc import Sequence
from contextlib import ExitStack

import msgspec

from ropecheck.core.arrays import UNWRITTEN_BYTE, Array
from ropecheck.core.calls import PortFailure
from ropecheck.core.errors import InputError, Unsupported
from ropecheck.options.settings import Settings
from ropecheck.ports.declare.traits import Traits
from ropecheck.ports.load.loader import PortRequest
from ropecheck.ports.process.host import open_host
from ropecheck.ports.process.port_server import SERVER, CallMessage
from ropecheck.ports.process.resources import Shortage
from ropecheck.ports.process.worker import MIN_LOAD_SECONDS
from ropecheck.ports.protocol import Answer, Call, Output, Runner

# With this glibc fills each new allocation, so that np.empty is poisoned as well.
_POISONING = {"MALLOC_PERTURB_": str(UNWRITTEN_BYTE ^ 0xFF)}


class HostedRunner(Runner):
    """A worker starts at once, and loads the port while the caller does other work."""

    def __init__(self, name: str, request: PortRequest, settings: Settings, poison: bool) -> None:
        self._name, self._request, self._settings = name, request, settings
        self._env = {key: os.environ.get(key, _POISONING[key]) for key in _POISONING if poison}
        self._traits: Traits | None = None
        self._aborted = False
        # Whatever must last as long as the port may be loaded again.
        self.resources = ExitStack()
        self._start()

    def _start(self) -> None:
        settings = self._settings
        self._host = open_host(
            SERVER,
            (self._request, not settings.in_this_process),
            in_process=settings.in_this_process,
            python=settings.python,
            env=self._env,
            owner=settings.port,
        )
        self._loaded = False
        self._sent_cache: Array | None = None

    def _load(self) -> Traits:
        if not self._host.running:
            self._start()
        if self._aborted:
            raise InterruptedError
        if not self._loaded or self._traits is None:
            try:
                self._traits = self._host.greeting(max(self._settings.timeout, MIN_LOAD_SECONDS))
            except (InputError, Unsupported, PortFailure):
                self._host.close()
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
        (answer,) = self.call_many([call])
        if isinstance(answer, Exception):
            raise answer
        return answer

    def call_many(self, calls: Sequence[Call]) -> list[Answer]:
        _ = self.traits  # a port that never loaded is bad input; one that stops loading has failed
        try:
            return self._ask(calls) if calls else []
        except (Unsupported, PortFailure) as problem:
            return [problem]

    def _ask(self, calls: Sequence[Call]) -> list[Answer]:
        try:
            self._load()
        except Shortage:
            raise
        except InputError as error:
            raise PortFailure("raised", f"could not be loaded again: {error}") from error
        cache = calls[0].cache
        assert all(call.cache is cache for call in calls)
        changed, self._sent_cache = cache is not self._sent_cache, cache
        bare = [msgspec.structs.replace(call, cache=None) for call in calls]
        message = CallMessage(bare, cache if changed else None, changed)
        try:
            answers: list[Answer] = self._host.ask(message, self._settings.timeout)
        except InputError as error:
            self._host.close()
            raise self._named(error) from error
        return answers

    def _named(self, error: InputError) -> InputError:
        if isinstance(error, Shortage):
            return Shortage(str(error))
        return InputError(f"port {self._name}: {error}")

    def restart(self) -> bool:
        if self._host.is_isolated:
            self._host.close()
            self._start()
        return self._host.is_isolated

    def abort(self) -> None:
        self._aborted = True
        self._host.abort()

    def close(self) -> None:
        self._host.close()
        self.resources.close()
