"""Loading an engine, in a worker or in this process. Either way a failure is a `PortFailure`."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

from ropecheck.audit.engine import Engine, Loaded, Reading, Request, Schedule
from ropecheck.core.arrays import Array
from ropecheck.core.calls import PortFailure
from ropecheck.core.errors import InputError, Unsupported
from ropecheck.options.settings import Settings
from ropecheck.ports.process.tracebacks import describe
from ropecheck.ports.process.worker import Worker

THE_ENGINE = "the engine"
# Each engine's module in `engines`, which is also the name of the extra that it needs.
ENGINES = {
    "transformers": "transformers",
    "llama.cpp": "llama_cpp",
    "onnxruntime": "onnxruntime",
    "mlx": "mlx",
}
# Loading may have to download the model first.
_LOAD_SECONDS = 3600
_LONGEST_CAUSE = 400


def is_function(engine: object) -> bool:
    if callable(engine) or ":" in str(engine):
        return True
    if engine not in ENGINES:
        raise InputError(f"engine {engine}: expected {', '.join(ENGINES)} or file.py:function")
    return False


def _load(request: Request) -> Engine:
    name = "function" if is_function(request.engine) else ENGINES[request.engine]
    try:
        module = import_module(f"ropecheck.audit.engines.{name}")
    except ImportError as error:
        raise InputError(f"{error}; pip install 'ropecheck[{name}]'") from error
    engine: Engine = module.open_engine(request)
    return engine


def serve(request: Request) -> tuple[Loaded, Callable[[tuple[Any, ...]], Any]]:
    """A worker's server. A message is the name of an engine's method, and its arguments."""
    engine = _load(request)
    return engine.loaded, lambda message: getattr(engine, message[0])(*message[1:])


class _InWorker:
    def __init__(self, request: Request, settings: Settings) -> None:
        self._timeout = settings.timeout
        self._worker = Worker(f"{__name__}:serve", request, settings.python)
        try:
            self.loaded: Loaded = self._worker.greeting(max(settings.timeout, _LOAD_SECONDS))
        except BaseException:
            self._worker.close()
            raise

    def alone(self, positions: Array, length: int | None) -> Reading:
        reading: Reading = self._worker.ask(("alone", positions, length), self._timeout)
        return reading

    def sequence(self, schedule: Schedule, length: int | None) -> Reading:
        reading: Reading = self._worker.ask(("sequence", schedule, length), self._timeout)
        return reading

    def close(self) -> None:
        self._worker.close()


class _InProcess:
    def __init__(self, request: Request) -> None:
        self._engine: Engine = _contained(_load, request)
        self.loaded = self._engine.loaded

    def alone(self, positions: Array, length: int | None) -> Reading:
        reading: Reading = _contained(self._engine.alone, positions, length)
        return reading

    def sequence(self, schedule: Schedule, length: int | None) -> Reading:
        reading: Reading = _contained(self._engine.sequence, schedule, length)
        return reading

    def close(self) -> None:
        self._engine.close()


def _contained(function: Callable[..., Any], *arguments: object) -> Any:
    try:
        return function(*arguments)
    except (InputError, Unsupported):
        raise
    except SystemExit as error:
        raise PortFailure("exited", f"called exit({error.code!r})") from error
    except Exception as error:
        raise PortFailure("raised", f"raised {describe(error)}") from error


def one_line(failure: PortFailure) -> str:
    text = " ".join(failure.told_of(THE_ENGINE).split())
    return text if len(text) <= _LONGEST_CAUSE else f"{text[:_LONGEST_CAUSE]}…"


def open_engine(request: Request, settings: Settings, *, in_process: bool) -> Engine:
    """Raises `InputError` if the engine is missing, or cannot load the model."""
    try:
        return _InProcess(request) if in_process else _InWorker(request, settings)
    except PortFailure as failure:
        raise InputError(f"cannot be loaded: {one_line(failure)}") from failure
