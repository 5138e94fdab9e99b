"""`ropecheck report` and `ropecheck schema`."""

import json
from pathlib import Path
from typing import Any

import click
import msgspec

from ropecheck.cli.check_options import no_config_option
from ropecheck.cli.reporting import deliver, report_options, require_safe_outputs
from ropecheck.options.file import find_settings_file
from ropecheck.results.files import read_run, run_schema
from ropecheck.results.gate.gate import GateFlags, open_gate
from ropecheck.results.merge import merge_shards
from ropecheck.results.trend import trend_of


@click.command()
@click.argument("paths", metavar="RUN.json...", nargs=-1, required=True)
@click.option(
    "--complete/--no-complete",
    default=None,
    help="Fail if a case was skipped or an element unchecked.  [default: as the run was made]",
)
@report_options
@no_config_option
def report(paths: tuple[str, ...], complete: bool | None, **options: Any) -> None:
    """Show a stored run, merge its shards, or show a trend.

    Shards are merged, and all of them must be given. Of several whole runs, in any order, the
    latest is shown, with the run in which each case first got worse. The exit status is that run's.
    """
    file = find_settings_file(ignore=options["no_config"])
    flags = GateFlags.among(options)
    rules = flags.rules(file)
    require_safe_outputs(options, file, inputs={Path(p): f"the run file {p}" for p in paths})
    runs = [(path, read_run(path)) for path in paths]
    run, trend = runs[-1][1], None
    # Shard 1/1 is a matrix of one job if it comes alone, and a whole run in a trend.
    merging = any(each.shard and (each.shard.count > 1 or len(runs) == 1) for _, each in runs)
    if merging:
        run = merge_shards(runs)
    elif len(runs) > 1:
        run, trend = trend_of(runs, growth=rules.growth, allow_mismatch=rules.allow_mismatch)
    if complete is not None:
        run = msgspec.structs.replace(run, complete=complete).settled()
    # Shards that faced no gate face the one that the whole run would have.
    ungated = merging and run.comparison is None and run.command == "run"
    gate = open_gate(flags, file, use_named=ungated)
    if gate is None and trend is None:
        flags.require_none_in_vain()
    deliver(run if gate is None else gate.judge(run), options, trend)


@click.command()
def schema() -> None:
    """Print the JSON Schema of a run file."""
    click.echo(json.dumps(run_schema(), indent=2))
