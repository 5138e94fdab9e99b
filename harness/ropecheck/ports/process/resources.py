"""Reporting that ropecheck ran out of memory, disk space or files, without blaming the port."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from ropecheck.core.errors import InputError

_STDERR = 2


class Shortage(InputError):
    """ropecheck lacks the memory, the disk space or the open files to call a port."""


@contextmanager
def own_resources() -> Iterator[None]:
    """Turn the errors of ropecheck's own allocations and temporary files into a `Shortage`."""
    try:
        yield
    except MemoryError as error:
        raise Shortage("out of memory; --max-tokens leaves out the largest cases") from error
    except (TimeoutError, BrokenPipeError, InterruptedError):
        raise
    except OSError as error:
        raise Shortage(
            f"no room to call the port ({error.strerror or error}); "
            "check the free space in TMPDIR, and the limits that ulimit shows"
        ) from error


def fill_standard_descriptors() -> None:
    """Open the null device in place of a closed stdin, stdout or stderr.

    A pipe would otherwise get that number, and a child's own stdin or stderr would replace it.
    """
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= _STDERR:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
