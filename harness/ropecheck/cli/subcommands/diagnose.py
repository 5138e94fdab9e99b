"""`ropecheck diagnose`."""

from pathlib import Path
from typing import Any

import click
import msgspec

from ropecheck.cli.flags import command
from ropecheck.cli.invocation import Invocation
from ropecheck.cli.outputs import require_savable
from ropecheck.cli.publish import admitted_gate, finish, reporting_errors, write_reports
from ropecheck.diagnose.result import Diagnosis
from ropecheck.options.commands import DIAGNOSE
from ropecheck.render.diagnosis import print_diagnosis
from ropecheck.render.progress import progress_bar
from ropecheck.render.text import console
from ropecheck.results import Report
from ropecheck.run.diagnosis import run_diagnosis


@command(DIAGNOSE)
@click.argument("cases", metavar="[PATH]...", nargs=-1)
@click.option(
    "--save",
    type=click.Path(path_type=Path, readable=False),
    metavar="DIR|FILE",
    help="Shrink the failure, and save the smallest case that shows it.",
)
def diagnose(save: Path | None, **flags: Any) -> None:
    """Name the fault in a port from its outputs alone.

    It checks what `run` does, with the same outcome, and shows the rotation that the port really
    applies beside the expected one.
    """
    invocation = Invocation(DIAGNOSE, flags)
    with reporting_errors(invocation, render=lambda _, report: _as_json(Diagnosis.of(report.run))):
        settings = invocation.settings
        if save is not None:
            require_savable(save, settings.cases)
        gate = admitted_gate(invocation, {str(settings.port): settings})
        with progress_bar("cases") as progress:
            run, diagnosis = run_diagnosis(settings, save, progress)
        run = gate(Report.of(run)).run
    diagnosis = msgspec.structs.replace(diagnosis, outcome=run.outcome)
    problems = write_reports(invocation.outputs.files, lambda _: _as_json(diagnosis))
    print_diagnosis(console(), diagnosis, run, verbose=invocation.outputs.verbose)
    finish(run.exit_status, problems)


def _as_json(diagnosis: Diagnosis) -> str:
    return msgspec.json.format(msgspec.json.encode(diagnosis)).decode() + "\n"
