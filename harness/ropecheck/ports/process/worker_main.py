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
from ropecheck.ports.process.tracebacks import describe

# On this signal a worker writes down where it is, and ends.
DUMP_SIGNAL = signal.SIGUSR2
_TICK_SECONDS = 0.01
_channel: Channel | None = None
_last_tick = 0.0


def tick() -> None:
    """Say that one step of an answer is done, so that the next has the whole timeout to itself."""
    global _last_tick
    if _channel is not None and time.monotonic() > _last_tick + _TICK_SECONDS:
        _last_tick = time.monotonic()
        _channel.tick()


def _outcome(step: Callable[..., Any], *arguments: object) -> Any:
    """Its result, or else a new exception: a user's own class may not exist on the other side."""
    try:
        return step(*arguments)
    except PortFailure as failure:
        return failure.during(failure.way)
    except (Unsupported, InputError) as error:
        kind = next(kind for kind in (Unsupported, Shortage, InputError) if isinstance(error, kind))
        return kind(str(error))
    except SystemExit as error:
        return PortFailure("exited", f"called exit({error.code!r})")
    except BaseException as error:
        return PortFailure("raised", f"raised {describe(error)}")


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
