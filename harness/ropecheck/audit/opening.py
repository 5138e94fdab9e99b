"""Loading an engine, in a worker or in this process. Either way a failure is a `PortFailure`."""

import math
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from typing import Any

from ropecheck.audit.engine import Engine, EngineRequest, Loaded
from ropecheck.audit.reading import Reading
from ropecheck.audit.schedule import Schedule, SequenceReading
from ropecheck.core.arrays import Array
from ropecheck.core.calls import PortFailure
from ropecheck.core.engines import ENGINES, import_for_engine
from ropecheck.core.errors import InputError
from ropecheck.options.settings import Settings
from ropecheck.ports.process.host import open_host

_PACKAGE = "ropecheck.audit.engines"
# Loading may have to download the model first.
_LOAD_SECONDS = 3600
# `--timeout` is the time that an engine gets for this many tokens.
_TOKENS_PER_TIMEOUT = 32
_LONGEST_CAUSE = 400


def is_function(engine: object) -> bool:
    if callable(engine) or ":" in str(engine):
        return True
    names = sorted(name for name, entry in ENGINES.items() if entry.audited)
    if engine not in names:
        raise InputError(f"engine {engine}: expected {', '.join(names)} or file.py:function")
    return False


def serve(request: EngineRequest) -> tuple[Loaded, Callable[[tuple[Any, ...]], Any]]:
    """The host's server. A message is the name of an engine's method, and its arguments."""
    if is_function(request.engine):
        module = import_module(f"{_PACKAGE}.function")
    else:
        module = import_for_engine(_PACKAGE, request.engine)
    engine: Engine = module.open_engine(request)
    return engine.loaded, lambda message: getattr(engine, message[0])(*message[1:])


class _HostedEngine:
    def __init__(self, request: EngineRequest, settings: Settings, in_process: bool) -> None:
        self._timeout = settings.timeout
        server = f"{__name__}:serve"
        self._host = open_host(server, request, in_process=in_process, python=settings.python)
        try:
            self.loaded: Loaded = self._host.greeting(max(settings.timeout, _LOAD_SECONDS))
        except BaseException:
            self._host.close()
            raise

    def alone(self, positions: Array, length: int | None) -> Reading:
        timeout = self._timeout_for(positions.shape[-1])
        reading: Reading = self._host.ask(("alone", positions, length), timeout)
        return reading

    def sequence(self, schedule: Schedule, length: int | None) -> SequenceReading:
        timeout = self._timeout_for(schedule.tokens)
        reading: SequenceReading = self._host.ask(("sequence", schedule, length), timeout)
        return reading

    def _timeout_for(self, tokens: int) -> float:
        return self._timeout * math.ceil(tokens / _TOKENS_PER_TIMEOUT)

    def close(self) -> None:
        if self._host.running and not self._host.is_isolated:
            with suppress(PortFailure):
                self._host.ask(("close",), self._timeout)
        self._host.close()


def one_line(failure: PortFailure) -> str:
    text = " ".join(failure.told_of("the engine").split())
    return text if len(text) <= _LONGEST_CAUSE else f"{text[:_LONGEST_CAUSE]}…"


def open_engine(request: EngineRequest, settings: Settings, *, in_process: bool) -> Engine:
    """Raises `InputError` if the engine is missing, or cannot load the model."""
    try:
        return _HostedEngine(request, settings, in_process)
    except PortFailure as failure:
        raise InputError(f"cannot be loaded: {one_line(failure)}") from failure
