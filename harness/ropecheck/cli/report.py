"""`ropecheck report` and `ropecheck schema`."""

import json
from typing import Any

import click

from ropecheck.cli.check_options import no_config_option
from ropecheck.cli.reporting import (
    allowed_growth,
    deliver,
    open_gate,
    report_options,
    require_safe_outputs,
)
from ropecheck.errors import InputError
from ropecheck.gate.changes import Growth
from ropecheck.gate.merge import merge_shards
from ropecheck.gate.runfile import read_run, run_schema
from ropecheck.gate.trend import trend_of
from ropecheck.settings_file import find_settings_file


@click.command()
@click.argument("paths", metavar="RUN.json...", nargs=-1, required=True)
@report_options
@no_config_option
def report(paths: tuple[str, ...], **options: Any) -> None:
    """Show a stored run, merge its shards, or show a trend.

    Shards are merged, and all of them must be given. Of several whole runs, oldest first, the last
    is shown, with the run in which each case first got worse. The exit status is that run's.
    """
    file = find_settings_file(ignore=options["no_config"])
    growth = Growth.parse(allowed_growth(options, file))
    require_safe_outputs(options, file, paths)
    runs = [(path, read_run(path)) for path in paths]
    run, trend = runs[-1][1], None
    # Shard 1/1 is a matrix of one job if it comes alone, and a whole run in a trend.
    merging = any(each.shard and (each.shard.count > 1 or len(runs) == 1) for _, each in runs)
    if merging:
        run = merge_shards(runs)
    elif len(runs) > 1:
        run, trend = trend_of(runs, growth=growth, allow_mismatch=options["allow_mismatch"])
    # Shards that faced no gate face the one that the whole run would have.
    ungated = merging and run.comparison is None and run.command == "run"
    gate = open_gate(options, file, use_named=ungated)
    if gate is None and trend is None and options["allow_growth"] is not None:
        raise InputError("--allow-growth needs a baseline, or several runs")
    deliver(run if gate is None else gate.judge(run), options, trend)


@click.command()
def schema() -> None:
    """Print the JSON Schema of a run file."""
    click.echo(json.dumps(run_schema(), indent=2))
