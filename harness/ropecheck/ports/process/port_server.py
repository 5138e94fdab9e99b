"""The host's side of a `HostedRunner`: it loads the port, and makes each call that it is sent."""

from collections.abc import Callable

import msgspec

from ropecheck.core.arrays import Array
from ropecheck.ports.call.invocation import LocalRunner
from ropecheck.ports.declare.traits import Traits
from ropecheck.ports.load.loader import PortRequest, load_kernel
from ropecheck.ports.process.worker_main import portable, tick
from ropecheck.ports.protocol import Answer, Call

SERVER = f"{__name__}:serve_port"


class CallMessage(msgspec.Struct):
    """Calls without their cos/sin cache, which is large and so is sent only when it changes."""

    calls: list[Call]
    new_cache: Array | None
    cache_changed: bool


def serve_port(
    start: tuple[PortRequest, bool],
) -> tuple[Traits, Callable[[CallMessage], list[Answer]]]:
    """`start` is the port, and whether this is a worker.

    A worker's answers are copied as they are sent, and its messages are soon overwritten.
    """
    request, in_worker = start
    runner = LocalRunner(load_kernel(request), lend=in_worker, after_each_call=tick)
    cache: Array | None = None

    def answer(message: CallMessage) -> list[Answer]:
        nonlocal cache
        if message.cache_changed:
            cache = message.new_cache
            if in_worker and cache is not None:
                cache = cache.copy()
        calls = [msgspec.structs.replace(call, cache=cache) for call in message.calls]
        if len(calls) == 1:
            return [runner.call(calls[0])]  # which can lend its outputs
        answers = runner.call_many(calls)
        return [portable(each) if isinstance(each, Exception) else each for each in answers]

    return runner.traits, answer
