"""Settings from `ropecheck.toml`, or from `[tool.ropecheck]` in `pyproject.toml`."""

import shlex
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple

import msgspec

from ropecheck.contract import Contract
from ropecheck.errors import InputError
from ropecheck.files import naming, read_toml
from ropecheck.layouts import Layout
from ropecheck.misnamed_settings import refuse_misnamed_files, refuse_misnamed_tables
from ropecheck.runners.target import adapter_named, parse_target
from ropecheck.settings import Framework, KnownFailure, Settings
from ropecheck.spec import NormOrder, Operation

# What the file says of its own model or port does not carry over to another.
_OF_MODEL = ("model", "overrides", "pairing", "layer_type", "part", "dtype")
_OF_PORT = (
    *("port", "framework", "device", "tables", "args", "layout", "header", "python"),
    *("heads", "op", "norm", "query_scale", "skip", "max_tokens"),
)


class _Keys(msgspec.Struct, kw_only=True, rename="kebab", omit_defaults=True):
    """The keys of a file. Each is named as its flag is."""

    port: str | None = None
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
        dropped: list[str] = []
        if "cases" in given or "model" in given:
            dropped += ["cases", "model"]
            model = given.get("model")
            dropped += _OF_MODEL if model is None or values.get("model", model) != model else ()
        if "port" in given and values.get("port", given["port"]) != given["port"]:
            dropped += _OF_PORT
        values = {name: value for name, value in values.items() if name not in dropped}
        if "overrides" in given:
            restated = {_key(override) for override in given["overrides"]}
            kept = (each for each in values.get("overrides", ()) if _key(each) not in restated)
            given["overrides"] = (*kept, *given["overrides"])
        if self.path is not None and "port" in values and "port" not in given:
            # The file's `package.module:function` is found beside it, as from its own directory.
            home = str(self.path.parent.resolve())
            if self.path.parent.parts and home not in sys.path:
                sys.path.insert(0, home)
        return Settings(**(values | given), source=None if self.path is None else str(self.path))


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
        values = {k: v for k, v in msgspec.structs.asdict(keys).items() if v is not None}
        for name in ("cases", "overrides", "skip"):
            if name in values:
                listed = values[name]
                values[name] = (listed,) if isinstance(listed, str) else tuple(listed)
        if isinstance(keys.args, list):
            values["args"] = ",".join(keys.args)
        if values.get("cases") == ():
            raise InputError("cases is empty; leave it out to check the bundled cases")
        for name in ("cases", "port", "model", "part", "baseline", "args", "header", "python"):
            if "" in (values.get(name, ()) if name == "cases" else [values.get(name)]):
                raise InputError(f"{name} has an empty value")
        if keys.known_failures is not None:
            values["known_failures"] = _known_failures(keys.known_failures)
        if keys.contract is not None:
            Contract.parse(keys.contract)
        baseline, growth = values.pop("baseline", None), values.pop("allow_growth", None)
        matrix = values.pop("matrix", {})
        if growth is not None:
            from ropecheck.gate.changes import Growth

            Growth.parse(growth := str(growth))
        Settings(**values)
        return SettingsFile(
            path,
            values | _rebased(values, path.parent),
            None if baseline is None else Path(beside(path.parent, baseline)),
            growth,
            matrix,
        )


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


def beside(folder: Path, text: str) -> str:
    """A path that a file in `folder` gives, as seen from the working directory."""
    if text.startswith("~/"):
        return str(Path(text).expanduser())
    return str(folder / text) if folder.parts else text


def _rebased(values: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """Those values that are paths, as seen from the working directory."""
    moved: dict[str, Any] = {}
    if "cases" in values:
        moved["cases"] = tuple(beside(folder, path) for path in values["cases"])
    suffixes = {"model": (".json", ".gguf"), "reference": (".c", ".so", ".dylib")}
    for name, endings in suffixes.items():
        text = values.get(name, "")
        if text.endswith(endings) or (name == "model" and text and (folder / text).exists()):
            moved[name] = beside(folder, text)
    if "header" in values:
        moved["header"] = beside(folder, values["header"])
    if "/" in values.get("python", ""):  # a bare name is looked up on PATH
        moved["python"] = beside(folder, values["python"])
    if "cc" in values:
        moved["cc"] = _command(folder, values["cc"])
    if "port" in values:
        moved["port"] = _port(folder, values["port"])
    return moved


def _port(folder: Path, text: str) -> str:
    if adapter_named(text):
        return text
    if Path(beside(folder, text)).is_dir():
        return beside(folder, text)
    with naming(f"port {text}"):
        kind, location, function = parse_target(text)
    if kind == "command":
        return f"cmd:{_command(folder, location)}"
    if kind == "directory":
        return f"dir:{beside(folder, location)}"
    if kind == "library" or location.endswith(".py"):
        return beside(folder, location) + text.removeprefix(location)
    if folder.parts and (folder / f"{location}.py").is_file():
        # As a module, one of the same name in the working directory would be taken instead.
        return f"{folder / location}.py:{function}"
    return text


def _command(folder: Path, command: str) -> str:
    """A word is taken for a path if it has a slash or a dot, and exists beside the file."""
    if not folder.parts:
        return command
    return shlex.join(
        beside(folder, word) if {"/", "."} & set(word) and (folder / word).exists() else word
        for word in shlex.split(command)
    )
