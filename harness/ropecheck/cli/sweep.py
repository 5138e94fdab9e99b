"""`ropecheck sweep`."""

from pathlib import Path
from typing import Any

import click

from ropecheck.cli.check_options import (
    judging_options,
    port_options,
    select_option,
    settings_from,
    skip_options,
)
from ropecheck.cli.reporting import publish, report_options, take_report_options
from ropecheck.render.progress import progress_bar
from ropecheck.results import Run
from ropecheck.run.sweep import run_sweep


@click.command()
@port_options
@click.option(
    "--max-position",
    type=int,
    metavar="N",
    help="Check positions 0 to N − 1.  [default: the model's context]",
)
@click.option(
    "--save",
    type=click.Path(path_type=Path),
    default=".",
    help="The case file, or its directory, for the worst elements of a failing sweep.  "
    "[default: sweep-ID.safetensors here]",
)
@select_option
@skip_options
@judging_options
@report_options
def sweep(max_position: int | None, save: Path, **options: Any) -> None:
    """Check a port at every position of a model's context, for every pair."""
    reports = take_report_options(options)
    settings = settings_from(**options)

    def make_run() -> Run:
        with progress_bar("positions") as progress:
            return run_sweep(settings, max_position, save, progress)

    publish(make_run, reports, settings)
