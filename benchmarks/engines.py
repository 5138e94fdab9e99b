"""Every preset against real engines: the tables of docs/engines.md.

    .ci/engines install
    python benchmarks/engines.py [--engine NAME]... [--model PRESET]... [--results DIRECTORY]

Each engine's results are kept in a file. An engine is checked if it has none, or if it is named;
with --model, only on those presets. Then the page is written. It exits 1, and writes no page,
unless the failing cells are just those that engine_faults/faults.toml explains.
"""

import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import click
import msgspec
from engine_columns import ENGINES, HOME, ROOT, Column, Fault, check, prepare, read_faults
from engine_page import rewrite_page

from ropecheck.models import preset_names


def updated(name: str, path: Path, models: Sequence[str]) -> Column:
    """The engine's file, with these models checked afresh."""
    click.echo(f"Checking {name} on {len(models)} models", err=True)
    column = check(name, models)
    if path.exists() and len(models) < len(preset_names()):
        earlier = msgspec.json.decode(path.read_bytes(), type=Column)
        if earlier.versions != column.versions:
            raise click.ClickException(f"{name} has other versions now: check it on all models")
        column.cells += [cell for cell in earlier.cells if cell.model not in models]
    path.write_bytes(msgspec.json.encode(column))
    return column


def loose_ends(columns: Mapping[str, Column], faults: Sequence[Fault]) -> Iterator[str]:
    """A fault that is not confirmed may be ropecheck's, so it must not be published."""
    for name, column in columns.items():
        for model in set(preset_names()) - {cell.model for cell in column.cells}:
            yield f"{name} has not been checked on {model}"
        for cell in column.cells:
            is_listed = any(fault.covers(name, cell) for fault in faults)
            is_wrong = cell.status in ("fail", "error")
            if cell.status == "error" or (is_wrong and not is_listed):
                yield f"{name} on {cell.model} in {cell.dtype} is not explained: {cell.reason}"
            elif is_listed and cell.status == "pass":
                yield f"{name} on {cell.model} in {cell.dtype} is listed as a fault, and passes"
    for fault in faults:
        if fault.id not in columns[fault.engines[0]].effects:
            yield f"{fault.engines[0]}'s script in engine_faults does not show {fault.id}"


@click.command(help=__doc__)
@click.option("--engine", "named", type=click.Choice(list(ENGINES)), multiple=True)
@click.option("--model", "models", type=click.Choice(preset_names()), multiple=True, metavar="NAME")
@click.option(
    "--results", type=click.Path(path_type=Path, resolve_path=True), default=HOME / "results"
)
def main(named: tuple[str, ...], models: tuple[str, ...], results: Path) -> None:
    prepare()
    results.mkdir(parents=True, exist_ok=True)
    columns = {}
    for name in ENGINES:
        path = results / f"{name}.json"
        if not path.exists():
            columns[name] = updated(name, path, preset_names())
        elif name in named or (models and not named):
            columns[name] = updated(name, path, models or preset_names())
        else:
            columns[name] = msgspec.json.decode(path.read_bytes(), type=Column)
    faults = read_faults()
    if problems := list(loose_ends(columns, faults)):
        sys.exit("\n".join(problems))
    rewrite_page(ROOT / "docs/engines.md", columns, faults)


if __name__ == "__main__":
    main()
