"""`ropecheck matrix`."""

from collections.abc import Iterator, Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

import click

from ropecheck.cli import check_options as options
from ropecheck.cli.model_options import model_options, part_option
from ropecheck.cli.outputs import inputs_of
from ropecheck.cli.reporting import report_options, require_safe_outputs, take_report_options
from ropecheck.core.errors import InputError
from ropecheck.core.files import write_atomically
from ropecheck.options.file import find_settings_file
from ropecheck.render.matrix.terminal import print_matrix
from ropecheck.render.progress import progress_bar
from ropecheck.render.text import console, printable
from ropecheck.results.gate.gate import GateFlags
from ropecheck.run.matrix.baseline import admit, compare_matrices
from ropecheck.run.matrix.driver import DEFAULT_CONTRACT, fill_matrix
from ropecheck.run.matrix.file import matrix_as_json, merge_matrices, read_matrix
from ropecheck.run.matrix.memory import keep_freed_memory
from ropecheck.run.matrix.models import expand_models
from ropecheck.run.matrix.results import Matrix
from ropecheck.run.matrix.settings import MatrixSettings

_TAKE_SEVERAL = ("--model", "--port", "--dtype", "--merge")


class _SeveralValues(click.Command):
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


@click.command(cls=_SeveralValues)
@click.option(
    "--model",
    "models",
    metavar="MODEL...",
    multiple=True,
    help="As for `run`; or a directory of configs, a pattern such as 'qwen3*', or `presets` for "
    "all of those.",
)
@click.option(
    "--port",
    "ports",
    metavar="PORT...",
    multiple=True,
    help="As for `run`, or the name of a port in the settings file.  [default: numpy]",
)
@click.option(
    "--dtype",
    "dtypes",
    type=click.Choice(["float32", "float16", "bfloat16"]),
    multiple=True,
    help="The types to check each model in.  [default: float32]",
)
@model_options
@part_option
@options.calling_options
@options.operation_options
@options.no_config_option
@options.select_option
@options.skip_options
@options.contract_option_with(DEFAULT_CONTRACT)
@options.complete_option
@options.reference_option
@options.jobs_option
@options.shard_option
@options.diagnose_option
@click.option(
    "--merge",
    "saved",
    metavar="FILE...",
    multiple=True,
    help="Check nothing: show a matrix file, or join the files of all its shards.",
)
@report_options
def matrix(
    models: Sequence[str],
    ports: Sequence[str],
    dtypes: Sequence[str],
    saved: Sequence[str],
    **flags: Any,
) -> None:
    """Check many ports on many models, and show a grid.

    Each cell is one run. The flags that describe a port apply to every port; the settings file
    can give each its own.
    """
    reports = take_report_options(flags)
    file = find_settings_file(ignore=flags.pop("no_config"))
    of_file = MatrixSettings(file)
    if saved and any(value not in (None, ()) for value in (models, ports, dtypes, *flags.values())):
        raise InputError("--merge checks nothing, so it takes only the flags for reports")
    names = () if saved else expand_models(models or of_file.models)
    columns = {} if saved else of_file.ports(ports, names, flags)

    gate = GateFlags.among(reports)
    baseline_path = _baseline_path(gate, of_file.baseline)
    inputs = {Path(name): "a model's file" for name in names}
    inputs |= {Path(path): f"the matrix file {path}" for path in saved}
    for settings in columns.values():
        inputs |= inputs_of(settings)
    require_safe_outputs(reports, file._replace(baseline=of_file.baseline), None, inputs)
    baseline, rules = baseline_path and read_matrix(baseline_path), gate.rules(file)
    if baseline:
        admit(baseline, str(baseline_path), rules, columns)

    if saved:
        grid = merge_matrices([(path, read_matrix(path)) for path in saved])
    else:
        keep_freed_memory()
        with progress_bar("cells") as progress:
            grid = fill_matrix(names, dtypes or of_file.dtypes, columns, of_file.known, progress)
    if baseline:
        grid = compare_matrices(grid, baseline, str(baseline_path), rules)
    _deliver(grid, reports, file.path)


def _baseline_path(gate: GateFlags, named: Path | None) -> Path | None:
    if gate.no_baseline and gate.baseline is not None:
        raise InputError("give either --baseline or --no-baseline")
    if gate.baseline is not None:
        return Path(gate.baseline)
    if gate.no_baseline or named is None:
        gate.require_none_in_vain()
        return None
    if not named.exists():
        raise InputError(
            f"the baseline {named} does not exist; record it by adding --no-baseline --json {named}"
        )
    return named


def _deliver(grid: Matrix, reports: Mapping[str, Any], source: Path | None) -> None:
    """A report that cannot be written costs neither the others nor the verdict, but is exit 2."""
    problems = list(_write_reports(grid, reports))
    out = console()
    if source is not None:
        out.print(f"Settings from {printable(str(source))}", style="dim", soft_wrap=True)
    print_matrix(out, grid, verbose=reports["verbose"])
    if problems:
        raise InputError("; ".join(problems))
    raise SystemExit(grid.exit_status)


def _write_reports(grid: Matrix, reports: Mapping[str, Any]) -> Iterator[str]:
    """Yields what went wrong."""
    for form in ("json", "junit", "markdown", "html"):
        if reports[form] is not None:
            try:
                write_atomically(reports[form], _rendered(form, grid))
            except InputError as error:
                yield f"--{form} {error}"


def _rendered(form: str, grid: Matrix) -> str:
    """A renderer is imported only if it is used: that of HTML takes long to load."""
    if form == "json":
        return matrix_as_json(grid)
    render = getattr(import_module(f"ropecheck.render.matrix.{form}"), f"render_{form}")
    return str(render(grid))
