"""The report flags of `run`, `sweep` and `report`. What a flag needs is imported if it is given."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import click

from ropecheck.cli.model_options import Command
from ropecheck.errors import InputError
from ropecheck.files import write_atomically
from ropecheck.render.terminal import print_run, print_verdict
from ropecheck.render.text import console, printable
from ropecheck.results import Run, Trend
from ropecheck.settings_file import SettingsFile, find_settings_file

if TYPE_CHECKING:
    from ropecheck.gate.gate import Gate

_FORMATS = {
    "json": "Write the run file.",
    "junit": "Write JUnit XML.",
    "markdown": "Write a summary for a CI job or a pull request.",
    "html": "Write a report in one file that works offline.",
}
_FILE = click.Path(path_type=Path, readable=False)
_OPTIONS = (
    click.option(
        "--baseline",
        type=_FILE,
        metavar="RUN.json",
        help="Fail if a case is worse than in this run, or missing.",
    ),
    click.option(
        "--no-baseline", is_flag=True, help="Ignore the baseline that the settings file names."
    ),
    click.option(
        "--allow-growth",
        metavar="N|N%",
        help="How far a case's score may rise, in the contract's unit or in percent.  [default: 0]",
    ),
    click.option(
        "--allow-mismatch",
        is_flag=True,
        help="Compare runs even if their contracts or references differ.",
    ),
    *(
        click.option(f"--{name}", type=_FILE, metavar="FILE", help=text)
        for name, text in _FORMATS.items()
    ),
    click.option("--verbose", "-v", is_flag=True, help="Show every failure and change in full."),
)
_NAMES = ("baseline", "no_baseline", "allow_growth", "allow_mismatch", *_FORMATS, "verbose")
_OF_TERMS = ("port", "contract", "reference", "cc", "cflags", "tables")


def report_options(command: Command) -> Command:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def take_report_options(options: dict[str, Any]) -> dict[str, Any]:
    """Remove the report flags from a command's options, and return them.

    The flags that decide which baselines fit are returned too, under `check`, but not removed.
    """
    reports = {name: options.pop(name) for name in _NAMES}
    check = {name: options.get(name) for name in _OF_TERMS}
    return reports | {"check": check, "no_config": options.get("no_config", False)}


def publish(make_run: Callable[[], Run], options: dict[str, Any]) -> NoReturn:
    """Check the report flags, make the run, show and write it, and exit with its status."""
    command = click.get_current_context().command.name or "run"
    file = find_settings_file(ignore=options["no_config"])
    require_safe_outputs(options, file)
    # The file's baseline is one of `run`: a sweep has none of its cases.
    gate = open_gate(options, file, use_named=command == "run")
    if gate is not None:
        gate.admit(command, file.settings(**options["check"]))
    elif options["allow_growth"] is not None:
        raise InputError("--allow-growth needs a baseline")
    run = make_run()
    deliver(run if gate is None else gate.judge(run), options, source=file.path)


def require_safe_outputs(
    options: Mapping[str, Any], file: SettingsFile, runs: Sequence[str] = ()
) -> None:
    """Each output can be written, and spares the baselines, the settings file and `runs`."""
    outputs = {f"--{name}": options[name] for name in _FORMATS if options.get(name) is not None}
    saved = click.get_current_context().params.get("save")  # a sweep's case file, or its directory
    if saved is not None and not saved.is_dir():
        outputs["--save"] = saved
    if not outputs:
        return
    from ropecheck.gate.outputs import require_writable

    named = None if options.get("no_baseline") else file.baseline
    inputs: dict[Path | None, str] = {
        options.get("baseline"): "the baseline",
        named: f"the baseline in {file.path}; to record a new one, add --no-baseline",
        file.path: "the settings file",
        Path("/dev/stdout"): "the file that standard output goes to; use a pipe, or another file",
        **{Path(path): f"the run file {path}" for path in runs},
    }
    require_writable(outputs, {path: role for path, role in inputs.items() if path is not None})


def allowed_growth(options: Mapping[str, Any], file: SettingsFile) -> str | None:
    given: str | None = options["allow_growth"]
    return file.growth if given is None else given


def open_gate(options: Mapping[str, Any], file: SettingsFile, *, use_named: bool) -> "Gate | None":
    """`use_named` lets the settings file's baseline stand in for `--baseline`."""
    path = options["baseline"]
    if options["no_baseline"]:
        if path is not None:
            raise InputError("give either --baseline or --no-baseline")
        return None
    if path is None and use_named and (path := file.baseline) and not path.exists():
        raise InputError(
            f"{file.path}: the baseline {path} does not exist; record it by adding "
            f"--no-baseline --json {path}"
        )
    if path is None:
        return None
    from ropecheck.gate.gate import Gate

    return Gate.read(path, allowed_growth(options, file), allow_mismatch=options["allow_mismatch"])


def deliver(
    run: Run, options: Mapping[str, Any], trend: Trend | None = None, source: Path | None = None
) -> NoReturn:
    """The files come first, so that a pipe that closes early costs none of them."""
    _write_reports(run, trend, options)
    out, verbose = console(), options["verbose"]
    if source is not None:
        out.print(f"Settings from {printable(str(source))}", style="dim", soft_wrap=True)
    print_run(out, run, verbose=verbose)
    if trend is not None or run.comparison is not None:
        from ropecheck.render.changes import print_comparison, print_trend

        if trend is not None:
            print_trend(out, run, trend, verbose=verbose)
        print_comparison(out, run, verbose=verbose)
    print_verdict(out, run)
    raise SystemExit(run.exit_status)


def _write_reports(run: Run, trend: Trend | None, options: Mapping[str, Any]) -> None:
    if options["json"]:
        from ropecheck.gate.runfile import write_run

        write_run(run, options["json"])
    if options["junit"]:
        from ropecheck.render.junit import render_junit

        write_atomically(options["junit"], render_junit(run))
    if options["markdown"]:
        from ropecheck.render.markdown import render_markdown

        write_atomically(options["markdown"], render_markdown(run, trend))
    if options["html"]:
        from ropecheck.render.html import render_html

        write_atomically(options["html"], render_html(run, trend))
