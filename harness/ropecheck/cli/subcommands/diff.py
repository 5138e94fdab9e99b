"""`ropecheck diff`."""

import click

from ropecheck.cli.subcommands.spec import echo_json
from ropecheck.core.spec import Pairing
from ropecheck.models import Model, load_model
from ropecheck.models.diff import diff_models
from ropecheck.render.diff import show_diff
from ropecheck.render.text import console
from ropecheck.results.outcome import EXIT_STATUS


@click.command()
@click.argument("first", metavar="A")
@click.argument("second", metavar="B")
@click.option(
    "--set",
    "overrides",
    metavar="KEY=VALUE",
    multiple=True,
    help="Override a key of A's config. May be repeated.",
)
@click.option(
    "--pairing",
    type=click.Choice(["half", "interleaved"]),
    help="Which channels pair up in A.  [default: the architecture's]",
)
@click.option("--part", metavar="NAME", help="Compare only this part.  [default: all they share]")
@click.option(
    "--complete/--no-complete",
    default=True,
    help="End INCOMPLETE if a part, weights or an exported graph could not be compared.  "
    "[default: on]",
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON in place of text.")
@click.pass_context
def diff(
    context: click.Context,
    first: str,
    second: str,
    overrides: tuple[str, ...],
    pairing: Pairing | None,
    part: str | None,
    complete: bool,
    as_json: bool,
) -> None:
    """Say how two models' rotations differ.

    Each is a config, a model directory, a GGUF file, a preset or a Hugging Face id. If both have
    weights, the order of the rows of Q and K is checked too.

    Exit status: 0 PASS, they agree; 1 FAIL, they differ; 2 INCOMPLETE or ERROR.
    """
    found = diff_models(
        first, second, overrides=overrides, pairing=pairing, part=part, complete=complete
    )
    if as_json:
        echo_json(found)
    elif found.layers:
        from ropecheck.diagnose.diff_advice import advise

        def load(name: str) -> tuple[Model, Model]:
            ours = load_model(first, overrides=overrides, pairing=pairing, part=name)
            return ours, load_model(second, part=name)

        show_diff(found, console(), advise(found, load))
    else:
        show_diff(found, console())
    context.exit(EXIT_STATUS[found.outcome])
