"""What a child process prints. Only the end of it is kept, so it takes little room."""

import os
import select
import sys
import threading
from contextlib import suppress

# As much as a pipe holds, so one read takes all that has been printed so far.
_KEPT_BYTES = 1 << 16
_LAST_LINES = 3
_MAX_LINE = 400


class Log:
    """A pipe that a thread drains, so that a child never blocks when it prints to `descriptor`."""

    def __init__(self) -> None:
        self._printed, self.descriptor = os.pipe()
        self._closed, self._closer = os.pipe()
        os.set_blocking(self._printed, False)
        self._unread = b""
        self._lock = threading.Lock()
        self._reader = threading.Thread(target=self._drain, daemon=True)
        self._reader.start()

    def _drain(self) -> None:
        ready = select.poll()
        ready.register(self._printed, select.POLLIN)
        ready.register(self._closed, select.POLLIN)
        while self._closed not in dict(ready.poll()):
            self._read()

    def _read(self) -> None:
        with self._lock, suppress(BlockingIOError):
            self._unread = (self._unread + os.read(self._printed, _KEPT_BYTES))[-_KEPT_BYTES:]

    def _take(self) -> str:
        self._read()
        with self._lock:
            taken, self._unread = self._unread, b""
        return taken.decode(errors="replace")

    def relay(self) -> None:
        """Pass on to our stderr what has been printed since the last time."""
        _show(self._take())

    def last_lines(self) -> str:
        """The last lines, for a message. They are not relayed as well."""
        lines = [line for line in self._take().splitlines() if line.strip()]
        _show("".join(f"{line}\n" for line in lines[:-_LAST_LINES]))
        return " | ".join(line.strip()[-_MAX_LINE:] for line in lines[-_LAST_LINES:])

    def close(self) -> None:
        self.relay()
        os.write(self._closer, b"\0")
        self._reader.join()
        for descriptor in (self._printed, self.descriptor, self._closed, self._closer):
            os.close(descriptor)


def _show(text: str) -> None:
    """If stderr is closed or full, the text is dropped and the run goes on."""
    if text and sys.stderr is not None:
        with suppress(OSError, ValueError):
            sys.stderr.write(text)
