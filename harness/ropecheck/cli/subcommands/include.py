"""`ropecheck include`."""

import click

from ropecheck.core.installed import C_SOURCES


@click.command()
def include() -> None:
    """Print the directory of ropecheck.h, the header for ports in C."""
    click.echo(C_SOURCES)
