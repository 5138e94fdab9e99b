"""`KnownFailure`: cases that a user allows to fail, and how a settings file lists them."""

from dataclasses import dataclass, fields
from fnmatch import fnmatchcase
from typing import Any

from ropecheck.core.errors import InputError


@dataclass(frozen=True)
class KnownFailure:
    """Cases that may give wrong numbers.

    Attributes:
        case: a name, a glob over names, or an id.
        model, port, dtype: names or globs. In a matrix, `port` is the name of a column.
        findings: if any are given, the cases are excused only while these ids cover all that is
            found in them.
        crashes: a call may also crash, raise, hang or otherwise give nothing to measure.
    """

    case: str = "*"
    reason: str = ""
    model: str = "*"
    port: str = "*"
    dtype: str = "*"
    findings: tuple[str, ...] = ()
    crashes: bool = False

    def __post_init__(self) -> None:
        if not self.reason.strip():
            raise InputError(f"the known failure {self} needs a reason")

    def __str__(self) -> str:
        named = {"model": self.model, "port": self.port, "dtype": self.dtype}
        limits = [f"{key} {glob}" for key, glob in named.items() if glob != "*"]
        return repr(self.case) + (f" ({', '.join(limits)})" if limits else "")

    def applies_to(self, model: str | None, dtype: str, port: str) -> bool:
        pairs = ((model or "", self.model), (dtype, self.dtype), (port, self.port))
        return all(name == glob or fnmatchcase(name, glob) for name, glob in pairs)

    def names(self, case_id: str, name: str) -> bool:
        return self.case in (case_id, name) or fnmatchcase(name, self.case)


def read_known_failures(listed: object) -> tuple[KnownFailure, ...]:
    """From TOML: a list of tables, or one table that maps a case to its reason or to a table."""
    import msgspec

    entries: Any = msgspec.convert(listed, list[dict[str, Any]] | dict[str, str | dict[str, Any]])
    if isinstance(entries, dict):
        entries = [
            {"case": case} | ({"reason": value} if isinstance(value, str) else value)
            for case, value in entries.items()
        ]
    keys = [each.name for each in fields(KnownFailure)]
    for key in (key for entry in entries for key in entry if key not in keys):
        raise InputError(f"a known failure has no key {key!r}; its keys are {', '.join(keys)}")
    return msgspec.convert(entries, tuple[KnownFailure, ...])
