"""A port in ropecheck's own process, where no worker stands between its exit status and ours."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ropecheck._native import lib
from ropecheck.runners.local import Kernel, LocalRunner


@contextmanager
def _exit_fails() -> Iterator[None]:
    lib.rc_enter_port()
    try:
        yield
    finally:
        lib.rc_leave_port()


def in_process_runner(load: Callable[[], Kernel]) -> LocalRunner:
    with _exit_fails():
        kernel = load()
    return LocalRunner(kernel._replace(invoke=_exit_fails()(kernel.invoke)))
