"""`ropecheck generate` and `ropecheck export`."""

from pathlib import Path
from typing import Any

import click

from ropecheck.cases.generate import write_cases
from ropecheck.cases.selection import settings_model
from ropecheck.cli.check_options import (
    dtype_option,
    model_option,
    operation_options,
    select_option,
    tables_option,
)
from ropecheck.cli.model_options import model_options, part_option
from ropecheck.core.errors import InputError
from ropecheck.options.file import SettingsFile
from ropecheck.render.summary import counted
from ropecheck.render.text import printable
from ropecheck.run.export import export_inputs

_out = click.option(
    "--out", required=True, metavar="DIR", type=click.Path(path_type=Path), help="Where to write."
)
_reference = click.option(
    "--reference", default="rounded", metavar="PROFILE", help="The reference's profile."
)


@click.command()
@click.argument("suite", metavar="[SUITE.toml]", required=False)
@model_option
@model_options
@part_option
@dtype_option
@operation_options
@_reference
@_out
def generate(suite: str | None, out: Path, **options: Any) -> None:
    """Write the case files of a suite or of a model."""
    settings = SettingsFile().settings(**options)
    if (suite is None) == (settings.model is None):
        raise InputError("give either a suite or --model")
    model = settings_model(settings)
    for warning in model.warnings if model else ():
        click.echo(f"warning: {printable(warning)}", err=True)
    written = write_cases(model or suite or "", out, settings)
    if written.warning is not None:
        click.echo(f"warning: {printable(written.warning)}", err=True)
    click.echo(f"Wrote {counted(len(written.paths), 'case')} to {printable(str(out))}")


@click.command()
@click.argument("cases", metavar="[PATH]...", nargs=-1)
@model_option
@model_options
@part_option
@dtype_option
@operation_options
@select_option
@tables_option
@_reference
@_out
def export(out: Path, **options: Any) -> None:
    """Write inputs alone, for a port that runs elsewhere.

    Bring its outputs back in a directory, and check them with `run --port DIR` on the same cases.
    """
    paths = export_inputs(SettingsFile().settings(**options), out)
    click.echo(f"Wrote {counted(len(paths), 'input')} to {printable(str(out))}")
