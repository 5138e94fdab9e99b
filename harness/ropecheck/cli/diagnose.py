"""`ropecheck diagnose`."""

from pathlib import Path
from typing import Any

import click
import msgspec

from ropecheck.cli.check_options import (
    contract_option,
    port_options,
    reference_option,
    select_option,
    settings_from,
    skip_options,
)
from ropecheck.cli.reporting import require_safe_outputs
from ropecheck.core.files import write_atomically
from ropecheck.options.file import find_settings_file
from ropecheck.render.diagnosis import print_diagnosis
from ropecheck.render.text import console
from ropecheck.run.diagnosis import run_diagnosis

_FILE = click.Path(path_type=Path, readable=False)


@click.command()
@click.argument("cases", metavar="[PATH]...", nargs=-1)
@port_options
@select_option
@skip_options
@contract_option
@reference_option
@click.option("--json", type=_FILE, metavar="FILE", help="Write the diagnosis.")
@click.option(
    "--save",
    type=_FILE,
    metavar="DIR|FILE",
    help="Shrink the failure, and save the smallest case that shows it.",
)
@click.option("--verbose", "-v", is_flag=True, help="Show the frequency of every pair.")
def diagnose(json: Path | None, save: Path | None, verbose: bool, **options: Any) -> None:
    """Name the fault in a port from its outputs alone.

    The port is probed on a model, on the cases at PATH, or else on the bundled cases.
    """
    settings = settings_from(**options)
    require_safe_outputs({"json": json}, find_settings_file(ignore=options["no_config"]), settings)
    diagnosis = run_diagnosis(settings, save)
    print_diagnosis(console(), diagnosis, verbose=verbose)
    if json is not None:
        write_atomically(json, msgspec.json.format(msgspec.json.encode(diagnosis)) + b"\n")
    raise SystemExit(diagnosis.exit_status)
