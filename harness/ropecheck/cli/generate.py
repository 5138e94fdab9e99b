"""`ropecheck generate` and `ropecheck export`."""

from pathlib import Path
from typing import Any

import click

from ropecheck.cases.generate import generate as write_cases
from ropecheck.cases.selection import settings_model
from ropecheck.cli.check_options import dtype_option, model_option, select_option, tables_option
from ropecheck.cli.model_options import model_options
from ropecheck.errors import InputError
from ropecheck.render.summary import counted
from ropecheck.render.text import printable
from ropecheck.run.export import export_inputs
from ropecheck.settings import Settings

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
@dtype_option
@_reference
@_out
def generate(suite: str | None, out: Path, **options: Any) -> None:
    """Write the case files of a suite or of a model."""
    settings = Settings(**options)
    if (suite is None) == (settings.model is None):
        raise InputError("give either a suite or --model")
    model = settings_model(settings)
    for warning in model.warnings if model else ():
        click.echo(f"warning: {printable(warning)}", err=True)
    paths = write_cases(
        model or suite or "", out, dtype=settings.dtype or "float32", reference=settings.reference
    )
    click.echo(f"Wrote {counted(len(paths), 'case')} to {printable(str(out))}")


@click.command()
@click.argument("cases", metavar="[PATH]...", nargs=-1)
@model_option
@model_options
@dtype_option
@select_option
@tables_option
@_reference
@_out
def export(out: Path, **options: Any) -> None:
    """Write inputs alone, for a port that runs elsewhere.

    Bring its outputs back in a directory, and check them with `run --port DIR` on the same cases.
    """
    paths = export_inputs(Settings(**options), out)
    click.echo(f"Wrote {counted(len(paths), 'input')} to {printable(str(out))}")
