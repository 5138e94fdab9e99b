"""The report flags of `run`, `sweep` and `report`, and what they do."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

import click
import msgspec

from ropecheck.cli.model_options import Command
from ropecheck.files import write_atomically
from ropecheck.render.terminal import print_run, print_verdict
from ropecheck.render.text import console
from ropecheck.results import Run


def report_options(command: Command) -> Command:
    command = click.option("--json", type=click.Path(path_type=Path), help="Write the run file.")(
        command
    )
    return click.option("--verbose", "-v", is_flag=True, help="Show every failure in full.")(
        command
    )


def publish(make_run: Callable[[], Run], options: dict[str, Any]) -> NoReturn:
    """Check the report flags, make the run, show and write it, and exit with its status."""
    run = make_run()
    if options["json"]:
        write_atomically(options["json"], msgspec.json.encode(run))
    print_run(console(), run, verbose=options["verbose"])
    print_verdict(console(), run)
    raise SystemExit(run.exit_status)


def take_report_options(options: dict[str, Any]) -> dict[str, Any]:
    """Remove the report flags from a command's options, and return them."""
    return {name: options.pop(name) for name in ("json", "verbose")}
