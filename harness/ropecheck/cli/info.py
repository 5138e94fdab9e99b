"""`ropecheck profiles` and `ropecheck include`."""

import click

from ropecheck.core.installed import C_SOURCES
from ropecheck.core.profile import WORDS


@click.command()
def profiles() -> None:
    """List the words of --reference. Join several with commas."""
    for name, word in WORDS.items():
        click.echo(f"{name:17}{word.meaning}")


@click.command()
def include() -> None:
    """Print the directory of ropecheck.h, the header for ports in C."""
    click.echo(C_SOURCES)
