"""A port in ropecheck's own process, whose exit status and floating-point mode it could change."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ropecheck._native import lib
from ropecheck.core.errors import InputError
from ropecheck.core.float_mode import FloatMode, callers_mode, current_mode, set_mode
from ropecheck.ports.call.invocation import LocalRunner
from ropecheck.ports.call.kernel import Kernel
from ropecheck.ports.process.resources import Shortage
from ropecheck.ports.protocol import Call, Output

Port = str | Callable[..., Any]
# The modes that ports have set. A library sets its own only when it is first loaded, so a second
# check of that port would run without it. An entry keeps its port alive, and so its id unique.
_MODES: dict[object, tuple[Port, FloatMode]] = {}


class InProcessRunner(LocalRunner):
    def __init__(self, name: str, port: Port, load: Callable[[], Kernel]) -> None:
        self._name, self._port = name, port
        self._key = (Path.cwd(), port) if isinstance(port, str) else id(port)
        _, self._mode = _MODES.get(self._key, (port, callers_mode()))
        with self._in_port():
            kernel = load()
        super().__init__(kernel._replace(invoke=self._in_port()(kernel.invoke)))

    @contextmanager
    def _in_port(self) -> Iterator[None]:
        """The port runs under its own mode, and an exit() in it is a failure."""
        ours = current_mode()
        set_mode(self._mode)
        lib.rc_enter_port()
        try:
            yield
        finally:
            lib.rc_leave_port()
            if current_mode() != self._mode:
                self._mode = current_mode()
                _MODES[self._key] = (self._port, self._mode)
            set_mode(ours)

    def call(self, call: Call) -> list[Output]:
        try:
            return super().call(call)
        except Shortage:
            raise
        except InputError as error:
            raise InputError(f"port {self._name}: {error}") from error
