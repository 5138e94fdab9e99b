"""`ropecheck schema`."""

import json

import click

from ropecheck.results.files import run_schema


@click.command()
def schema() -> None:
    """Print the JSON Schema of a run file."""
    click.echo(json.dumps(run_schema(), indent=2))
