"""Run files and matrix files: a `Report` in JSON."""

import inspect
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any, get_args

import msgspec

from ropecheck.core.errors import InputError
from ropecheck.core.files import naming, require_file, write_atomically
from ropecheck.core.redaction import redacted
from ropecheck.results import FORMAT_VERSION, Cell, Outcome, Report, Run
from ropecheck.results.consistency import require_consistent

MAX_RUN_BYTES = 128 << 20
MAX_MATRIX_BYTES = 1 << 30
# What a cell's run says, repeated in the file for programs that read it.
_CELL_SUMMARY = (
    *("outcome", "status", "verdict", "findings", "reason"),
    *("checked", "skipped", "known_failure", "rerun"),
)


class _Header(msgspec.Struct):
    """A file with no `outcome` is from a release before 0.2.0."""

    format_version: int
    command: str = "run"
    passed: bool = False
    outcome: Outcome | None = None


def read_report(path: str | Path) -> Report:
    """Raises `InputError` unless the file holds a whole run or matrix that agrees with itself."""
    with naming(path):
        with_grid = Path(path).is_file() and _starts_as_matrix(Path(path))
        require_file(Path(path), MAX_MATRIX_BYTES if with_grid else MAX_RUN_BYTES)
        text = Path(path).read_text(encoding="utf-8-sig")
        try:
            return redacted(_decode(text))
        except msgspec.ValidationError as error:
            raise InputError(f"not a run file: {error}") from error
        except msgspec.DecodeError as error:
            raise InputError(f"not a whole run file: {error}") from error


def _starts_as_matrix(path: Path) -> bool:
    with path.open("rb") as file:
        return b'"matrix"' in file.read(256)


def _decode(text: str) -> Report:
    header = msgspec.json.decode(text, type=_Header)
    if (version := header.format_version) != FORMAT_VERSION:
        kind = "matrix" if header.command == "matrix" else "run"
        hint = ": upgrade it" if version > FORMAT_VERSION else ""
        raise InputError(
            f"{kind} format {version}; this ropecheck reads format {FORMAT_VERSION}{hint}"
        )
    if header.outcome is None:
        from ropecheck.results.migrations import read_earlier

        return read_earlier(text, is_matrix=header.command == "matrix")
    if header.command == "matrix":
        report = msgspec.json.decode(text, type=Report)
    else:
        report = Report.of(msgspec.json.decode(text, type=Run))
    require_consistent(report, (header.passed, header.outcome))
    return report


def read_run(path: str | Path) -> Run:
    """Read the file of `run`, `sweep`, `audit` or `judge`. Raises as `read_report` does."""
    report = read_report(path)
    if report.is_matrix:
        raise InputError(f"{path}: a matrix, not a run; read it with `read_matrix`")
    return report.run


def read_matrix(path: str | Path) -> Report:
    """Read the file of `matrix`. Raises as `read_report` does."""
    report = read_report(path)
    if not report.is_matrix:
        raise InputError(f"{path}: a file of `ropecheck {report.command}`, not of a matrix")
    return report


def write_run(run: Run | Report, path: str | Path) -> None:
    """Write a run file, or a matrix file, in one step."""
    with naming(path):
        text = report_as_json(run if isinstance(run, Report) else Report.of(run))
    write_atomically(Path(path), text)


def report_as_json(report: Report) -> str:
    """With a line for each case or cell, so that a committed baseline diffs well."""
    if not report.is_matrix:
        fields = _run_fields(report.run)
        return _with_lines(fields, "cases", fields.pop("cases"))
    fields = {"format_version": FORMAT_VERSION, "command": report.command}
    fields |= {"passed": report.passed, "outcome": report.outcome}
    fields |= msgspec.to_builtins(msgspec.structs.replace(report, cells=()))
    del fields["cells"]
    return _with_lines(fields, "cells", map(_cell_fields, report.cells))


def _run_fields(run: Run) -> dict[str, Any]:
    fields: dict[str, Any] = msgspec.to_builtins(run)
    first = {name: fields[name] for name in ("format_version", "revision", "passed")}
    return first | {"outcome": run.outcome} | fields


def _cell_fields(cell: Cell) -> dict[str, Any]:
    summary = msgspec.to_builtins({name: getattr(cell, name) for name in _CELL_SUMMARY})
    key = {"model": cell.model, "port": cell.port, "dtype": cell.dtype}
    return {**key, **summary, "run": _run_fields(cell.run)}


def _with_lines(fields: dict[str, Any], name: str, entries: Iterable[object]) -> str:
    lines = ",\n".join(map(_compact, entries))
    return f'{_compact(fields).removesuffix("}")},"{name}":[\n{lines}\n]}}\n'


def _compact(value: object) -> str:
    # msgspec's encoder refuses the name of a file that is not UTF-8.
    return json.dumps(value, ensure_ascii=False, allow_nan=False, separators=(",", ":"))


def run_schema() -> dict[str, Any]:
    """The JSON Schema of a run file."""
    schema = json.loads(json.dumps(msgspec.json.schema(Run)), object_hook=_canonical)
    fields = schema["$defs"]["Run"]["properties"]
    fields["format_version"] = {"const": FORMAT_VERSION}
    fields["revision"]["default"] = 1
    fields["outcome"] = {"enum": list(get_args(Outcome))}
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}


def _canonical(node: dict[str, Any]) -> dict[str, Any]:
    """Versions of msgspec and of Python indent a docstring, and order a union, differently."""
    if isinstance(node.get("description"), str):
        node["description"] = inspect.cleandoc(node["description"])
    if "anyOf" in node:
        node["anyOf"].sort(key=lambda member: member == {"type": "null"})
    return node
