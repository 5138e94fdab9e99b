"""`ropecheck matrix`."""

from collections.abc import Sequence
from typing import Any, get_args

import click

from ropecheck.cli.flags import Command, command
from ropecheck.cli.invocation import Invocation
from ropecheck.cli.process import supervise_in_process_code
from ropecheck.cli.publish import admitted_gate, deliver, reporting_errors
from ropecheck.cli.stored import publish_stored
from ropecheck.core.choices import DType
from ropecheck.core.errors import InputError
from ropecheck.options.commands import MATRIX, REPORT
from ropecheck.options.resolve import resolve_columns
from ropecheck.render.progress import progress_bar
from ropecheck.run.matrix.driver import run_matrix
from ropecheck.run.matrix.models import expand_models

_TAKE_SEVERAL = ("--model", "--port", "--dtype", "--merge")


class _SeveralValues(Command):
    """`--model a b` is `--model a --model b`, so that a shell's `*.json` can follow the flag."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        spelled_out: list[str] = []
        flag = ""
        for word in args:
            if word.startswith("-"):
                flag = word.partition("=")[0]
            elif flag in _TAKE_SEVERAL and spelled_out[-1] != flag:
                spelled_out.append(flag)
            spelled_out.append(word)
        return super().parse_args(ctx, spelled_out)


@command(MATRIX, cls=_SeveralValues)
@click.option(
    "--model",
    metavar="MODEL...",
    multiple=True,
    help="As for `run`; or a directory of configs, a pattern such as 'qwen3*', or `presets` for "
    "all of those.",
)
@click.option(
    "--port",
    metavar="PORT...",
    multiple=True,
    help="As for `run`, or the name of a port in the settings file.  [default: numpy]",
)
@click.option(
    "--dtype",
    type=click.Choice(get_args(DType)),
    multiple=True,
    help="The types to check each model in.  [default: float32]",
)
@click.option(
    "--merge",
    metavar="FILE...",
    multiple=True,
    help="Check nothing: show a matrix file, or join the files of all its shards.",
)
def matrix(
    model: Sequence[str],
    port: Sequence[str],
    dtype: Sequence[str],
    merge: Sequence[str],
    **flags: Any,
) -> None:
    """Check many ports on many models, and show a grid.

    Each cell is one run. The flags that describe a port apply to every port; the settings file
    can give each its own.
    """
    invocation = Invocation(MATRIX, flags)
    if merge:
        if model or port or dtype or invocation.given.keys() - REPORT.options.keys():
            raise InputError("--merge checks nothing, so it takes only the flags for reports")
        publish_stored(invocation, merge)
    with reporting_errors(invocation):
        file, table = invocation.file, invocation.file.matrix
        in_file = [file.values["model"]] if "model" in file.values else []
        models = expand_models(model or table.models or in_file)
        dtypes = dtype or table.dtypes or [file.values.get("dtype", "float32")]
        columns = resolve_columns(file, port, models, invocation.given)
        if any(settings.in_process for settings in columns.values()):
            supervise_in_process_code()
        gate = admitted_gate(invocation, columns, port_is_named=bool(port))
        with progress_bar("cells") as progress:
            report = gate(run_matrix(models, dtypes, columns, table.known_failures, progress))
    deliver(invocation, report)
