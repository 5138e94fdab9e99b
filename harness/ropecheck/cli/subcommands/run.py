"""`ropecheck run`."""

from typing import Any

import click

from ropecheck.cli.flags import command
from ropecheck.cli.publish import publish
from ropecheck.options.commands import RUN
from ropecheck.options.settings import Settings
from ropecheck.render.progress import progress_bar
from ropecheck.results import Run
from ropecheck.run.check import run_checks


@command(RUN)
@click.argument("cases", metavar="[PATH]...", nargs=-1)
def run(**flags: Any) -> None:
    """Hold a port to a contract, case by case.

    PATH is a case file, a directory of them, or a suite. With no PATH and no model, the bundled
    cases are used.
    """

    def check(settings: Settings) -> Run:
        with progress_bar("cases") as progress:
            return run_checks(settings, progress)

    publish(RUN, flags, check)
