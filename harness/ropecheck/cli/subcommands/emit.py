"""`ropecheck emit`."""

from pathlib import Path
from typing import Any

import click

from ropecheck.cli.flags import command
from ropecheck.cli.invocation import Invocation
from ropecheck.emit.languages import LANGUAGES, LanguageName
from ropecheck.emit.source_file import EMIT, emit_for
from ropecheck.render.model import show_warnings
from ropecheck.render.text import console, printable


@command(EMIT)
@click.option("--lang", required=True, type=click.Choice(list(LANGUAGES)), help="c also suits C++.")
@click.option(
    "--out", required=True, metavar="FILE", type=click.Path(path_type=Path), help="Where to write."
)
@click.option(
    "--name", metavar="NAME", help="Another name for the test function, if you need several."
)
def emit(lang: LanguageName, out: Path, name: str | None, **flags: Any) -> None:
    """Write a test for your own repository, which needs no Python.

    The file holds the model's exact frequencies and the error budget. It checks a function that
    rotates one token in place, and its first lines say how to call it.
    """
    emitted = emit_for(Invocation(EMIT, flags).settings, lang, out, name)
    show_warnings(emitted.warnings, console(stderr=True))
    click.echo(f"Wrote {printable(str(out))}. Its first lines say how to call it.", err=True)
