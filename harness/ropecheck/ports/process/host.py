"""`Host`: where a user's code runs, which is a worker process or ropecheck's own."""

from collections.abc import Mapping
from typing import Any, Protocol

from ropecheck.ports.process.worker import MIN_LOAD_SECONDS, Worker


class Host(Protocol):
    """Runs a server: a function that takes a request, and returns a greeting and a handler.

    `greeting` and `ask` raise the `InputError`, `Unsupported` or `PortFailure` that the server
    raised, and a `PortFailure` for any other exception.

    Attributes:
        is_isolated: it is a process of its own, so timeouts apply and closing it drops all state.
    """

    is_isolated: bool

    @property
    def running(self) -> bool: ...

    def greeting(self, timeout: float = MIN_LOAD_SECONDS) -> Any:
        """Wait for the server to load. Call it once, before any `ask`."""

    def ask(self, message: object, timeout: float) -> Any:
        """The handler's answer to `message`."""

    def abort(self) -> None:
        """From any thread: make the thread that uses this host raise `InterruptedError`."""

    def close(self) -> None: ...


def open_host(
    server: str,
    request: object,
    *,
    in_process: bool,
    python: str | None = None,
    env: Mapping[str, str] | None = None,
    owner: object = None,
) -> Host:
    """Start the server that `server` names as `module:function`.

    Args:
        python, env: the interpreter of a worker, and environment variables for it.
        owner: the user's code, or its name. In this process, the floating-point mode that it sets
            is restored for later hosts with the same owner.
    """
    if not in_process:
        return Worker(server, request, python, env)
    # A worker imports this module too, and must never load the compiled reference.
    from ropecheck.ports.process.in_process import InProcessHost

    return InProcessHost(server, request, owner)
