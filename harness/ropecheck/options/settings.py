"""`Settings`: what to check, against what, and how. Each field is a flag of `run` or `audit`."""

from collections.abc import Callable
from pathlib import PurePath
from typing import Any, Literal, get_args

import msgspec

from ropecheck.core.errors import InputError
from ropecheck.core.layouts import Layout
from ropecheck.core.spec import NormOrder, Operation

Framework = Literal["numpy", "torch", "jax", "mlx"]
MAX_JOBS = 256
_CHOICES = {
    "framework": get_args(Framework),
    "layout": get_args(Layout),
    "heads": ("model",),
    "op": get_args(Operation),
    "norm": get_args(NormOrder),
}


class KnownFailure(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Cases that may fail. `case` is a name, a glob over names, or an id."""

    case: str
    reason: str


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    """With neither `cases` nor `model`, the bundled cases are checked.

    Attributes:
        port: as `--port` takes it, or a function, which is then called in this process.
        engine: what runs the model in an audit, as `--engine` takes it.
        cases: case files and directories.
        select: keep the cases whose name contains this, or whose id starts with it.
        shard: `I/N`.
        skip: leave out the cases whose name contains one of these, and count them as unchecked.
        max_tokens: do the same with the cases that have more tokens.
        complete: a skipped case or an unchecked element fails the run.
        framework, device, tables, args, layout, heads, op, norm, query_scale: override what the
            port declares.
        header: the C header that declares a library's function.
        python: the interpreter that runs a Python port.
        timeout: the seconds that one call of the port may take.
        source: the settings file that was read, if any.
    """

    port: str | Callable[..., Any] = "numpy"
    engine: str | None = None
    cases: tuple[str, ...] = ()
    model: str | None = None
    overrides: tuple[str, ...] = ()
    pairing: Literal["half", "interleaved"] | None = None
    layer_type: str | None = None
    part: str | None = None
    dtype: str | None = None
    select: str | None = None
    skip: tuple[str, ...] = ()
    max_tokens: int | None = None
    max_position: int | None = None
    text_only: bool = False
    stored_as: str | None = None
    search: float | None = None
    seed: int | None = None
    shard: str | None = None
    complete: bool = False
    contract: str = "ulp:4"
    reference: str = "rounded"
    cc: str | None = None
    cflags: str | None = None
    framework: Framework | None = None
    device: str | None = None
    tables: bool = False
    args: str | None = None
    layout: Layout | None = None
    heads: Literal["model"] | None = None
    header: str | None = None
    op: Operation | None = None
    norm: NormOrder | None = None
    query_scale: bool = False
    python: str | None = None
    in_process: bool = False
    timeout: float = 60.0
    jobs: int = 1
    diagnose: bool = True
    known_failures: tuple[KnownFailure, ...] = ()
    source: str | None = None

    def __post_init__(self) -> None:
        # Callers of the Python API pass paths, lists and single values as well.
        for name in ("cases", "overrides", "skip"):
            given = getattr(self, name)
            several = [given] if isinstance(given, str | PurePath) else given
            msgspec.structs.force_setattr(self, name, tuple(map(str, several)))
        for name in ("port", "model", "reference", "header", "python"):
            if isinstance(getattr(self, name), PurePath):
                msgspec.structs.force_setattr(self, name, str(getattr(self, name)))
        if not 0 < self.timeout <= 1e6:
            raise InputError(f"timeout must be above 0 and at most 1e6 seconds, got {self.timeout}")
        if not 1 <= self.jobs <= MAX_JOBS:
            raise InputError(f"jobs must be between 1 and {MAX_JOBS}, got {self.jobs}")
        if self.max_tokens is not None and self.max_tokens < 1:
            raise InputError(f"max-tokens must be at least 1, got {self.max_tokens}")
        if "" in self.skip:
            raise InputError("skip has an empty value, which would leave out every case")
        for name, choices in _CHOICES.items():
            if (given := getattr(self, name)) not in (None, *choices):
                raise InputError(f"{name} must be one of {', '.join(choices)}, got {given!r}")

    @property
    def in_this_process(self) -> bool:
        return self.in_process or not isinstance(self.port, str)

    def replace(self, **changes: Any) -> "Settings":
        return Settings(**(msgspec.structs.asdict(self) | changes))
