"""`ropecheck profiles`."""

import click

from ropecheck.core.profile import WORDS


@click.command()
def profiles() -> None:
    """List the words of --reference. Join several with commas."""
    for name, word in WORDS.items():
        click.echo(f"{name:17}{word.meaning}")
