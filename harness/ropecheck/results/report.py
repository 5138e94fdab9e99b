"""`Report`: runs by model, type and port. A single run is a report of one."""

from collections import Counter
from collections.abc import Iterator
from itertools import product
from typing import Literal, NamedTuple

import msgspec

from ropecheck.results.case import Finding, Status, Verdict
from ropecheck.results.outcome import EXIT_STATUS, Outcome, is_left_out, outcome_of, overall
from ropecheck.results.run import Command, Run, Shard

_GRAVEST_FIRST: tuple[Verdict, ...] = ("fault", "rounding", "match")


class CellKey(NamedTuple):
    """`port` is the name of a column. A run of case files has no model, and so empty text here."""

    model: str
    dtype: str
    port: str


class Cell(msgspec.Struct, frozen=True, kw_only=True):
    """One port on one model, in one type. All that it says follows from its run."""

    model: str
    port: str
    dtype: str
    run: Run

    @property
    def key(self) -> CellKey:
        return CellKey(self.model, self.dtype, self.port)

    @property
    def outcome(self) -> Outcome | None:
        """None if the cell is out of scope, as that of a model that does not rotate is."""
        return None if is_left_out(self.run) else self.run.outcome

    @property
    def status(self) -> Status:
        """`skip` if it is incomplete or out of scope. A regression alone does not change it."""
        run = msgspec.structs.replace(self.run, comparison=None)
        if run.outcome == "PASS":
            return "xfail" if run.counts["xfail"] else "pass"
        return "fail" if run.outcome == "FAIL" else "error" if run.outcome == "ERROR" else "skip"

    @property
    def failed(self) -> bool:
        return self.outcome == "FAIL"

    @property
    def verdict(self) -> Verdict | None:
        """The gravest of its cases; None where nothing was checked."""
        verdicts = {case.verdict for case in self.run.cases}
        return next((verdict for verdict in _GRAVEST_FIRST if verdict in verdicts), None)

    @property
    def findings(self) -> tuple[Finding, ...]:
        """One of each id, the largest effect first."""
        firsts: dict[str, Finding] = {}
        for case in sorted(self.run.cases, key=lambda case: not case.failed):
            for finding in case.findings:
                firsts.setdefault(finding.id, finding)
        return tuple(sorted(firsts.values(), key=lambda finding: -finding.size_of_effect))

    @property
    def reason(self) -> str | None:
        """What went wrong first, or why something was not checked."""
        run = self.run
        if run.error is not None or not run.cases:
            return run.error or next(iter(run.notes), "it has no case")
        wrong = [case for case in run.cases if case.failed]
        unchecked = [c for c in run.cases if run.shortfall and (c.incomplete or not self.checked)]
        for case in wrong or unchecked:
            over = f"{case.over:,} of {case.elements:,} elements break {run.contract}"
            return f"{case.name}: {case.reason or over}"
        return None

    @property
    def checked(self) -> int:
        return len(self.run.cases) - self.skipped

    @property
    def skipped(self) -> int:
        return self.run.counts["skip"]

    @property
    def known_failure(self) -> str | None:
        """The reason that the settings give. With status `pass` it is out of date."""
        return next(filter(None, (case.known_failure for case in self.run.cases)), None)

    @property
    def regressed(self) -> bool:
        return self.run.comparison is not None and not self.run.comparison.passed

    @property
    def rerun(self) -> str:
        """The command that repeats it, held to the same baseline."""
        run = self.run
        flags = run.comparison.gate_flags if run.comparison else ""
        return f"{run.rerun} {flags}".strip() if run.rerun else ""

    def with_run(self, run: Run) -> "Cell":
        return msgspec.structs.replace(self, run=run)


class Report(msgspec.Struct, frozen=True, kw_only=True):
    """What one command found.

    Attributes:
        models, dtypes, ports: the whole grid's, even in a shard.
        flags: for each port, the flags that decide its cases and verdicts. Shards must share them.
        baseline: the file that it was compared with.
        missing: the cells that the baseline checked, and the grid no longer has.
        notes: about the grid as a whole, such as a known failure that matches no cell.
        error: why the command stopped before it had any cell.
        cells: row by row.
    """

    command: Command | Literal["matrix"]
    started: str
    seconds: float
    models: tuple[str, ...] = ()
    dtypes: tuple[str, ...] = ()
    ports: tuple[str, ...] = ()
    flags: tuple[str, ...] = ()
    shard: Shard | None = None
    baseline: str | None = None
    missing: tuple[CellKey, ...] = ()
    notes: tuple[str, ...] = ()
    error: str | None = None
    cells: tuple[Cell, ...] = ()

    @classmethod
    def of(cls, run: Run) -> "Report":
        cell = Cell(model=run.model or "", dtype=run.dtype or "", port=run.port, run=run)
        return cls(
            command=run.command,
            started=run.started,
            seconds=run.seconds,
            models=(cell.model,),
            dtypes=(cell.dtype,),
            ports=(cell.port,),
            shard=run.shard,
            baseline=run.comparison.baseline if run.comparison else None,
            cells=(cell,),
        )

    @property
    def is_matrix(self) -> bool:
        return self.command == "matrix"

    @property
    def runs(self) -> list[Run]:
        return [cell.run for cell in self.cells]

    @property
    def run(self) -> Run:
        """The one run of a report that is no matrix."""
        (cell,) = self.cells
        return cell.run

    @property
    def outcome(self) -> Outcome:
        outcomes = [outcome_of(self.runs)]
        if self.missing:
            outcomes.append("FAIL")
        if self.error is not None:
            outcomes.append("ERROR")
        return overall(outcomes)

    @property
    def exit_status(self) -> int:
        return EXIT_STATUS[self.outcome]

    @property
    def passed(self) -> bool:
        return self.outcome == "PASS"

    @property
    def counts(self) -> Counter[Status]:
        return Counter(cell.status for cell in self.cells)

    def grid(self) -> Iterator[CellKey]:
        """The keys of the whole grid, row by row."""
        return map(CellKey._make, product(self.models, self.dtypes, self.ports))

    def cell(self, model: str, port: str, dtype: str | None = None) -> Cell:
        """The first type is the default. Raises `KeyError` if there is no such cell."""
        key = CellKey(model, dtype or self.dtypes[0], port)
        return {cell.key: cell for cell in self.cells}[key]

    def replace(self, **changes: object) -> "Report":
        """A copy with these changes, and its cells row by row."""
        changed = msgspec.structs.replace(self, **changes)
        axes = (changed.models, changed.dtypes, changed.ports)
        orders = [{name: index for index, name in enumerate(axis)} for axis in axes]

        def position(cell: Cell) -> list[int]:
            return [order[name] for order, name in zip(orders, cell.key, strict=True)]

        return msgspec.structs.replace(changed, cells=tuple(sorted(changed.cells, key=position)))
