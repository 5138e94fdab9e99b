"""`ropecheck spec`."""

import json

import click
import msgspec

from ropecheck.cli.flags import command
from ropecheck.core.scalings import MAX_LENGTH
from ropecheck.core.spec import Pairing
from ropecheck.models.read_options import ReadOptions
from ropecheck.models.summary import summarise_source
from ropecheck.options.commands import SPEC
from ropecheck.render.model import show_model, show_warnings
from ropecheck.render.text import console


def echo_json(value: msgspec.Struct) -> None:
    text = json.dumps(msgspec.to_builtins(value), indent=2, ensure_ascii=False)
    click.echo(text.encode(errors="backslashreplace"))  # a file's name may not be UTF-8


@command(SPEC)
@click.argument("model")
@click.option(
    "--seq-len",
    type=click.IntRange(1, MAX_LENGTH),
    metavar="N",
    help="The length that dynamic NTK and LongRoPE see.  [default: the original context length]",
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON in place of tables.")
def spec(
    model: str,
    overrides: tuple[str, ...],
    pairing: Pairing | None,
    layer_type: str | None,
    part: str | None,
    seq_len: int | None,
    as_json: bool,
) -> None:
    """Show a model's rotations and where each value came from.

    MODEL is a config file, a model directory, a GGUF file, a preset or a Hugging Face id.
    """
    summary = summarise_source(model, part, ReadOptions(overrides, pairing, layer_type, seq_len))
    if as_json:
        show_warnings(summary.warnings, console(stderr=True))
        echo_json(summary)
    else:
        show_model(summary, console())
