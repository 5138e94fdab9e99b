"""Ports that exchange files: a command, and a directory of outputs made elsewhere."""

import shlex
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from ropecheck.calls import PortFailure, Way
from ropecheck.errors import InputError, Unsupported
from ropecheck.runners.child import Child
from ropecheck.runners.exchange import (
    exchange_id,
    exchange_path,
    read_outputs,
    stated_id,
    write_inputs,
)
from ropecheck.runners.protocol import Call, Output, distinct
from ropecheck.runners.traits import Traits
from ropecheck.tensorfile import SUFFIX, read_tensors, tensor_files

UNSUPPORTED_STATUS = 77


class CommandRunner:
    """Starts the command anew for each call, with no shell."""

    def __init__(self, command: str, tables: bool, timeout: float) -> None:
        self._words = shlex.split(command)
        if not self._words or shutil.which(self._words[0]) is None:
            raise InputError(f"{''.join(self._words[:1])!r} is not a program that can be run")
        for placeholder in ("{input}", "{output}"):
            self._words += [] if placeholder in command else [placeholder]
        self._timeout = timeout
        self.traits = Traits(tables=tables)

    def call(self, call: Call) -> list[Output]:
        ways: tuple[Way, ...] = ("dense", "repeat") if call.repeats else ("dense",)
        return distinct(self._once(call, way) for way in ways)

    def _once(self, call: Call, way: Way) -> Output:
        with tempfile.TemporaryDirectory(prefix="ropecheck-") as folder:
            source, result = (Path(folder, name + SUFFIX) for name in ("input", "output"))
            write_inputs(call, source)
            self._run(
                [
                    word.replace("{input}", str(source)).replace("{output}", str(result))
                    for word in self._words
                ]
            )
            return read_outputs(call, result, "the output file", way)

    def _run(self, command: list[str]) -> None:
        try:
            child = Child(command)
        except OSError as error:
            raise PortFailure("exited", f"could not be started: {error}") from error
        try:
            status = child.wait(self._timeout)
            if status == UNSUPPORTED_STATUS:
                raise Unsupported(child.last_words())
            if status != 0:
                raise child.failure(status, self._timeout)
        finally:
            child.stop()

    def restart(self) -> bool:
        return True

    def close(self) -> None:
        pass


class DirectoryRunner:
    """Finds each case's outputs by the id in their metadata, and else by the case's name."""

    def __init__(self, directory: Path, tables: bool) -> None:
        if not directory.is_dir():
            raise InputError("no such directory")
        self._directory = directory
        self._by_id: dict[str | None, list[Path]] = {}
        for path in tensor_files(directory):
            # A file that cannot be read is reported by the case that looks for it by name.
            with suppress(ValueError, OSError):
                tensors, metadata = read_tensors(path)
                if "q" not in tensors or "out_q" in tensors:
                    self._by_id.setdefault(stated_id(metadata), []).append(path)
        self.traits = Traits(tables=tables, recorded=True)

    def call(self, call: Call) -> list[Output]:
        paths = self._by_id.get(exchange_id(call)) or [exchange_path(self._directory, call.name)]
        return distinct(
            read_outputs(call, path, str(path), "repeat" if index else "dense")
            for index, path in enumerate(paths)
        )

    def restart(self) -> bool:
        return False

    def close(self) -> None:
        pass
