"""A child process whose output is kept, and which can be stopped with all that it started."""

import fcntl
import os
import signal
import subprocess
import threading
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress

from ropecheck.core.calls import FailureKind, PortFailure
from ropecheck.ports.process.log import Log


class Child:
    def __init__(
        self,
        command: Sequence[str],
        pass_fds: Sequence[int] = (),
        env: Mapping[str, str] | None = None,
    ) -> None:
        self._turn, self._stopped = threading.Lock(), False
        with ExitStack() as stack:
            self.log = Log()
            stack.callback(self.log.close)
            theirs, ours = os.pipe()
            stack.callback(os.close, ours)
            with os.fdopen(theirs) as lifeline:
                self._process = subprocess.Popen(
                    command,
                    stdin=subprocess.DEVNULL,
                    stdout=self.log.descriptor,
                    stderr=self.log.descriptor,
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

    def send_signal(self, number: int) -> None:
        self._process.send_signal(number)

    def failure(self, status: int | None, timeout: float, where: str = "") -> PortFailure:
        """How it ended, given the result of `wait`. `where` is the place in the user's code."""
        kind: FailureKind
        if status is None:
            kind, what = "timeout", f"gave no answer in {timeout:g} s (--timeout)"
        elif status < 0:
            kind, what = "crashed", f"was killed by signal {-status} ({_signal_text(-status)})"
        else:
            kind, what = "exited", f"exited with status {status}"
        return PortFailure(kind, f"{what}{where}: {self.log.last_words()}".removesuffix(": "))

    def kill(self) -> None:
        """End it and all that it started. Any thread may call this, at any time."""
        with self._turn, suppress(ProcessLookupError, PermissionError):
            if not self._stopped:
                os.killpg(self._process.pid, signal.SIGKILL)

    def stop(self) -> None:
        self.kill()
        with self._turn:
            self._stopped = True
        self._process.wait()
        self._files.close()


def _signal_text(number: int) -> str:
    if number == signal.SIGKILL:
        return "Killed, perhaps for want of memory"
    # macOS adds a colon and the number.
    return str(signal.strsignal(number)).partition(":")[0]
