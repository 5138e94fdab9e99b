"""The options of every command that takes a model."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

Command = TypeVar("Command", bound=Callable[..., Any])


def together(*options: Callable[[Any], Any]) -> Callable[[Command], Command]:
    """One decorator for several options, which `--help` lists in this order."""

    def add(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return add


# They are named as `load_model` takes them.
model_options = together(
    click.option(
        "--set",
        "overrides",
        metavar="KEY=VALUE",
        multiple=True,
        help="Override a key of the model's config, or declare a convention such as "
        "output_pairing=half. KEY=null removes the key. May be repeated.",
    ),
    click.option(
        "--pairing",
        type=click.Choice(["half", "interleaved"]),
        help="Which channels pair up.  [default: the architecture's]",
    ),
    click.option("--layer-type", metavar="NAME", help="Keep only this layer type of the model."),
)
part_option = click.option(
    "--part",
    metavar="NAME",
    help="Which of the model's rotations, such as vision or indexer.  [default: text]",
)
