"""Cells that may fail."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

import msgspec

from ropecheck.core.errors import InputError
from ropecheck.run.matrix.results import Cell


class KnownCell(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Each of `model`, `port` and `dtype` is a name or a glob.

    With `findings`, a cell is excused only while these ids cover all that it is found to do.
    """

    reason: str
    model: str = "*"
    port: str = "*"
    dtype: str = "*"
    findings: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if not self.reason.strip():
            raise InputError(f"the known failure of {self.port} on {self.model} needs a reason")

    def covers(self, cell: Cell) -> bool:
        pairs = ((cell.model, self.model), (cell.port, self.port), (cell.dtype, self.dtype))
        if not all(name == glob or fnmatchcase(name, glob) for name, glob in pairs):
            return False
        if not self.findings or cell.status == "pass":
            return True
        found = {finding.id for finding in cell.findings}
        return bool(found) and found <= set(self.findings)


def with_known_failures(cell: Cell, known: Sequence[KnownCell]) -> Cell:
    """A listed cell that fails, or cannot be read, becomes `xfail`. The reference's errors stay."""
    entry = next((entry for entry in known if entry.covers(cell)), None)
    if entry is None or cell.status == "skip":
        return cell
    is_excused = cell.status == "fail" or (cell.status == "error" and cell.run is None)
    return cell.replace(status="xfail" if is_excused else cell.status, known_failure=entry.reason)
