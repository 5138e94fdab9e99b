"""Settings from `ropecheck.toml`, or from `[tool.ropecheck]` in `pyproject.toml`."""

import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple

import msgspec

from ropecheck.core.contract import Contract
from ropecheck.core.errors import InputError
from ropecheck.core.files import naming, read_toml
from ropecheck.core.layouts import Layout
from ropecheck.core.spec import NormOrder, Operation
from ropecheck.options.misnamed import refuse_misnamed_files, refuse_misnamed_tables
from ropecheck.options.paths import beside as beside
from ropecheck.options.paths import rebased
from ropecheck.options.settings import Framework, KnownFailure, Settings

# What the file says of its own model or port does not carry over to another.
_OF_MODEL = ("model", "overrides", "pairing", "layer_type", "part", "dtype")
_OF_PORT = (
    *("port", "framework", "device", "tables", "args", "layout", "header", "python"),
    *("heads", "op", "norm", "query_scale", "skip", "max_tokens"),
)


class _Keys(msgspec.Struct, kw_only=True, rename="kebab", omit_defaults=True):
    """The keys of a file. Each is named as its flag is."""

    port: str | None = None
    engine: str | None = None
    cases: str | list[str] | None = None
    model: str | None = None
    overrides: str | list[str] | None = msgspec.field(default=None, name="set")
    pairing: Literal["half", "interleaved"] | None = None
    layer_type: str | None = None
    part: str | None = None
    dtype: Literal["float32", "float16", "bfloat16"] | None = None
    skip: str | list[str] | None = None
    max_tokens: int | None = None
    complete: bool | None = None
    contract: str | None = None
    reference: str | None = None
    cc: str | None = None
    cflags: str | None = None
    framework: Framework | None = None
    device: str | None = None
    tables: bool | None = None
    args: str | list[str] | None = None
    layout: Layout | None = None
    heads: Literal["model"] | None = None
    header: str | None = None
    op: Operation | None = None
    norm: NormOrder | None = None
    query_scale: bool | None = None
    python: str | None = None
    in_process: bool | None = None
    timeout: float | None = None
    jobs: int | None = None
    diagnose: bool | None = None
    known_failures: list[KnownFailure] | dict[str, str] | None = None
    baseline: str | None = None
    allow_growth: str | float | None = None
    matrix: dict[str, Any] | None = None


# A key may be spelled as its flag, or as its field of `Settings`.
_SPELLINGS = {
    spelling: field.encode_name
    for field in msgspec.structs.fields(_Keys)
    for spelling in (field.name, field.encode_name)
}


class SettingsFile(NamedTuple):
    """What a file says, with paths that work from the working directory.

    `values` are fields of `Settings`, and `matrix` is the table of that name, as it was written.
    With no file, `path` is None and the rest is empty.
    """

    path: Path | None = None
    values: Mapping[str, Any] = {}
    baseline: Path | None = None
    growth: str | None = None
    matrix: Mapping[str, Any] = {}

    def settings(self, **flags: Any) -> Settings:
        """`flags` over the file's values, over the defaults. None and () count as not given."""
        given = {name: value for name, value in flags.items() if value not in (None, (), [])}
        values = dict(self.values)
        dropped = _displaced(values, given)
        values = {name: value for name, value in values.items() if name not in dropped}
        if "overrides" in given:
            restated = {_key(override) for override in given["overrides"]}
            kept = (each for each in values.get("overrides", ()) if _key(each) not in restated)
            given["overrides"] = (*kept, *given["overrides"])
        if self.path is not None and {"port", "engine"} & (values.keys() - given.keys()):
            # The file's `package.module:function` is found beside it, as from its own directory.
            home = str(self.path.parent.resolve())
            if self.path.parent.parts and home not in sys.path:
                sys.path.insert(0, home)
        return Settings(**(values | given), source=None if self.path is None else str(self.path))


def _displaced(values: Mapping[str, Any], given: Mapping[str, Any]) -> set[str]:
    """The file's keys that are about cases, a model or a port other than the ones given."""

    def is_another(name: str) -> bool:
        return name in given and name in values and values[name] != given[name]

    dropped = set(_OF_PORT) if is_another("port") else set()
    if "cases" in given or "model" in given:
        dropped |= {"cases", "model"}
        if "model" not in given or is_another("model"):
            dropped.update(_OF_MODEL)
    return dropped


def _key(override: str) -> str:
    return override.partition("=")[0].strip()


def find_settings_file(*, ignore: bool = False) -> SettingsFile:
    """The nearest file with settings, from the working directory up to its repository's root."""
    for folder in () if ignore else _upwards():
        own, shared = folder / "ropecheck.toml", folder / "pyproject.toml"
        project = read_toml(shared) if shared.is_file() else {}
        table = _tool_table(project)
        refuse_misnamed_tables(shared, project)
        if own.exists() or own.is_symlink():
            if table is not None:
                raise InputError(f"{own}: {shared} has [tool.ropecheck] too; keep one of the two")
            document = read_toml(own)
            nested = _tool_table(document) if set(document) == {"tool"} else None
            return understood(own, document if nested is None else nested)
        if table is not None:
            return understood(shared, table)
        refuse_misnamed_files(folder)
    return SettingsFile()


def _upwards() -> Iterator[Path]:
    """Relative paths, so that a run file records none of this machine's."""
    with naming("the working directory"):
        depth = len(Path.cwd().parents)
    for level in range(depth + 1):
        folder = Path(*[".."] * level)
        yield folder
        if (folder / ".git").exists():
            return


def _tool_table(document: Mapping[str, Any]) -> object:
    tools = document.get("tool")
    return tools.get("ropecheck") if isinstance(tools, dict) else None


def understood(path: Path, table: object) -> SettingsFile:
    """`table` holds the keys of the file at `path`."""
    with naming(path):
        keys = msgspec.convert(_with_known_keys(table), _Keys)
        values = _values(keys)
        if keys.contract is not None:
            Contract.parse(keys.contract)
        baseline, growth = values.pop("baseline", None), values.pop("allow_growth", None)
        matrix = values.pop("matrix", {})
        if growth is not None:
            from ropecheck.results.gate.changes import Growth

            Growth.parse(growth := str(growth))
        Settings(**values)
        return SettingsFile(
            path,
            values | rebased(values, path.parent),
            None if baseline is None else Path(beside(path.parent, baseline)),
            growth,
            matrix,
        )


def _values(keys: _Keys) -> dict[str, Any]:
    """The keys that are given, each in the form that `Settings` takes."""
    given = msgspec.structs.asdict(keys)
    values = {name: value for name, value in given.items() if value is not None}
    for name in ("cases", "overrides", "skip"):
        if name in values:
            listed = values[name]
            values[name] = (listed,) if isinstance(listed, str) else tuple(listed)
    if isinstance(keys.args, list):
        values["args"] = ",".join(keys.args)
    if keys.known_failures is not None:
        values["known_failures"] = _known_failures(keys.known_failures)
    if values.get("cases") == ():
        raise InputError("cases is empty; leave it out to check the bundled cases")
    if "" in values.get("cases", ()):
        raise InputError("cases has an empty value")
    for name in ("port", "engine", "model", "part", "baseline", "args", "header", "python"):
        if values.get(name) == "":
            raise InputError(f"{name} has an empty value")
    return values


def _with_known_keys(table: object) -> dict[str, Any]:
    if not isinstance(table, dict):
        raise InputError("tool.ropecheck must be a table")
    if not table:
        # The defaults would check the shipped port, and pass.
        raise InputError("ropecheck's settings are empty; name your port, or remove them")
    renamed = {}
    for key, value in table.items():
        if key not in _SPELLINGS:
            import difflib

            known = dict.fromkeys(_SPELLINGS.values())
            close = difflib.get_close_matches(key.lower(), known, n=1)
            hint = f"did you mean {close[0]}?" if close else f"the keys are {', '.join(known)}"
            raise InputError(f"unknown key {key!r}; {hint}")
        if _SPELLINGS[key] in renamed:
            raise InputError(f"{_SPELLINGS[key]} is given twice, once as {key}")
        renamed[_SPELLINGS[key]] = value
    # TOML puts a line added at the end of the file into its last table.
    listed = renamed.get("known-failures")
    for key in listed if isinstance(listed, dict) else ():
        if key in _SPELLINGS:
            raise InputError(
                f"{key} is a setting, but stands among the known failures: move it above that "
                "table, or list a case of this name by its id"
            )
    return renamed


def _known_failures(listed: list[KnownFailure] | dict[str, str]) -> tuple[KnownFailure, ...]:
    known = [KnownFailure(*pair) for pair in listed.items()] if isinstance(listed, dict) else listed
    for entry in known:
        if not entry.reason.strip():
            raise InputError(f"the known failure {entry.case!r} needs a reason")
    return tuple(known)
