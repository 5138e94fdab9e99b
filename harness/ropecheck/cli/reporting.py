"""The report flags of `run`, `sweep` and `report`, and what they do."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NoReturn

import click

from ropecheck.cli.model_options import Command
from ropecheck.contract import Contract
from ropecheck.errors import InputError
from ropecheck.files import write_atomically
from ropecheck.gate.baseline import Terms, require_baseline, with_baseline
from ropecheck.gate.changes import NO_GROWTH, Growth
from ropecheck.gate.outputs import require_writable
from ropecheck.gate.runfile import read_run, write_run
from ropecheck.render.changes import print_comparison, print_trend
from ropecheck.render.terminal import print_run, print_verdict
from ropecheck.render.text import console, printable
from ropecheck.results import Run, Trend
from ropecheck.settings_file import find_settings_file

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
    inputs = {file.path: "the settings file"} if file.path else {}
    named = None if options["no_baseline"] else file.baseline
    if named is not None:
        inputs[named] = f"the baseline in {file.path}; to record a new one, add --no-baseline"
    # The file's baseline is one of `run`: a sweep has none of its cases.
    path = options["baseline"] or (named if command == "run" else None)
    if path is None and options["allow_growth"] is not None:
        raise InputError("--allow-growth needs a baseline")
    options = options | {"baseline": path}
    growth = allowed_growth(options, file.growth)
    baseline = prepare(options, inputs)
    if baseline is not None:
        from ropecheck.run.references import reference_name

        settings = file.settings(**options["check"])
        contract = Contract.parse(settings.contract)
        # A port may also ask for tables itself, which shows only once it is loaded.
        terms = Terms(command, contract, reference_name(settings), settings.tables or None)
        require_baseline(baseline, str(path), terms, options["allow_mismatch"])
    run = gated(make_run(), baseline, growth, options)
    deliver(run, options, source=file.path)


def allowed_growth(options: Mapping[str, Any], default: Growth | None = None) -> Growth:
    text = options["allow_growth"]
    return (default or NO_GROWTH) if text is None else Growth.parse(text)


def prepare(options: Mapping[str, Any], inputs: Mapping[Path, str]) -> Run | None:
    """Check the output paths, which must spare `inputs` and the baseline, and read that."""
    path = options["baseline"]
    if path is not None and options["no_baseline"]:
        raise InputError("give either --baseline or --no-baseline")
    outputs = {f"--{name}": options[name] for name in _FORMATS if options[name] is not None}
    saved = click.get_current_context().params.get("save")  # a sweep's case file, or its directory
    if saved is not None and not saved.is_dir():
        outputs["--save"] = saved
    require_writable(outputs, ({path: "the baseline"} if path else {}) | dict(inputs))
    return None if path is None else read_run(path)


def gated(run: Run, baseline: Run | None, growth: Growth, options: Mapping[str, Any]) -> Run:
    if baseline is None:
        return run
    label, mismatch = str(options["baseline"]), options["allow_mismatch"]
    return with_baseline(run, baseline, label, growth=growth, allow_mismatch=mismatch)


def deliver(
    run: Run, options: Mapping[str, Any], trend: Trend | None = None, source: Path | None = None
) -> NoReturn:
    """The files come first, so that a pipe that closes early costs none of them."""
    _write_reports(run, trend, options)
    out, verbose = console(), options["verbose"]
    if source is not None:
        out.print(f"Settings from {printable(str(source))}", style="dim", soft_wrap=True)
    print_run(out, run, verbose=verbose)
    if trend is not None:
        print_trend(out, run, trend, verbose=verbose)
    print_comparison(out, run, verbose=verbose)
    print_verdict(out, run)
    raise SystemExit(run.exit_status)


def _write_reports(run: Run, trend: Trend | None, options: Mapping[str, Any]) -> None:
    if options["json"]:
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
