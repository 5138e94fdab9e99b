"""A port that is a command, which reads a file of inputs and writes one of outputs."""

import shlex
import shutil
import tempfile
from pathlib import Path

from ropecheck.core.calls import PortFailure, Way
from ropecheck.core.errors import InputError, Unsupported
from ropecheck.core.tensorfile import SUFFIX
from ropecheck.ports.declare.traits import Traits
from ropecheck.ports.process.child import Child
from ropecheck.ports.process.exchange import read_outputs, write_inputs
from ropecheck.ports.process.resources import Shortage, fill_standard_descriptors, own_resources
from ropecheck.ports.protocol import Call, Output, distinct

UNSUPPORTED_STATUS = 77


class CommandRunner:
    """Starts the command anew for each call, with no shell."""

    def __init__(self, command: str, traits: Traits, timeout: float) -> None:
        self._words = shlex.split(command)
        if not self._words or shutil.which(self._words[0]) is None:
            raise InputError(f"{''.join(self._words[:1])!r} is not a program that can be run")
        self._words += [place for place in ("{input}", "{output}") if place not in command]
        self._timeout = timeout
        self._child: Child | None = None
        self._aborted = False
        self.traits = traits
        fill_standard_descriptors()

    def call(self, call: Call) -> list[Output]:
        ways: tuple[Way, ...] = ("dense", "repeat") if call.repeats else ("dense",)
        with own_resources():
            return distinct(self._once(call, way) for way in ways)

    def _once(self, call: Call, way: Way) -> Output:
        with tempfile.TemporaryDirectory(prefix="ropecheck-") as folder:
            source, result = (Path(folder, name + SUFFIX) for name in ("input", "output"))
            write_inputs(call, source)
            if shutil.disk_usage(folder).free < source.stat().st_size:
                raise Shortage(f"{Path(folder).parent} has no room for the port's output")
            self._run(
                [
                    word.replace("{input}", str(source)).replace("{output}", str(result))
                    for word in self._words
                ]
            )
            return read_outputs(call, result, "the output file", way)

    def _run(self, command: list[str]) -> None:
        try:
            child = self._child = Child(command)
        except OSError as error:
            if error.filename is None:
                raise  # our pipes or our fork, not its program
            raise PortFailure("exited", f"could not be started: {error}") from error
        try:
            status = None if self._aborted else child.wait(self._timeout)
            if self._aborted:
                raise InterruptedError
            if status == UNSUPPORTED_STATUS:
                raise Unsupported(child.log.last_words())
            if status != 0:
                raise child.failure(status, self._timeout)
        finally:
            child.stop()

    def has_output(self, call: Call) -> bool:
        return True

    def restart(self) -> bool:
        return True

    def abort(self) -> None:
        self._aborted = True
        if self._child is not None:
            self._child.kill()

    def close(self) -> None:
        pass
