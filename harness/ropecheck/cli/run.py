"""`ropecheck run`."""

from typing import Any

import click

from ropecheck.cli.check_options import (
    judging_options,
    port_options,
    select_option,
    settings_from,
    skip_options,
)
from ropecheck.cli.reporting import publish, report_options, take_report_options
from ropecheck.render.progress import progress_bar
from ropecheck.results import Run
from ropecheck.run.check import run_checks


@click.command()
@click.argument("cases", metavar="[PATH]...", nargs=-1)
@port_options
@select_option
@skip_options
@judging_options
@report_options
def run(**options: Any) -> None:
    """Hold a port to a contract, case by case.

    PATH is a case file, a directory of them, or a suite. With no PATH and no model, the bundled
    cases are used.
    """
    reports = take_report_options(options)
    settings = settings_from(**options)

    def make_run() -> Run:
        with progress_bar("cases") as progress:
            return run_checks(settings, progress)

    publish(make_run, reports, settings)
