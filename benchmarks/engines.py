"""Every preset against real engines: the tables of docs/engines.md.

    .ci/engines install
    python benchmarks/engines.py [--engine NAME]... [--model PRESET]...

Each engine's results are kept in benchmarks/engine_data. Only the engines that are named are
checked again; with --model, only on those presets. Then the page is written. It exits 1, and writes
no page, unless the failing cells are just those that engine_faults/faults.toml explains.
"""

import sys
from collections.abc import Iterator, Mapping, Sequence

import click
from engine_columns import ENGINES, check, prepare
from engine_page import rewrite_page
from engine_results import ROOT, Column, Fault, read_column, read_faults, write_column

from ropecheck.models import preset_names


def refresh(name: str, models: Sequence[str]) -> None:
    click.echo(f"Checking {name} on {len(models)} models", err=True)
    column, earlier = check(name, models), read_column(name)
    if earlier is not None and len(models) < len(preset_names()):
        if earlier.versions != column.versions:
            raise click.ClickException(f"{name} has other versions now: check it on all models")
        column.results = earlier.results | column.results
    write_column(name, column)


def loose_ends(columns: Mapping[str, Column], faults: Sequence[Fault]) -> Iterator[str]:
    """A fault that is not confirmed may be ropecheck's, so it must not be published."""
    for name in ENGINES:
        results = columns[name].results if name in columns else {}
        for model in sorted(set(preset_names()) - set(results)):
            yield f"{name} has not been checked on {model}"
        for model, result in results.items():
            listed = [fault for fault in faults if fault.covers(name, model)]
            dtypes = {dtype for fault in listed for dtype in fault.dtypes}
            is_explained = listed and dtypes >= set(result.failing_dtypes)
            if result.status == "error" or (result.status == "fail" and not is_explained):
                yield f"{name} on {model} is not explained: {result}"
            elif listed and result.status in ("pass", "partial"):
                yield f"{name} on {model} is listed as a fault, and passes"
    for fault in faults:
        column = columns.get(fault.engines[0])
        if fault.models and column and fault.id not in column.effects:
            yield f"{fault.engines[0]}'s script in engine_faults does not show {fault.id}"


def stored_columns() -> dict[str, Column]:
    return {name: column for name in ENGINES if (column := read_column(name))}


@click.command(help=__doc__)
@click.option("--engine", "named", type=click.Choice(list(ENGINES)), multiple=True)
@click.option("--model", "models", type=click.Choice(preset_names()), multiple=True, metavar="NAME")
def main(named: tuple[str, ...], models: tuple[str, ...]) -> None:
    prepare()
    for name in named or (ENGINES if models else ()):
        refresh(name, models or preset_names())
    columns, faults = stored_columns(), read_faults()
    if problems := list(loose_ends(columns, faults)):
        sys.exit("\n".join(problems))
    page = ROOT / "docs/engines.md"
    page.write_text(rewrite_page(page.read_text("utf-8"), columns, faults), "utf-8")


if __name__ == "__main__":
    main()
