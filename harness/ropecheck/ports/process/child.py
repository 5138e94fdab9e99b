"""A child process whose output is kept, and which can be stopped with all that it started."""

import os
import signal
import subprocess
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress

from ropecheck.core.calls import FailureKind, PortFailure
from ropecheck.ports.process.log import Log


class Child:
    def __init__(
        self,
        command: Sequence[str],
        pass_fds: Sequence[int] = (),
        env: Mapping[str, str] | None = None,
    ) -> None:
        self._lock, self._stopped = threading.Lock(), False
        with ExitStack() as stack:
            self.log = Log()
            stack.callback(self.log.close)
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=self.log.descriptor,
                stderr=self.log.descriptor,
                pass_fds=pass_fds,
                env=env,
                start_new_session=True,
            )
            stack.callback(self._process.wait)
            try:
                stack.enter_context(_watchdog(self._process.pid))
            except BaseException:
                self.kill()
                raise
            self._resources = stack.pop_all()

    def wait(self, timeout: float) -> int | None:
        """The exit status, or None if it is still running."""
        with suppress(subprocess.TimeoutExpired):
            return self._process.wait(timeout)
        return None

    def send_signal(self, number: int) -> None:
        self._process.send_signal(number)

    def failure(self, status: int | None, timeout: float, where: str = "") -> PortFailure:
        """Describe how it ended. `status` is the result of `wait`; `where` says how far it got."""
        kind: FailureKind
        if status is None:
            kind, what = "timeout", f"gave no answer in {timeout:g} s (--timeout)"
        elif status < 0:
            kind, what = "crashed", f"was killed by signal {-status} ({_signal_text(-status)})"
        else:
            kind, what = "exited", f"exited with status {status}"
        return PortFailure(kind, f"{what}{where}: {self.log.last_lines()}".removesuffix(": "))

    def kill(self) -> None:
        """Kill it and every process that it started. Any thread may call this, at any time."""
        with self._lock, suppress(ProcessLookupError, PermissionError):
            if not self._stopped:
                os.killpg(self._process.pid, signal.SIGKILL)

    def stop(self) -> None:
        self.kill()
        with self._lock:
            self._stopped = True
        self._resources.close()


@contextmanager
def _watchdog(group: int) -> Iterator[None]:
    """A shell that kills the process group if ropecheck dies first, even by SIGKILL.

    It waits for the end of a pipe that only ropecheck holds open. That works on any POSIX system,
    and needs no help from the child, which may be stuck in code that never yields.
    """
    with subprocess.Popen(
        f"read line; kill -s KILL -- -{group}",
        shell=True,
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    ) as shell:
        try:
            yield
        finally:
            shell.kill()


def _signal_text(number: int) -> str:
    if number == signal.SIGKILL:
        return "Killed, perhaps because memory ran out"
    # macOS adds a colon and the number.
    return str(signal.strsignal(number)).partition(":")[0]
