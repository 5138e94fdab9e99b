"""What docs/engines.md is made from: each engine's results, and the faults that explain them."""

import re
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Literal

import msgspec

ROOT = Path(__file__).resolve().parent.parent
FAULTS = ROOT / "benchmarks/engine_faults"
RESULTS = ROOT / "benchmarks/engine_data"
BOTH = ("float32", "bfloat16")


class Result(msgspec.Struct, frozen=True, omit_defaults=True):
    """One engine on one model. `partial`: it declined some cases, and the rest pass."""

    status: Literal["pass", "partial", "fail", "unchecked", "error"]
    failing_dtypes: tuple[str, ...] = ()
    findings: tuple[str, ...] = ()
    reason: str | None = None


class Effect(msgspec.Struct, frozen=True, omit_defaults=True):
    """A line that a script in engine_faults prints.

    At `position`, the wrong pairs are up to `radians` off; or a table ends there, and lacks
    `missing_rows`. `gain` is the magnitude as a share of the right one.
    """

    fault: str
    model: str
    position: int
    wrong_pairs: int = 0
    pairs: int = 0
    radians: float = 0
    gain: float = 1
    missing_rows: int = 0

    @property
    def shows_fault(self) -> bool:
        return self.wrong_pairs > 0 or self.gain != 1 or self.missing_rows > 0


class Column(msgspec.Struct):
    """One engine's file in engine_data."""

    versions: dict[str, str]
    results: dict[str, Result]
    effects: dict[str, Effect] = {}


class Fault(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """An entry of faults.toml. The script of the first of its `engines` gives its effect.

    Attributes:
        convention: it fails only until `--set` declares it, and is not counted as a fault.
        canary: whether a canary finds it, where no column says so.
        later: what a later release does.
        setup: for a fault that no cell shows, when it occurs. `shown_by` then says how to see it.
    """

    id: str
    engines: tuple[str, ...]
    cause: str
    source: str
    models: tuple[str, ...] = ()
    convention: bool = False
    dtypes: tuple[str, ...] = BOTH
    canary: str | None = None
    later: str | None = None
    setup: str | None = None
    shown_by: str | None = None

    def covers(self, engine: str, model: str) -> bool:
        return engine in self.engines and any(fnmatchcase(model, each) for each in self.models)


def read_faults() -> list[Fault]:
    text = (FAULTS / "faults.toml").read_text("utf-8")
    return msgspec.toml.decode(text, type=dict[str, list[Fault]])["fault"]


def file_stem(engine: str) -> str:
    return re.sub("[.-]", "_", engine.lower())


def fault_script(engine: str) -> Path:
    return FAULTS / f"of_{file_stem(engine)}.py"


def read_column(engine: str) -> Column | None:
    path = RESULTS / f"{file_stem(engine)}.json"
    return msgspec.json.decode(path.read_bytes(), type=Column) if path.exists() else None


def write_column(engine: str, column: Column) -> None:
    """With a line for each model, so that a change reads well in a diff."""

    def lines(entries: dict[str, Result] | dict[str, Effect]) -> str:
        pairs = (msgspec.json.encode({key: entries[key]}).decode()[1:-1] for key in sorted(entries))
        return "{" + ",".join(f"\n  {pair}" for pair in pairs) + "\n}"

    versions = msgspec.json.encode(column.versions).decode()
    text = (
        f'{{"versions": {versions},\n"results": {lines(column.results)},\n'
        f'"effects": {lines(column.effects)}}}\n'
    )
    (RESULTS / f"{file_stem(engine)}.json").write_text(text, "utf-8")
