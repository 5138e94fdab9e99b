"""A user's code in ropecheck's own process, kept from its exit status and floating-point mode."""

import pkgutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ropecheck.core.calls import PortFailure
from ropecheck.core.errors import InputError, Unsupported
from ropecheck.core.float_mode import FloatMode, callers_mode, current_mode, set_mode
from ropecheck.ports.process.exit_guard import guarding_exit
from ropecheck.ports.process.tracebacks import failure_from

# The mode that each owner has set. A library sets its mode only when it is first loaded, so a
# second check would otherwise run without it. An entry keeps its owner alive, and so its id unique.
_MODES: dict[object, tuple[object, FloatMode]] = {}


class InProcessHost:
    """A `Host` that calls the server directly. Nothing is copied, and no timeout applies."""

    is_isolated = False

    def __init__(self, server: str, request: object, owner: object) -> None:
        self._server, self._request, self._owner = server, request, owner
        self._key = (Path.cwd(), owner) if isinstance(owner, str) else id(owner)
        _, self._mode = _MODES.get(self._key, (owner, callers_mode()))
        self._handler: Callable[[object], Any] | None = None
        self._aborted = False
        self.running = True

    def greeting(self, timeout: float = 0) -> Any:
        greeting, self._handler = self._run(pkgutil.resolve_name(self._server), self._request)
        return greeting

    def ask(self, message: object, timeout: float) -> Any:
        assert self._handler is not None
        return self._run(self._handler, message)

    def _run(self, step: Callable[[Any], Any], argument: object) -> Any:
        if self._aborted:
            raise InterruptedError
        ours = current_mode()
        set_mode(self._mode)
        try:
            with guarding_exit():
                return step(argument)
        except (InputError, Unsupported, PortFailure):
            raise
        except (Exception, SystemExit) as error:
            raise failure_from(error) from error
        finally:
            self._remember(current_mode())
            set_mode(ours)

    def _remember(self, mode: FloatMode) -> None:
        if mode != self._mode and self._owner is not None:
            _MODES[self._key] = (self._owner, mode)
        self._mode = mode

    def abort(self) -> None:
        """A function in this process cannot be stopped, so this acts once it has returned."""
        self._aborted = True

    def close(self) -> None:
        self._handler, self.running = None, False
