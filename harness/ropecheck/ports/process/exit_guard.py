"""Keeping a port in ropecheck's own process from ending a run with status 0.

There are three ways out. C's `exit` runs a handler in exit_guard.c. Python's `os._exit` is replaced
while the port runs. C's `_exit` runs no code at all, so only a parent process can notice it.
"""

import atexit
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NoReturn

from ropecheck._native import lib
from ropecheck.results.outcome import EXIT_STATUS

_lock = threading.Lock()
_running_ports = 0
_guarded_process = 0
_real_exit = os._exit


def _exit_by_raising(status: int) -> NoReturn:
    # A child that the port forked may exit as it likes.
    if os.getpid() != _guarded_process or not _running_ports:
        _real_exit(status)
    raise SystemExit(status)


@contextmanager
def guarding_exit() -> Iterator[None]:
    """Inside, `os._exit` raises `SystemExit`, and C's `exit` ends the process with status 1."""
    global _running_ports, _guarded_process
    with _lock:
        _running_ports += 1
        _guarded_process, os._exit = os.getpid(), _exit_by_raising
    lib.rc_enter_port()
    try:
        yield
    finally:
        lib.rc_leave_port()
        with _lock:
            _running_ports -= 1
            if not _running_ports:
                os._exit = _real_exit


def continue_under_supervisor() -> None:
    """Fork, and return in the child. The parent fails the run if the child is cut short.

    Only a program that owns its process may call this, and only before it starts any thread. It
    does nothing under a native debugger, which would stay with the parent.
    """
    if _is_traced():
        return
    sys.stdout.flush()
    sys.stderr.flush()
    reader, writer = os.pipe()
    child = os.fork()
    if child:
        os.close(writer)
        _supervise(child, reader)
    os.close(reader)
    atexit.register(_report_orderly_end, writer, os.getpid())


def _report_orderly_end(writer: int, process: int) -> None:
    if os.getpid() == process:
        with suppress(BrokenPipeError):
            os.write(writer, b".")


def _supervise(child: int, reader: int) -> NoReturn:
    def forward(number: int, _frame: object) -> None:
        # A terminal sends Ctrl-C to both processes.
        if number != signal.SIGINT or not _is_in_foreground():
            os.kill(child, number)

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, forward)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    os.set_blocking(reader, False)
    with suppress(BlockingIOError):
        if os.read(reader, 1) and status >= 0:
            _real_exit(status)
    cause = f"signal {-status}" if status < 0 else f"exit status {status}"
    with suppress(OSError):
        os.write(2, f"ropecheck: FAIL: the port ended the run early, with {cause}\n".encode())
    _real_exit(128 - status if status < 0 else EXIT_STATUS["FAIL"])


def _is_in_foreground() -> bool:
    with suppress(OSError), Path("/dev/tty").open() as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False


def _is_traced() -> bool:
    with suppress(OSError):
        return "TracerPid:\t0\n" not in Path("/proc/self/status").read_text()
    return False
