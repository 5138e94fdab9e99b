"""`ropecheck run`."""

from contextlib import closing
from importlib import import_module
from typing import Any

import click

from ropecheck.cli.flags import command
from ropecheck.cli.publish import publish
from ropecheck.options.commands import RUN
from ropecheck.options.settings import Settings
from ropecheck.ports.factory import open_runner
from ropecheck.render.progress import progress_bar
from ropecheck.results import Run


@command(RUN)
@click.argument("cases", metavar="[PATH]...", nargs=-1)
def run(**flags: Any) -> None:
    """Hold a port to a contract, case by case.

    PATH is a case file, a directory of them, or a suite. With no PATH and no model, the bundled
    cases are used.
    """

    def check(settings: Settings) -> Run:
        with closing(open_runner(settings)) as runner, progress_bar("cases") as progress:
            # The rest of ropecheck is imported while the port's worker starts.
            from ropecheck.run.check import check_with

            import_module("ropecheck.render.terminal")
            return check_with(settings, runner, progress)

    publish(RUN, flags, check)
