"""`ropecheck report`."""

from typing import Any

import click

from ropecheck.cli.flags import command
from ropecheck.cli.invocation import Invocation
from ropecheck.cli.stored import publish_stored
from ropecheck.options.commands import REPORT


@command(REPORT)
@click.argument("paths", metavar="RUN.json...", nargs=-1, required=True)
def report(paths: tuple[str, ...], **flags: Any) -> None:
    """Show a stored run or matrix, merge its shards, or show a trend.

    Shards are merged, and all of them must be given. Of several whole runs, in any order, the
    latest is shown, with the run in which each case first got worse. The exit status is that run's.
    """
    publish_stored(Invocation(REPORT, flags), paths)
