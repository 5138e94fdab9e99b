"""Finding and reading `ropecheck.toml`, or `[tool.ropecheck]` in `pyproject.toml`."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from ropecheck.core.errors import InputError
from ropecheck.core.files import naming, read_toml
from ropecheck.options.gate import GateOptions
from ropecheck.options.known_failures import KnownFailure, read_known_failures
from ropecheck.options.misnamed import refuse_misnamed_files, refuse_misnamed_tables
from ropecheck.options.settings import Settings
from ropecheck.options.table import Option

_OPTIONS = [
    each for group in (Settings, GateOptions) for each in group.options.values() if each.in_file
]
# A key may be spelled as its flag, or as its field.
_SPELLINGS = {spelling: each for each in _OPTIONS for spelling in (each.key, each.name)}
# TOML has more forms for these values than a flag has.
_TOML_TYPES: dict[str, Any] = {"args": str | list[str], "allow_growth": str | float}
_GRID_KEYS = ("model", "cases", "dtype", "jobs", "baseline")


class MatrixTable(NamedTuple):
    """The `[matrix]` table. `ports` has the options of each column, by the column's name."""

    models: tuple[str, ...] = ()
    dtypes: tuple[str, ...] = ()
    ports: Mapping[str, Mapping[str, Any]] = {}
    baseline: str | None = None
    known_failures: tuple[KnownFailure, ...] = ()


class SettingsFile(NamedTuple):
    """What a file says, with paths that work from the working directory.

    `values` are by the names of the options' fields. With no file, `path` is None.
    """

    path: Path | None = None
    values: Mapping[str, Any] = {}
    matrix: MatrixTable = MatrixTable()


def find_settings_file(*starts: Path) -> Path | None:
    """The nearest file with settings, going up to a repository's root.

    The search starts at each of `starts` in turn, or else at the working directory.
    """
    for folder in (folder for start in starts or [Path()] for folder in _upwards(start)):
        own, shared = folder / "ropecheck.toml", folder / "pyproject.toml"
        project = read_toml(shared) if shared.is_file() else {}
        has_table = _tool_table(project) is not None
        refuse_misnamed_tables(shared, project)
        if own.exists() or own.is_symlink():
            if has_table:
                raise InputError(f"{own}: {shared} has [tool.ropecheck] too; keep one of the two")
            return own
        if has_table:
            return shared
        refuse_misnamed_files(folder)
    return None


def _upwards(start: Path) -> Iterator[Path]:
    """Relative paths, so that a run file records none of this machine's."""
    with naming("the working directory"):
        absolute = start.resolve()
    for folder in (absolute, *absolute.parents):
        yield Path(os.path.relpath(folder))
        if (folder / ".git").exists():
            return


def _tool_table(document: Mapping[str, Any]) -> object:
    tools = document.get("tool")
    return tools.get("ropecheck") if isinstance(tools, dict) else None


def read_settings_file(path: Path | None) -> SettingsFile:
    if path is None:
        return SettingsFile()
    document = read_toml(path)
    is_nested = path.name == "pyproject.toml" or set(document) == {"tool"}
    nested = _tool_table(document) if is_nested else None
    table = document if nested is None else nested
    with naming(path):
        if not isinstance(table, dict):
            raise InputError("tool.ropecheck must be a table")
        if not table:
            raise InputError("ropecheck's settings are empty; name your port, or remove them")
        values = _values({key: table[key] for key in table if key != "matrix"}, path.parent)
        with naming("matrix"):
            return SettingsFile(path, values, _matrix_table(table.get("matrix", {}), path.parent))


def _values(table: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    values = {}
    for key, written in table.items():
        option = _option_for(key)
        if option.name in values:
            raise InputError(f"{option.key} is given twice, once as {key}")
        values[option.name] = option.located(option.validated(_typed(option, written)), folder)
    if values.get("cases") == ():
        raise InputError("cases is empty; leave it out to check the bundled cases")
    return values


def _option_for(key: str) -> Option:
    if key in _SPELLINGS:
        return _SPELLINGS[key]
    import difflib

    known = [*(each.key for each in _OPTIONS), "matrix"]
    close = difflib.get_close_matches(key.lower(), known, n=1)
    hint = f"did you mean {close[0]}?" if close else f"the keys are {', '.join(known)}"
    raise InputError(f"unknown key {key!r}; {hint}")


def _typed(option: Option, written: object) -> object:
    try:
        if option.name == "known_failures":
            _reject_stray_settings(written)
            return read_known_failures(written)
        usual = str | list[str] if option.is_repeatable else option.value_type
        value = msgspec.convert(written, _TOML_TYPES.get(option.name, usual))
    except msgspec.ValidationError as error:
        raise InputError(f"{error}, in {option.key}") from error
    return ",".join(value) if isinstance(value, list) and not option.is_repeatable else value


def _reject_stray_settings(known_failures: object) -> None:
    """TOML puts a line that is added at the end of a file into the file's last table."""
    for key in known_failures if isinstance(known_failures, dict) else ():
        if key in _SPELLINGS:
            raise InputError(
                f"{key} is a setting, but stands among the known failures: move it above that "
                "table, or list a case of this name by its id"
            )


class _MatrixKeys(msgspec.Struct, kw_only=True, rename="kebab", forbid_unknown_fields=True):
    """A port is its `--port`, or a table of options with an optional `name`."""

    models: str | list[str] = []
    ports: str | list[str | dict[str, Any]] = []
    dtypes: str | list[str] = []
    baseline: str | None = None
    known_failures: list[Any] = []


def _matrix_table(table: object, folder: Path) -> MatrixTable:
    keys = msgspec.convert(table, _MatrixKeys)

    def read(key: str, written: str | list[str] | None) -> tuple[str, ...]:
        listed = [written] if isinstance(written, str) else written or []
        return tuple(_values({key: each}, folder)[key] for each in listed)

    ports: dict[str, Mapping[str, Any]] = {}
    for entry in [keys.ports] if isinstance(keys.ports, str) else keys.ports:
        own = {"port": entry} if isinstance(entry, str) else dict(entry)
        name = own.pop("name", own.get("port"))
        if "port" not in own or not isinstance(name, str) or not name:
            raise InputError("each table in ports needs a port, and its name must be text")
        if name in ports:
            raise InputError(f"the port {name} is there twice; give each its own name")
        for key in own.keys() & _GRID_KEYS:
            raise InputError(f"{key} is not for one port alone")
        ports[name] = _values(own, folder)
    return MatrixTable(
        models=read("model", keys.models),
        dtypes=read("dtype", keys.dtypes),
        ports=ports,
        baseline=next(iter(read("baseline", keys.baseline)), None),
        known_failures=read_known_failures(keys.known_failures),
    )
