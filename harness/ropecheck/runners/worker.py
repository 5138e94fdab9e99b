"""The process in which a port runs: it loads the port, then answers calls until the pipe closes."""

import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from ropecheck.calls import PortFailure
from ropecheck.errors import InputError, Unsupported
from ropecheck.runners.channel import Channel
from ropecheck.runners.local import Kernel, LocalRunner
from ropecheck.runners.python_port import load_function, python_kernel
from ropecheck.runners.target import Target


def load_kernel(target: Target, overrides: dict[str, Any]) -> Kernel:
    if target.kind == "python":
        return python_kernel(load_function(target.location, target.function), overrides)
    from ropecheck.runners.library import library_kernel

    kernel = library_kernel(Path(target.location))
    if overrides.get("tables") and not kernel.traits.tables:
        raise InputError("a library asks for tables itself, with ROPECHECK_TABLES")
    return kernel


def serve(channel: Channel) -> None:
    target, overrides, sys.path[:] = channel.receive()
    try:
        runner = LocalRunner(load_kernel(target, overrides), lend=True)
    except InputError as error:
        channel.send(InputError(str(error)))
        return
    channel.send(runner.traits)
    while True:
        call = channel.receive(borrow=True)
        # New exceptions, because a port's own subclass may not be importable on the other side.
        try:
            channel.send(runner.call(call))
        except Unsupported as declined:
            channel.send(Unsupported(str(declined)))
        except PortFailure as failure:
            channel.send(failure)


if __name__ == "__main__":
    descriptors = [int(argument) for argument in sys.argv[1:]]
    del sys.argv[1:]
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
    own_channel = Channel(*descriptors)
    # A process that the port forks would hold the pipes open, and so hide the port's death.
    os.register_at_fork(after_in_child=own_channel.close)
    with suppress(EOFError, BrokenPipeError):
        serve(own_channel)
