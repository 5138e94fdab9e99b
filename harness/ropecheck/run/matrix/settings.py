"""The `[matrix]` table of the settings file, and the settings of each port."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from ropecheck.core.errors import InputError
from ropecheck.core.files import naming
from ropecheck.options.file import SettingsFile, beside, understood
from ropecheck.options.settings import Settings
from ropecheck.run.matrix.driver import DEFAULT_CONTRACT
from ropecheck.run.matrix.known import KnownCell

_OF_THE_GRID = ("model", "cases", "dtype", "jobs")


class MatrixKeys(msgspec.Struct, kw_only=True, rename="kebab", forbid_unknown_fields=True):
    """A port is its `--port`, or a table of settings with an optional `name`."""

    models: str | list[str] = []
    ports: str | list[str | dict[str, Any]] = []
    dtypes: str | list[str] = []
    baseline: str | None = None
    known_failures: list[KnownCell] = []


class MatrixSettings:
    """What a settings file says of a matrix. Its other keys stand in for missing ones."""

    def __init__(self, file: SettingsFile) -> None:
        self._file = file
        self._path = file.path or Path()
        with naming(f"{self._path}: matrix"):
            keys = msgspec.convert(file.matrix, MatrixKeys)
        self.known = keys.known_failures
        self.baseline = Path(beside(self._path.parent, keys.baseline)) if keys.baseline else None
        self.dtypes = _listed(keys.dtypes) or [file.values.get("dtype", "float32")]
        self.models = [self._read({"model": text})["model"] for text in _listed(keys.models)]
        if not self.models and "model" in file.values:
            self.models = [file.values["model"]]
        self._ports: dict[str, Mapping[str, Any]] = {}
        for entry in _listed(keys.ports):
            self._add_port({"port": entry} if isinstance(entry, str) else dict(entry))

    def _read(self, table: dict[str, Any]) -> Mapping[str, Any]:
        return understood(self._path, table).values

    def _add_port(self, table: dict[str, Any]) -> None:
        name = table.pop("name", table.get("port"))
        with naming(f"{self._path}: matrix.ports"):
            if "port" not in table or not isinstance(name, str) or not name:
                raise InputError("each table needs a port, and its name must be text")
            if name in self._ports:
                raise InputError(f"{name} is there twice; give each its own name")
            for key in table.keys() & {*_OF_THE_GRID, "baseline"}:
                raise InputError(f"{key} is not for one port alone")
        self._ports[name] = self._read(table)

    def ports(
        self, names: Sequence[str], models: Sequence[str], flags: Mapping[str, Any]
    ) -> dict[str, Settings]:
        """For each, `flags` over its own table, over the file's other keys.

        `names` may be the file's. With none, all the file's ports are taken, or its one `port`.
        """
        given = {flag: value for flag, value in flags.items() if value not in (None, ())}
        # What the file says of its own model holds only if that is the one model here.
        given["model"] = models[0] if len(models) == 1 else "several"
        default = {} if "contract" in self._file.values else {"contract": DEFAULT_CONTRACT}
        if not names and not self._ports:
            settings = self._file.settings(**default | given)
            return {str(settings.port): settings}
        chosen = {}
        for name in names or self._ports:
            own = self._ports.get(name, {"port": name})
            overrides = (*own.get("overrides", ()), *given.get("overrides", ()))
            chosen[name] = self._file.settings(
                **{**default, **own, **given, "overrides": overrides}
            )
        return chosen


def _listed(value: str | list[Any]) -> list[Any]:
    return [value] if isinstance(value, str) else value
