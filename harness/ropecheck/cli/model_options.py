"""The options of every command that takes a model."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

Command = TypeVar("Command", bound=Callable[..., Any])

_OPTIONS = (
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


def model_options(command: Command) -> Command:
    """Add `overrides`, `pairing` and `layer_type`, named as `load_model` takes them."""
    for option in reversed(_OPTIONS):
        command = option(command)
    return command
