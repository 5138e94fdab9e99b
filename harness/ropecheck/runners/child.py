"""A child process whose output is kept, and which can be stopped with all that it started."""

import fcntl
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress

from ropecheck.calls import FailureKind, PortFailure

_SHOWN_BYTES = 1 << 16


class Child:
    def __init__(
        self,
        command: Sequence[str],
        pass_fds: Sequence[int] = (),
        env: Mapping[str, str] | None = None,
    ) -> None:
        self._relayed = 0
        with ExitStack() as stack:
            self._log = stack.enter_context(tempfile.TemporaryFile("a+b", buffering=0))
            theirs, ours = os.pipe()
            stack.callback(os.close, ours)
            with os.fdopen(theirs) as lifeline:
                self._process = subprocess.Popen(
                    command,
                    stdin=subprocess.DEVNULL,
                    stdout=self._log,
                    stderr=self._log,
                    pass_fds=[*pass_fds, theirs],
                    env=env,
                    start_new_session=True,
                )
                # If ropecheck is killed, our end closes and Linux ends the child's group with
                # SIGIO. That needs no help from the child, which may be stuck in any kind of code.
                with suppress(OSError):
                    fcntl.fcntl(lifeline, fcntl.F_SETOWN, -self._process.pid)
                    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
            self._files = stack.pop_all()

    def wait(self, timeout: float) -> int | None:
        """The exit status, or None if it is still running."""
        with suppress(subprocess.TimeoutExpired):
            return self._process.wait(timeout)
        return None

    def relay(self) -> None:
        """Pass on to our stderr what it has printed since the last time."""
        if text := self._unread():
            sys.stderr.write(text)

    def last_words(self) -> str:
        """The last lines that it printed, for a message. They are not relayed as well."""
        lines = [line for line in self._unread().splitlines() if line.strip()]
        sys.stderr.writelines(f"{line}\n" for line in lines[:-3])
        return " | ".join(line.strip() for line in lines[-3:])

    def _unread(self) -> str:
        end = os.fstat(self._log.fileno()).st_size
        start, self._relayed = max(self._relayed, end - _SHOWN_BYTES), end
        return os.pread(self._log.fileno(), end - start, start).decode(errors="replace")

    def failure(self, status: int | None, timeout: float) -> PortFailure:
        """How it ended, given the result of `wait`."""
        kind: FailureKind
        if status is None:
            kind, what = "timeout", f"gave no answer in {timeout:g} s (--timeout)"
        elif status < 0:
            kind, what = "crashed", f"was killed by signal {-status} ({signal.strsignal(-status)})"
        else:
            kind, what = "exited", f"exited with status {status}"
        return PortFailure(kind, f"{what}: {self.last_words()}".removesuffix(": "))

    def stop(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        self.relay()
        self._files.close()
