"""`ropecheck sweep`."""

from pathlib import Path
from typing import Any

import click

from ropecheck.cli.flags import command
from ropecheck.cli.outputs import require_savable
from ropecheck.cli.publish import publish
from ropecheck.options.commands import SWEEP
from ropecheck.options.settings import Settings
from ropecheck.render.progress import progress_bar
from ropecheck.results import Run
from ropecheck.run.sweep import run_sweep


@command(SWEEP)
@click.option(
    "--save",
    type=click.Path(path_type=Path),
    default=".",
    metavar="DIR|FILE",
    help="Where to save the worst elements of a failing sweep, as a case.  "
    "[default: sweep-ID.safetensors here]",
)
def sweep(save: Path, **flags: Any) -> None:
    """Check a port at every position of a model's context, for every pair."""

    def check(settings: Settings) -> Run:
        require_savable(save, settings.cases)
        with progress_bar("positions") as progress:
            return run_sweep(settings, save, progress)

    publish(SWEEP, flags, check)
