"""`ropecheck canary`."""

from pathlib import Path

import click

from ropecheck.cli.flags import command
from ropecheck.models import load_model
from ropecheck.options.model import ModelOptions
from ropecheck.options.scope import ScopeOptions
from ropecheck.options.table import CommandOptions, some_of
from ropecheck.render.model import show_warnings
from ropecheck.render.text import console, printable

CANARY = CommandOptions(
    "canary",
    some_of(
        ModelOptions,
        "model",
        help="A config.json, a model directory, a preset or a hub id.",
        in_file=False,
    ),
    some_of(ModelOptions, "overrides", in_file=False),
    some_of(
        ScopeOptions,
        "max_position",
        help="List prompts of up to N tokens in prompts.txt.",
        in_file=False,
    ),
    of_a_port=False,
)


@command(CANARY)
@click.option(
    "--out",
    required=True,
    metavar="DIR",
    type=click.Path(path_type=Path),
    help="A new or empty directory, or one that holds an earlier canary.",
)
def canary(
    model: str | None, overrides: tuple[str, ...], max_position: int | None, out: Path
) -> None:
    """Write a tiny checkpoint whose logits show an engine's rotation.

    It has the model's architecture and rope keys. Load it in any engine, and check that engine
    with `ropecheck audit --canary DIR`.
    """
    from ropecheck.canary.folder import write_canary
    from ropecheck.canary.next_steps import next_steps

    if model is None:
        raise click.UsageError("Missing option '--model'.")
    loaded = load_model(model, overrides=overrides)
    show_warnings(loaded.warnings, console(stderr=True))
    written = write_canary(loaded, out, max_position)
    for line in next_steps(written, out, max_position).split("\n"):
        click.echo(printable(line))
