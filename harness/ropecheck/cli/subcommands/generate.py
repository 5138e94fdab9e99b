"""`ropecheck generate`."""

from pathlib import Path
from typing import Any

import click

from ropecheck.cases.generate import write_cases
from ropecheck.cases.selection import settings_model
from ropecheck.cli.flags import command
from ropecheck.cli.invocation import Invocation
from ropecheck.core.errors import InputError
from ropecheck.options.commands import GENERATE
from ropecheck.options.resolve import resolve_settings
from ropecheck.render.summary import counted
from ropecheck.render.text import printable


@command(GENERATE)
@click.argument("suite", metavar="[SUITE.toml]", required=False)
@click.option(
    "--out", required=True, metavar="DIR", type=click.Path(path_type=Path), help="Where to write."
)
def generate(suite: str | None, out: Path, **flags: Any) -> None:
    """Write the case files of a suite or of a model."""
    invocation = Invocation(GENERATE, flags)
    # As any cases do, a suite takes the place of the settings file's model.
    given = invocation.given | ({"cases": suite} if suite else {})
    settings = resolve_settings(GENERATE, invocation.file, given)
    if (suite is None) == (settings.model is None):
        raise InputError("give either a suite or --model")
    model = settings_model(settings)
    for warning in model.warnings if model else ():
        click.echo(f"warning: {printable(warning)}", err=True)
    written = write_cases(model or suite or "", out, settings)
    if written.warning is not None:
        click.echo(f"warning: {printable(written.warning)}", err=True)
    click.echo(f"Wrote {counted(len(written.paths), 'case')} to {printable(str(out))}")
