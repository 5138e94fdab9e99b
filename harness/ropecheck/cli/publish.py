"""From a command's results to its reports and its exit status.

Once the outputs are accepted, none of them is left as an earlier run wrote it.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

from ropecheck.cli.invocation import Invocation
from ropecheck.cli.outputs import require_replaceable, same_file
from ropecheck.cli.process import explain_accident
from ropecheck.core.errors import InputError
from ropecheck.core.files import write_atomically
from ropecheck.core.redaction import redacted
from ropecheck.options.settings import Settings
from ropecheck.options.table import CommandOptions
from ropecheck.render.text import console, printable
from ropecheck.results import Report, Run, Trend


def publish(
    command: CommandOptions, flags: Mapping[str, Any], check: Callable[[Settings], Run]
) -> NoReturn:
    """The whole of a command that makes one run: check, gate, write, show, and exit."""
    invocation = Invocation(command, flags)
    with reporting_errors(invocation):
        settings = invocation.settings
        gate = admitted_gate(invocation, {str(settings.port): settings})
        report = gate(Report.of(check(settings)))
    deliver(invocation, report)


def admitted_gate(
    invocation: Invocation, columns: Mapping[str, Settings], *, port_is_named: bool = False
) -> Callable[[Report], Report]:
    """What holds a report to its baseline, if it has one. An unfit baseline is refused now."""
    options = invocation.gate_options()
    if options.baseline is None:
        invocation.reject_unused_gate_flags()
        return lambda report: report
    from ropecheck.results.gate.gate import Gate

    command = invocation.command
    # A settings file that names no port has been refused already.
    is_named = port_is_named or "port" in invocation.given or invocation.file.path is not None
    is_unnamed = "port" in command.options and not is_named
    gate = Gate.of_file(options.baseline, options)
    gate.admit(command.name, columns, port_flag="--port" if is_unnamed else None)
    return gate.judge


@contextmanager
def reporting_errors(
    invocation: Invocation,
    *,
    results_of: str | None = None,
    inputs: Mapping[Path, str] | None = None,
    render: Callable[[str, Report], str] | None = None,
) -> Iterator[None]:
    """Accept the outputs. If the block then raises, write each report with the error in it.

    Args:
        results_of: the command whose results these are, if not the invocation's own.
        inputs: stored runs that the command reads, each with what it is.
        render: makes a report of a format, in place of the usual renderers.
    """
    command, reports = results_of or invocation.command.name, invocation.outputs.files
    if reports:
        require_replaceable(command, reports, invocation.baselines_in_use() | dict(inputs or {}))
        reports = _without_recorded_baseline(invocation)
    # From here on, not even a killed process leaves an earlier run's report.
    write_reports({form: each for form, each in reports.items() if each.is_file()}, _nothing)
    try:
        yield
    except (Exception, KeyboardInterrupt) as problem:
        if reports:
            report = _error_report(command, invocation, explain_accident(problem))
            write_reports(reports, lambda form: (render or _render)(form, report))
        raise


def _without_recorded_baseline(invocation: Invocation) -> dict[str, Path]:
    """The reports, less a baseline that is being recorded: it stays until there is a usable one."""
    reports = invocation.outputs.files
    recorded = invocation.baseline_being_recorded() if reports else None
    return {
        form: path
        for form, path in reports.items()
        if not (recorded and recorded.exists() and same_file(path, recorded))
    }


def _nothing(_form: str) -> str:
    return ""


def _error_report(command: str, invocation: Invocation, error: str) -> Report:
    from ropecheck.run.empty_run import empty_run

    settings = invocation.settings_as_far_as_known()
    run = empty_run(settings, error=error)
    if command == "matrix":
        return Report(
            command="matrix", started=run.started, seconds=0, shard=run.shard, error=run.error
        )
    if command in ("audit", "judge"):
        run = run.replace(port=redacted(settings.engine or "unknown"))
    return Report.of(run.replace(command="run" if command in ("diagnose", "report") else command))


def deliver(invocation: Invocation, report: Report, trend: Trend | None = None) -> NoReturn:
    """Write the reports, show the results, and exit with their status."""
    from ropecheck.render.terminal import print_report

    outputs = invocation.outputs
    paths, problems = outputs.files, []
    if not any(cell.checked for cell in report.cells):
        paths = _without_recorded_baseline(invocation)
        if paths != outputs.files:
            problems.append("nothing was checked, so the baseline was kept")
    problems += write_reports(paths, partial(_render, report=report, trend=trend))
    out = console()
    if invocation.command.name != "report" and (source := invocation.settings_path):
        out.print(f"Settings from {printable(str(source))}", style="dim", soft_wrap=True)
    print_report(out, report, trend, verbose=outputs.verbose)
    finish(report.exit_status, problems)


def finish(exit_status: int, problems: list[str]) -> NoReturn:
    """A report that cannot be written costs neither the others nor the results, but is an error."""
    if problems:
        raise InputError("; ".join(problems))
    raise SystemExit(exit_status)


def write_reports(paths: Mapping[str, Path], render: Callable[[str], str]) -> list[str]:
    """Write each report. Returns a message for each one that could not be written."""
    problems = []
    for form, path in paths.items():
        try:
            write_atomically(path, render(form))
        except InputError as error:
            problems.append(f"--{form} {error}")
    return problems


def _render(form: str, report: Report, trend: Trend | None = None) -> str:
    """A renderer is imported only if it is used: that of HTML takes long to load."""
    if form == "json":
        from ropecheck.results.files import report_as_json

        return report_as_json(report)
    if form == "junit":
        from ropecheck.render.junit import render_junit

        return render_junit(report)
    if form == "markdown":
        from ropecheck.render.markdown import render_markdown

        return render_markdown(report, trend)
    from ropecheck.render.html import render_html

    return render_html(report, trend)
