"""The run file: a `Run` in JSON."""

import inspect
import json
from pathlib import Path
from typing import Any

import msgspec

from ropecheck.core.errors import InputError
from ropecheck.core.files import naming, require_file, write_atomically
from ropecheck.results import FORMAT_VERSION, Run
from ropecheck.results.consistency import contradictions
from ropecheck.results.migrations import brought_up_to_date

MAX_RUN_BYTES = 128 << 20


class _Header(msgspec.Struct):
    format_version: int
    revision: int = 1
    command: object = None


def read_run(path: str | Path) -> Run:
    """Raises `InputError` unless the file holds a whole run that agrees with itself."""
    with naming(path):
        require_file(Path(path), MAX_RUN_BYTES)
        text = Path(path).read_text(encoding="utf-8-sig")
        try:
            header = msgspec.json.decode(text, type=_Header)
            if header.command == "matrix":
                raise InputError("a matrix, not a run; `ropecheck matrix --merge FILE` shows it")
            version = header.format_version
            if version != FORMAT_VERSION:
                hint = ": upgrade it" if version > FORMAT_VERSION else ""
                raise InputError(
                    f"run format {version}; this ropecheck reads format {FORMAT_VERSION}{hint}"
                )
            run = msgspec.json.decode(text, type=Run)
        except msgspec.ValidationError as error:
            raise InputError(f"not a run file: {error}") from error
        except msgspec.DecodeError as error:
            raise InputError(f"not a whole run file: {error}") from error
        run = msgspec.structs.replace(run, revision=header.revision)
        if problem := next(contradictions(run), None):
            raise InputError(f"the run file contradicts itself: {problem}")
        return brought_up_to_date(run) if run.revision == 1 else run


def write_run(run: Run, path: str | Path) -> None:
    """Write the run file, in one step."""
    with naming(path):
        text = run_as_json(run)
    write_atomically(Path(path), text)


def run_as_json(run: Run) -> str:
    """With a line for each case, so that a committed baseline diffs by case."""
    fields = msgspec.to_builtins(run)
    cases = ",\n".join(map(compact, fields.pop("cases")))
    return f'{compact(fields).removesuffix("}")},"cases":[\n{cases}\n]}}\n'


def compact(value: object) -> str:
    # msgspec's encoder refuses the name of a file that is not UTF-8.
    return json.dumps(value, ensure_ascii=False, allow_nan=False, separators=(",", ":"))


def run_schema() -> dict[str, Any]:
    """The JSON Schema of a run file."""
    schema = json.loads(json.dumps(msgspec.json.schema(Run)), object_hook=_canonical)
    fields = schema["$defs"]["Run"]["properties"]
    fields["format_version"] = {"const": FORMAT_VERSION}
    fields["revision"]["default"] = 1
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}


def _canonical(node: dict[str, Any]) -> dict[str, Any]:
    """Versions of msgspec and of Python indent a docstring, and order a union, differently."""
    if isinstance(node.get("description"), str):
        node["description"] = inspect.cleandoc(node["description"])
    if "anyOf" in node:
        node["anyOf"].sort(key=lambda member: member == {"type": "null"})
    return node
