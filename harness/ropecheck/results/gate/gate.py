"""`Gate`: a baseline, and the rules by which a report is held to it."""

import shlex
from collections.abc import Mapping
from typing import NamedTuple

from ropecheck.core.contract import Contract
from ropecheck.core.errors import InputError
from ropecheck.core.redaction import redacted
from ropecheck.options.gate import GateOptions
from ropecheck.options.settings import Settings
from ropecheck.results import Cell, Report, Run
from ropecheck.results.files import read_report
from ropecheck.results.gate.baseline import (
    Terms,
    require_comparable,
    require_usable,
    same_port,
    with_baseline,
    without_comparison,
)


class Gate(NamedTuple):
    """`label` is what messages call the baseline. `options.baseline` is its path, if it has one."""

    baseline: Report
    label: str
    options: GateOptions

    @classmethod
    def open(cls, options: GateOptions) -> "Gate | None":
        return None if options.baseline is None else cls.of_file(options.baseline, options)

    @classmethod
    def of_file(cls, path: str, options: GateOptions) -> "Gate":
        return cls(read_report(path), redacted(path), options.replace(baseline=path))

    def admit(
        self, command: str, columns: Mapping[str, Settings], *, port_flag: str | None = None
    ) -> None:
        """Refuse, before it spends its time, a command whose results could not be compared.

        Args:
            columns: the settings of each port, by its name in the report.
            port_flag: how a port is named, if the user named none.
        """
        self._require_fit(is_matrix=command == "matrix")
        recorded = {cell.port: cell.run for cell in self.baseline.cells if cell.checked}
        for name, settings in columns.items():
            ports = (run for run in recorded.values() if same_port(run.port, str(settings.port)))
            only = None if self.baseline.is_matrix else self.baseline.run
            if earlier := recorded.get(name) or next(ports, only):
                terms = _terms(command, settings)
                require_comparable(earlier, self.label, terms, self.options.allow_mismatch)
        shipped = str(Settings().port)
        others = [run.port for run in recorded.values() if not same_port(run.port, shipped)]
        if port_flag is not None and others:
            raise InputError(
                f"{self.label}: made with the port {others[0]}, but no port is named here, so "
                f"ropecheck's own would be checked in its place; add {port_flag} "
                f"{shlex.quote(others[0])}, or {port_flag} {shipped} if you mean that"
            )

    def _require_fit(self, *, is_matrix: bool) -> None:
        baseline = self.baseline
        if is_matrix and not baseline.is_matrix:
            raise InputError(
                f"{self.label}: a file of `ropecheck {baseline.command}`, not of a matrix"
            )
        require_usable(baseline, self.label)
        if not any(cell.checked for cell in baseline.cells):
            raise InputError(f"{self.label}: this run checked nothing, so it cannot be a baseline")

    def earlier_run(self, run: Run) -> Run:
        """What a single run is compared with: the baseline's run, or its cell of a matrix."""
        self._require_fit(is_matrix=False)
        if not self.baseline.is_matrix:
            return self.baseline.run
        cells = [
            cell
            for cell in self.baseline.cells
            if (cell.model, cell.dtype) == (run.model, run.dtype)
            and same_port(cell.run.port, run.port)
            and cell.checked
        ]
        if not cells:
            raise InputError(
                f"{self.label}: this matrix checked no cell of the port {run.port} on "
                f"{run.model or 'case files'}" + (f" in {run.dtype}" if run.dtype else "")
            )
        # Several columns may have one port, each with its own flags.
        ids = {case.id for case in run.cases}

        def likeness(cell: Cell) -> tuple[bool, int]:
            return cell.run.rerun == run.rerun, sum(case.id in ids for case in cell.run.cases)

        return max(cells, key=likeness).run

    def judge(self, report: Report) -> Report:
        """`report` with its comparisons, in place of any that it had."""
        if not report.is_matrix:
            earlier = self.earlier_run(report.run)
            return Report.of(with_baseline(report.run, earlier, self.label, self.options))
        self._require_fit(is_matrix=True)
        recorded = {cell.key: cell.run for cell in self.baseline.cells if cell.checked}
        cells = [self._judge_cell(cell, recorded.get(cell.key)) for cell in report.cells]
        present = set(report.grid())
        gone = () if self.options.allow_missing else (key for key in recorded if key not in present)
        return report.replace(cells=cells, baseline=self.label, missing=tuple(gone))

    def _judge_cell(self, cell: Cell, earlier: Run | None) -> Cell:
        if earlier is None or cell.run.error is not None:
            return cell.with_run(without_comparison(cell.run))
        try:
            return cell.with_run(with_baseline(cell.run, earlier, self.label, self.options))
        except InputError as error:  # One cell that cannot be compared does not stop the others.
            return cell.with_run(without_comparison(cell.run).replace(error=str(error)))


def _terms(command: str, settings: Settings) -> Terms:
    recorded_as = "run" if command in ("matrix", "diagnose", "pytest") else command
    contract, reference = Contract.parse(settings.contract), redacted(settings.reference_name)
    # A port may also ask for tables itself, which shows only once it is loaded.
    return Terms(recorded_as, contract, reference, settings.tables or None)
