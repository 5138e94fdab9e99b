"""`ropecheck export`."""

from pathlib import Path
from typing import Any

import click

from ropecheck.cli.flags import command
from ropecheck.cli.invocation import Invocation
from ropecheck.options.commands import EXPORT
from ropecheck.render.summary import counted
from ropecheck.render.text import printable
from ropecheck.run.export import export_inputs


@command(EXPORT)
@click.argument("cases", metavar="[PATH]...", nargs=-1)
@click.option(
    "--out", required=True, metavar="DIR", type=click.Path(path_type=Path), help="Where to write."
)
def export(out: Path, **flags: Any) -> None:
    """Write inputs alone, for a port that runs elsewhere.

    Bring its outputs back in a directory, and check them with `run --port DIR` on the same cases.
    """
    paths = export_inputs(Invocation(EXPORT, flags).settings, out)
    click.echo(f"Wrote {counted(len(paths), 'input')} to {printable(str(out))}")
