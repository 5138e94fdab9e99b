"""The command's streams and exit status. Status 1 is a verdict, so no accident may give it."""

import io
import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, TextIO

from ropecheck.core.errors import InputError
from ropecheck.render.text import printable

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

NO_VERDICT = 2
INTERRUPTED = 130
# Set by `guarded`. A test calls commands inside a process that is not ours to fork.
owns_process = False
_BUG = "this is a bug in ropecheck, and says nothing about the port"
_STDIN, _STDOUT, _STDERR = range(3)


def complain(message: str) -> None:
    """The cause goes to standard error, and standard output ends with the outcome as always."""
    print(f"ropecheck: {printable(message)}", file=sys.stderr, flush=True)
    print("ERROR ropecheck could not finish", flush=True)


@contextmanager
def guarded() -> Iterator[None]:
    """Around the whole command: an error that nothing else handles ends it with `NO_VERDICT`."""
    global owns_process
    owns_process = True
    _fill_closed_descriptors()
    output = _Sink(_STDOUT)
    sys.stdout = _as_text(output, sys.stdout, "replace")
    sys.stderr = _as_text(_Sink(_STDERR), sys.stderr, "backslashreplace")
    try:
        yield
    except Exception as error:
        if (explanation := explain_accident(error)) == _BUG:
            traceback.print_exception(error)
        complain(explanation)
        raise SystemExit(NO_VERDICT) from error
    finally:
        sys.stdout.flush()
        # A reader such as `head` that leaves early has all that it wants.
        if output.error is not None and not isinstance(output.error, BrokenPipeError):
            complain(f"standard output: {output.error.strerror}")
            raise SystemExit(NO_VERDICT)


def explain_accident(error: BaseException) -> str:
    """Why a command could not finish, in one line."""
    if isinstance(error, InputError):
        return str(error)
    if isinstance(error, KeyboardInterrupt):
        return "interrupted"
    if isinstance(error, MemoryError):
        return f"out of memory: {error}".removesuffix(": ")
    if isinstance(error, OSError):
        cause = error.strerror or str(error)
        return cause if error.filename is None else f"{error.filename}: {cause}"
    if isinstance(error, ImportError):
        # A library that cannot be mapped into memory raises this, and numpy wraps it in an essay.
        return f"cannot load a module: {error.__cause__ or error}"
    return _BUG


def supervise_in_process_code() -> None:
    """So that code under test which calls C's `_exit(0)` cannot end the command with status 0."""
    if owns_process:
        from ropecheck.ports.process.exit_guard import continue_under_supervisor

        continue_under_supervisor()


class _Sink(io.FileIO):
    """A standard stream that keeps its first error and from then on drops what it is given."""

    error: OSError | None = None

    def __init__(self, descriptor: int) -> None:
        super().__init__(descriptor, "w", closefd=False)

    def write(self, data: "ReadableBuffer", /) -> int:
        if self.error is None:
            try:
                return super().write(data)
            except OSError as error:
                self.error = error
        return memoryview(data).nbytes


def _as_text(sink: _Sink, original: TextIO | None, errors: str) -> TextIO:
    encoding = None if original is None else original.encoding
    return io.TextIOWrapper(io.BufferedWriter(sink), encoding, errors, line_buffering=True)


def _fill_closed_descriptors() -> None:
    """Or the next file that is opened would be taken for a standard stream."""
    for descriptor in (_STDIN, _STDOUT, _STDERR):
        try:
            os.fstat(descriptor)
        except OSError:
            # `open` takes the lowest descriptor that is free, which is this one.
            os.set_inheritable(os.open(os.devnull, os.O_RDWR), True)
