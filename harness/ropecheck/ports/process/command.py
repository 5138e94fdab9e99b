"""A port that is a command, which reads a file of inputs and writes one of outputs."""

import shlex
import shutil
import tempfile
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec

from ropecheck.core.calls import PortFailure, Way
from ropecheck.core.errors import InputError, Unsupported
from ropecheck.core.tensorfile import SUFFIX
from ropecheck.ports.declare.traits import Traits
from ropecheck.ports.process.child import Child
from ropecheck.ports.process.exchange import read_outputs, write_inputs
from ropecheck.ports.process.resources import Shortage, fill_standard_descriptors, own_resources
from ropecheck.ports.protocol import Call, Output, Runner, distinct

UNSUPPORTED_STATUS = 77


def command_words(command: str) -> list[str]:
    """The program and its arguments. No shell is involved."""
    words = shlex.split(command)
    if not words or shutil.which(words[0]) is None:
        raise InputError(f"{''.join(words[:1])!r} is not a program that can be run")
    return words


def start_command(words: Sequence[str], paths: Mapping[str, Path]) -> Child:
    """Start the command, with each placeholder in `paths` replaced by its path."""
    for placeholder, path in paths.items():
        words = [word.replace(placeholder, str(path)) for word in words]
    try:
        return Child(words)
    except OSError as error:
        if error.filename is None:
            raise  # our pipes or our fork failed, not its program
        raise PortFailure("exited", f"could not be started: {error}") from error


class BaseCommandRunner(Runner):
    """What every `cmd:` port shares. A subclass decides how a call reaches the command."""

    def __init__(self, command: str, traits: Traits, timeout: float) -> None:
        self._words = command_words(command)
        self._traits, self._timeout = traits, timeout
        self._aborted = False
        fill_standard_descriptors()

    @property
    def traits(self) -> Traits:
        return self._traits

    def call(self, call: Call) -> list[Output]:
        ways: tuple[Way, ...] = ("dense", "repeat") if call.repeats else ("dense",)
        with own_resources():
            return distinct(self._once(call, way) for way in ways)

    @abstractmethod
    def _once(self, call: Call, way: Way) -> Output:
        """Send the call to the command, and read its answer."""


class CommandRunner(BaseCommandRunner):
    """Starts the command anew for each call."""

    def __init__(self, command: str, traits: Traits, timeout: float) -> None:
        super().__init__(command, msgspec.structs.replace(traits, process_per_call=True), timeout)
        self._words += [place for place in ("{input}", "{output}") if place not in command]
        self._child: Child | None = None

    def _once(self, call: Call, way: Way) -> Output:
        with tempfile.TemporaryDirectory(prefix="ropecheck-") as folder:
            source, result = (Path(folder, name + SUFFIX) for name in ("input", "output"))
            write_inputs(call, source)
            if shutil.disk_usage(folder).free < source.stat().st_size:
                raise Shortage(f"{Path(folder).parent} has no room for the port's output")
            self._run({"{input}": source, "{output}": result})
            return read_outputs(call, result, "the output file", way)

    def _run(self, paths: Mapping[str, Path]) -> None:
        child = self._child = start_command(self._words, paths)
        try:
            status = None if self._aborted else child.wait(self._timeout)
            if self._aborted:
                raise InterruptedError
            if status == UNSUPPORTED_STATUS:
                raise Unsupported(child.log.last_lines())
            if status != 0:
                raise child.failure(status, self._timeout)
        finally:
            child.stop()

    def restart(self) -> bool:
        return True

    def abort(self) -> None:
        self._aborted = True
        if self._child is not None:
            self._child.kill()

    def close(self) -> None:
        pass
