"""`Worker`: a user's code in a process of its own, so that a crash or a hang is contained."""

import os
import shutil
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ropecheck.core.calls import PortFailure
from ropecheck.core.errors import InputError
from ropecheck.ports.process.channel import Channel
from ropecheck.ports.process.child import Child
from ropecheck.ports.process.resources import fill_standard_descriptors, own_resources
from ropecheck.ports.process.tracebacks import users_line_in_dump
from ropecheck.ports.process.worker_main import DUMP_SIGNAL

# Importing a framework can take far longer than any call.
MIN_LOAD_SECONDS = 120
PYTHON_NEEDS = "Python 3.11 or later, with numpy, msgspec and ml_dtypes; not ropecheck itself"
_START = "from ropecheck.ports.process.worker_main import main; main()"
_SHARED_PACKAGES = ("ropecheck", "rope_ports")
# How long a worker may take to end, once it has closed its pipe or has been told to.
_ENDING_SECONDS = 5
_DUMP_SECONDS = 1
_DUMP_BYTES = 1 << 20


class Worker:
    """A `Host` in a child process. It starts at once, and loads while the caller does other work.

    The request, the messages and the answers are pickled. The arrays of a message last only until
    it is answered. After a crash or a timeout, `greeting` and `ask` raise a `PortFailure`, and the
    worker is no longer `running`.

    Args:
        python: another interpreter to run it, which is given ropecheck's sources and nothing else.
        env: environment variables to set for it.
    """

    is_isolated = True

    def __init__(
        self,
        server: str,
        request: object,
        python: str | None = None,
        env: Mapping[str, str] | None = None,
    ) -> None:
        self._python, self._aborted = python, False
        if python is not None and shutil.which(python) is None:
            raise InputError(f"--python {python} is not a program that can be run")
        with own_resources(), ExitStack() as stack:
            fill_standard_descriptors()
            variables = {**os.environ, **(env or {})}
            path = [folder for folder in sys.path if folder] if python is None else None
            if python is not None:
                folders = (stack.enter_context(_linked_packages()), variables.get("PYTHONPATH"))
                variables["PYTHONPATH"] = os.pathsep.join(filter(None, folders))
            file = stack.enter_context(tempfile.TemporaryFile()).fileno()
            self._dump = stack.enter_context(tempfile.TemporaryFile()).fileno()
            (their_in, our_out), (our_in, their_out) = os.pipe(), os.pipe()
            self._channel = Channel(our_in, our_out, file)
            stack.callback(self._channel.close)
            theirs = (their_in, their_out, file, self._dump)
            command = [python or sys.executable, "-Puc", _START, *map(str, theirs)]
            try:
                self._channel.send((server, request, path))
                self._child = Child(command, theirs, variables)
            finally:
                os.close(their_in)
                os.close(their_out)
            stack.callback(self._child.stop)
            self._open: ExitStack | None = stack.pop_all()

    @property
    def running(self) -> bool:
        return self._open is not None

    def greeting(self, timeout: float = MIN_LOAD_SECONDS) -> Any:
        """Call it once, before any `ask`."""
        try:
            return self._answer(timeout)
        except PortFailure as failure:
            if self._python is None or failure.kind not in ("exited", "raised"):
                raise
            deed = f"{failure.deed}. --python {self._python} must be {PYTHON_NEEDS}"
            raise PortFailure(failure.kind, deed) from failure

    def ask(self, message: object, timeout: float) -> Any:
        return self._answer(timeout, message)

    def _answer(self, timeout: float, *messages: object) -> Any:
        try:
            with own_resources():
                for message in messages:
                    self._channel.send(message)
                answer = self._channel.receive(timeout)
        except (TimeoutError, EOFError, BrokenPipeError) as error:
            if self._aborted:
                raise InterruptedError from error
            failure = self._failure(timeout, hangs=isinstance(error, TimeoutError))
            self.close()
            raise failure from error
        except InputError:
            self.close()  # half a message may have been passed
            raise
        self._child.log.relay()
        if isinstance(answer, Exception):
            raise answer
        return answer

    def _failure(self, timeout: float, *, hangs: bool) -> PortFailure:
        status = self._child.wait(0 if hangs else _ENDING_SECONDS)
        if status is None:
            self._child.send_signal(DUMP_SIGNAL)
            self._child.wait(_DUMP_SECONDS)
        place = users_line_in_dump(os.pread(self._dump, _DUMP_BYTES, 0).decode(errors="replace"))
        return self._child.failure(status, timeout, f" at {place}" if place else "")

    def abort(self) -> None:
        """From any thread: make the thread that waits for an answer raise `InterruptedError`."""
        self._aborted = True
        self._child.kill()

    def close(self) -> None:
        if self._open is not None:
            self._open.close()
            self._open = None


@contextmanager
def _linked_packages() -> Iterator[str]:
    """A folder with links to our two packages. site-packages itself would expose our numpy too."""
    with tempfile.TemporaryDirectory(prefix="ropecheck-") as folder:
        for name in _SHARED_PACKAGES:
            spec = find_spec(name)
            assert spec is not None
            Path(folder, name).symlink_to(Path(str(spec.origin)).parent)
        yield folder
