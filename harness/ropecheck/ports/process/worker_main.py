"""The inside of a worker process: it starts a server, then answers until the pipe closes."""

import faulthandler
import os
import pkgutil
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ropecheck.core.calls import PortFailure
from ropecheck.core.errors import InputError, Unsupported
from ropecheck.ports.process.channel import Channel
from ropecheck.ports.process.resources import Shortage, own_resources
from ropecheck.ports.process.tracebacks import failure_from

# On this signal a worker writes out its stack traces, and ends.
DUMP_SIGNAL = signal.SIGUSR2
_TICK_SECONDS = 0.01
_channel: Channel | None = None
_last_tick = 0.0


def tick() -> None:
    """Report progress, so that the timeout applies to each step and not to a whole answer."""
    global _last_tick
    if _channel is not None and time.monotonic() > _last_tick + _TICK_SECONDS:
        _last_tick = time.monotonic()
        _channel.tick()


def portable(error: PortFailure | Unsupported) -> PortFailure | Unsupported:
    """The error as our own type, since a user's subclass may not exist on the other side."""
    return error.during(error.way) if isinstance(error, PortFailure) else Unsupported(str(error))


def _outcome(step: Callable[..., Any], *arguments: object) -> Any:
    """The result, or else an exception that can be sent."""
    try:
        return step(*arguments)
    except (PortFailure, Unsupported) as error:
        return portable(error)
    except InputError as error:
        return (Shortage if isinstance(error, Shortage) else InputError)(str(error))
    except BaseException as error:
        return failure_from(error)


def _send(channel: Channel, answer: object) -> None:
    try:
        with own_resources():
            channel.send(answer)
    except Shortage as shortage:
        channel.send(Shortage(str(shortage)))


def _serve(channel: Channel) -> None:
    server, request, path = channel.receive()
    if path is not None:
        sys.path[:] = path
    started = _outcome(lambda: pkgutil.resolve_name(server)(request))
    if isinstance(started, Exception):
        _send(channel, started)
        return
    greeting, handler = started
    _send(channel, greeting)
    while True:
        try:
            with own_resources():
                message = channel.receive(borrow=True)
        except Shortage as shortage:
            channel.send(Shortage(str(shortage)))
        else:
            _send(channel, _outcome(handler, message))


def main() -> None:
    global _channel
    descriptors = [int(argument) for argument in sys.argv[1:]]
    del sys.argv[1:]
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
    *ends, dump = descriptors
    faulthandler.enable(dump)
    faulthandler.register(DUMP_SIGNAL, dump, chain=True)
    _channel = Channel(*ends)
    # A process that the port forks would hold the pipes open, and so hide the port's death.
    os.register_at_fork(after_in_child=_channel.close)
    with suppress(EOFError, BrokenPipeError):
        _serve(_channel)
