"""Showing stored results: one file, the shards of one run or matrix, or a trend of several runs."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from ropecheck.cli.invocation import Invocation
from ropecheck.cli.outputs import format_of
from ropecheck.cli.publish import deliver, reporting_errors
from ropecheck.options.gate import GateOptions
from ropecheck.results import Report, Trend
from ropecheck.results.files import read_matrix, read_report
from ropecheck.results.gate.gate import Gate
from ropecheck.results.merge import merge_reports
from ropecheck.results.trend import trend_of


def publish_stored(invocation: Invocation, paths: Sequence[str]) -> NoReturn:
    inputs = {Path(path): f"the run file {path}" for path in paths}
    if (json := invocation.outputs.files.get("json")) and _is_one_of_a_series(json, paths):
        inputs.setdefault(json, "a run that is numbered like those being read; name another file")
    has_matrix = any(format_of(Path(path)) == "matrix file" for path in paths)
    with reporting_errors(invocation, results_of="matrix" if has_matrix else None, inputs=inputs):
        read = read_matrix if invocation.command.name == "matrix" else read_report
        report, trend = _combined(invocation, [(path, read(path)) for path in paths])
    deliver(invocation, report, trend)


def _is_one_of_a_series(output: Path, paths: Sequence[str]) -> bool:
    """A shell makes `--json run-1.json run-2.json` of `--json run-*.json`."""
    series = {re.sub(r"\d+", "#", str(Path(path))) for path in paths}
    return output.is_file() and re.sub(r"\d+", "#", str(output)) in series


def _combined(
    invocation: Invocation, reports: Sequence[tuple[str, Report]]
) -> tuple[Report, Trend | None]:
    report, trend = reports[-1][1], None
    # Shard 1/1 is a job matrix of one if it comes alone, and a whole run in a trend.
    merging = any(each.shard and (each.shard.count > 1 or len(reports) == 1) for _, each in reports)
    if merging:
        report = merge_reports(reports)
    # Shards that faced no gate face the one that the whole would have.
    is_ungated = report.baseline is None and (merging or invocation.command.name == "matrix")
    options: GateOptions = invocation.gate_options(report.command if is_ungated else "report")
    if not merging and len(reports) > 1:
        last, trend = trend_of(reports, options)
        report = Report.of(last)
    if (complete := invocation.given.get("complete")) is not None:
        cells = [cell.with_run(cell.run.replace(complete=complete)) for cell in report.cells]
        report = report.replace(cells=cells)
    gate = Gate.open(options)
    if gate is None and trend is None:
        invocation.reject_unused_gate_flags()
    return report if gate is None else gate.judge(report), trend
