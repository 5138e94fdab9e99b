"""What a matrix found, as frozen values. A matrix file is a `Matrix` in JSON."""

from collections import Counter
from collections.abc import Iterator
from itertools import product
from typing import Literal, NamedTuple

import msgspec

from ropecheck.results import Finding, Run, Status, Verdict

FORMAT_VERSION = 1


class Place(NamedTuple):
    model: str
    dtype: str
    port: str


class Cell(msgspec.Struct, frozen=True, kw_only=True):
    """One model against one port, in one type.

    Attributes:
        status: `skip` if there was nothing to check or the port supports none of it; `error` if
            the model or the port could not be read, or the reference is in doubt.
        verdict: the gravest of its cases; None where nothing was checked.
        reason: why nothing was checked, or else what went wrong first.
        checked, skipped: counts of cases.
        same_as: the model with the same rotation, whose results it shares.
        known_failure: the reason that the settings give. With status `pass` it is out of date.
        regression: how it is worse than in the baseline.
        rerun: the command that repeats it.
        run: None if none could be made.
    """

    model: str
    port: str
    dtype: str
    status: Status
    verdict: Verdict | None = None
    findings: tuple[Finding, ...] = ()
    reason: str | None = None
    checked: int = 0
    skipped: int = 0
    same_as: str | None = None
    known_failure: str | None = None
    regression: str | None = None
    notes: tuple[str, ...] = ()
    rerun: str = ""
    run: Run | None = None

    @property
    def place(self) -> Place:
        return Place(self.model, self.dtype, self.port)

    @property
    def failed(self) -> bool:
        """Whether the port is to blame for a matrix that does not pass."""
        return self.status == "fail" or self.regression is not None

    def replace(self, **changes: object) -> "Cell":
        return msgspec.structs.replace(self, **changes)


class MatrixShard(msgspec.Struct, frozen=True):
    """Part `index` of `count`, from 1."""

    index: int
    count: int


class Matrix(msgspec.Struct, frozen=True, kw_only=True):
    """A grid of cells.

    Attributes:
        passed: its `exit_status` is 0.
        models, dtypes, ports: the whole grid's, even in a shard.
        baseline: the file that it was compared with.
        missing: the baseline's checked cells that the grid no longer has.
    """

    format_version: int
    command: Literal["matrix"]
    passed: bool = False
    started: str
    seconds: float
    models: tuple[str, ...]
    dtypes: tuple[str, ...]
    ports: tuple[str, ...]
    shard: MatrixShard | None = None
    baseline: str | None = None
    missing: tuple[Place, ...] = ()
    cells: tuple[Cell, ...]

    @property
    def counts(self) -> Counter[Status]:
        return Counter(cell.status for cell in self.cells)

    @property
    def exit_status(self) -> int:
        """1 if a port fails or is worse; else 2 if a cell is an error or none was checked."""
        if self.missing or any(cell.failed for cell in self.cells):
            return 1
        if self.counts["error"] or not any(cell.checked for cell in self.cells):
            return 2
        return 0

    def places(self) -> Iterator[Place]:
        """Those of the whole grid, row by row."""
        return map(Place._make, product(self.models, self.dtypes, self.ports))

    def cell(self, model: str, port: str, dtype: str | None = None) -> Cell:
        """The first type is the default. Raises `KeyError` if there is no such cell."""
        place = Place(model, dtype or self.dtypes[0], port)
        return {cell.place: cell for cell in self.cells}[place]

    def settled(self, **changes: object) -> "Matrix":
        """A copy with these changes, its cells row by row, and `passed` as it then follows."""
        changed = msgspec.structs.replace(self, **changes)
        order = {place: index for index, place in enumerate(changed.places())}
        cells = tuple(sorted(changed.cells, key=lambda cell: order[cell.place]))
        return msgspec.structs.replace(changed, cells=cells, passed=changed.exit_status == 0)
