"""A port that is one long-lived command, which takes every call through two named pipes."""

import os
import select
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from ropecheck.core.calls import PortFailure, Way
from ropecheck.core.errors import InputError, Unsupported
from ropecheck.ports.declare.traits import Traits
from ropecheck.ports.process.command import UNSUPPORTED_STATUS, BaseCommandRunner, start_command
from ropecheck.ports.process.stream_format import decode_reply, encode_request
from ropecheck.ports.protocol import Call, Output

REQUESTS, REPLIES = "{requests}", "{replies}"
_CHUNK_BYTES = 1 << 20
# How often a silent command is checked for having ended.
_POLL_MILLISECONDS = 50


def is_streaming(command: str) -> bool:
    return REQUESTS in command or REPLIES in command


class StreamingRunner(BaseCommandRunner):
    """The command starts with the first call, and again after any failure."""

    def __init__(self, command: str, traits: Traits, timeout: float) -> None:
        super().__init__(command, traits, timeout)
        takes_files = "{input}" in command or "{output}" in command
        if REQUESTS not in command or REPLIES not in command or takes_files:
            raise InputError(f"give both {REQUESTS} and {REPLIES}, and no other placeholder")
        self._process: _PipedProcess | None = None

    def _once(self, call: Call, way: Way) -> Output:
        if self._process is None or self._process.has_ended:
            self.close()
            self._process = _PipedProcess(self._words)
        if self._aborted:
            raise InterruptedError
        try:
            return self._process.exchange(call, way, self._timeout)
        except Unsupported as declined:
            if way == "dense":
                raise
            deed = f"took the dense call, then declined the {way} one: {declined}"
            raise PortFailure("raised", deed) from declined
        except PortFailure as failure:
            self.close()  # the pipes may hold half a message
            if self._aborted:
                raise InterruptedError from failure
            raise failure.during(way) from failure

    def restart(self) -> bool:
        self.close()
        return True

    def abort(self) -> None:
        self._aborted = True
        if (process := self._process) is not None:
            process.child.kill()

    def close(self) -> None:
        process, self._process = self._process, None
        if process is not None:
            process.close()


class _PipedProcess:
    def __init__(self, words: list[str]) -> None:
        with ExitStack() as stack:
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="ropecheck-"))
            paths = {REQUESTS: Path(folder, "requests"), REPLIES: Path(folder, "replies")}
            _, self._requests = _open_pipe(paths[REQUESTS], stack)
            self._replies, _ = _open_pipe(paths[REPLIES], stack)
            self.child = start_command(words, paths)
            stack.callback(self.child.stop)
            self._resources = stack.pop_all()
        self.has_ended = False

    def exchange(self, call: Call, way: Way, timeout: float) -> Output:
        """Send and receive at once, since a port may reply before it has read the whole request."""
        unsent, received = memoryview(encode_request(call)), bytearray()
        deadline = time.monotonic() + timeout
        while True:
            # Asked before the read, so that whatever it wrote before it ended is still seen.
            status = self.child.wait(0)
            with suppress(BlockingIOError):
                unsent = unsent[os.write(self._requests, unsent[:_CHUNK_BYTES]) if unsent else 0 :]
            more = b""
            with suppress(BlockingIOError):
                more = os.read(self._replies, _CHUNK_BYTES)
            received += more
            if not unsent and (output := decode_reply(received, call, way)):
                self.child.log.relay()
                return output
            if time.monotonic() > deadline or (status is not None and not more):
                raise self._unanswered(status, timeout, len(received))
            if not more:
                self._wait(is_sending=bool(unsent))

    def _wait(self, *, is_sending: bool) -> None:
        ready = select.poll()
        ready.register(self._replies, select.POLLIN)
        if is_sending:
            ready.register(self._requests, select.POLLOUT)
        ready.poll(_POLL_MILLISECONDS)

    def _unanswered(self, status: int | None, timeout: float, received: int) -> Exception:
        self.has_ended = True
        if status == UNSUPPORTED_STATUS:
            return Unsupported(self.child.log.last_lines())
        progress = f" after {received:,} bytes of its reply" if received else ""
        return self.child.failure(status, timeout, progress)

    def close(self) -> None:
        self._resources.close()


def _open_pipe(path: Path, stack: ExitStack) -> tuple[int, int]:
    """Make a named pipe and hold both its ends, so that the port can open it without blocking."""
    os.mkfifo(path, 0o600)
    ends = []
    for access in (os.O_RDONLY, os.O_WRONLY):
        ends.append(os.open(path, access | os.O_NONBLOCK))
        stack.callback(os.close, ends[-1])
    return ends[0], ends[1]
