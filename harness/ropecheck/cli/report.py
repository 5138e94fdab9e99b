"""`ropecheck report` and `ropecheck schema`."""

import json
from pathlib import Path
from typing import Any

import click

from ropecheck.cli.reporting import allowed_growth, deliver, gated, prepare, report_options
from ropecheck.gate.merge import merge_shards
from ropecheck.gate.runfile import read_run, run_schema
from ropecheck.gate.trend import trend_of


@click.command()
@click.argument("paths", metavar="RUN.json...", nargs=-1, required=True)
@report_options
def report(paths: tuple[str, ...], **options: Any) -> None:
    """Show a stored run, merge its shards, or show a trend.

    Shards are merged, and all of them must be given. Of several whole runs, oldest first, the last
    is shown, with the run in which each case first got worse. The exit status is that run's.
    """
    growth = allowed_growth(options)
    baseline = prepare(options, {Path(path): f"the run file {path}" for path in paths})
    runs = [(path, read_run(path)) for path in paths]
    run, trend = runs[-1][1], None
    if any(each.shard and each.shard.count > 1 for _, each in runs):
        run = merge_shards(runs)
    elif len(runs) > 1:
        run, trend = trend_of(runs, growth=growth, allow_mismatch=options["allow_mismatch"])
    deliver(gated(run, baseline, growth, options), options, trend)


@click.command()
def schema() -> None:
    """Print the JSON Schema of a run file."""
    click.echo(json.dumps(run_schema(), indent=2))
