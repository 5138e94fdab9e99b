"""A directory of outputs that were made elsewhere."""

from pathlib import Path

import msgspec

from ropecheck.cases.casefile import METADATA_KEY
from ropecheck.cases.releases import Release, release_order
from ropecheck.core.errors import InputError
from ropecheck.core.tensorfile import read_tensors, tensor_files
from ropecheck.ports.declare.traits import Traits
from ropecheck.ports.process.exchange import (
    exchange_id,
    exchange_path,
    read_outputs,
    release_in_id,
    stated_id,
)
from ropecheck.ports.protocol import Call, Output, Runner, distinct


class _Header(msgspec.Struct):
    release: Release | None = None


class DirectoryRunner(Runner):
    """Finds each case's outputs by the id in their metadata, and else by the case's name.

    A file that cannot be read, or has no id, fails the case whose outputs have that file's name.
    So a valid copy in another folder does not hide it.
    """

    def __init__(self, directory: Path, traits: Traits) -> None:
        if not directory.is_dir():
            raise InputError("no such directory")
        self._directory = directory
        self._by_id: dict[str, list[Path]] = {}
        self._unreadable: dict[str, list[Path]] = {}
        self._releases: set[str] = set()
        for path in tensor_files(directory):
            self._index(path)
        unreadable = (str(path) for paths in self._unreadable.values() for path in paths)
        self._traits = msgspec.structs.replace(
            traits,
            recorded=True,
            unreadable=tuple(unreadable),
            exported_by=max(self._releases, key=release_order, default=None),
        )

    @property
    def traits(self) -> Traits:
        return self._traits

    def _index(self, path: Path) -> None:
        try:
            tensors, metadata = read_tensors(path)
            header = msgspec.json.decode(metadata.get(METADATA_KEY, "{}"), type=_Header)
            if header.release is not None:
                self._releases.add(header.release)
            if "q" in tensors and "out_q" not in tensors:
                return  # an input
            stated = stated_id(metadata)
            if release := release_in_id(metadata):
                self._releases.add(release)
        except (ValueError, OSError):
            stated = None
        if stated is None:
            self._unreadable.setdefault(path.name, []).append(path)
        else:
            self._by_id.setdefault(stated, []).append(path)

    def _paths(self, call: Call) -> list[Path]:
        named = exchange_path(self._directory, call.name)
        found = self._by_id.get(exchange_id(call), [])
        names = dict.fromkeys(path.name for path in (named, *found))
        broken = [path for name in names for path in self._unreadable.get(name, ())]
        return [*broken, *found] or [named]

    def call(self, call: Call) -> list[Output]:
        return distinct(
            read_outputs(call, path, str(path), "repeat" if index else "dense")
            for index, path in enumerate(self._paths(call))
        )

    def has_output(self, call: Call) -> bool:
        return any(path.is_symlink() or path.exists() for path in self._paths(call))

    def restart(self) -> bool:
        return False

    def abort(self) -> None:
        pass

    def close(self) -> None:
        pass
