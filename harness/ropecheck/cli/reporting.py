"""The report flags of the commands that give a run. What a flag needs is imported if it is used."""

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NoReturn

import click

from ropecheck.cli.model_options import together
from ropecheck.core.errors import InputError
from ropecheck.core.files import write_atomically
from ropecheck.options.file import SettingsFile, find_settings_file
from ropecheck.options.settings import Settings
from ropecheck.render.terminal import print_run, print_verdict
from ropecheck.render.text import console, printable
from ropecheck.results import Run, Trend
from ropecheck.results.gate.gate import GateFlags, open_gate

_FORMATS = {
    "json": "Write the run file.",
    "junit": "Write JUnit XML.",
    "markdown": "Write a summary for a CI job or a pull request.",
    "html": "Write a report in one file that works offline.",
}
_FILE = click.Path(path_type=Path, readable=False)
report_options = together(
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
        help="Compare runs even if their contracts or references differ, or a trend's ports.",
    ),
    click.option(
        "--allow-missing",
        is_flag=True,
        help="Compare only the cases that this run has, as with -k.",
    ),
    *(
        click.option(f"--{name}", type=_FILE, metavar="FILE", help=text)
        for name, text in _FORMATS.items()
    ),
    click.option("--verbose", "-v", is_flag=True, help="Show every failure and change in full."),
)
_OF_GATE = ("baseline", "no_baseline", "allow_growth", "allow_mismatch", "allow_missing")


def take_report_options(options: dict[str, Any]) -> dict[str, Any]:
    """Remove the report flags from a command's options, and return them.

    `port` and `no_config`, which the gate needs as they were given, are copied.
    """
    reports = {name: options.pop(name) for name in (*_OF_GATE, *_FORMATS, "verbose")}
    return reports | {"port": options.get("port"), "no_config": options.get("no_config", False)}


def publish(
    make_run: Callable[[], Run],
    options: Mapping[str, Any],
    settings: Settings,
    inputs: Mapping[Path, str] | None = None,
) -> NoReturn:
    """Check the report flags, make the run, show and write it, and exit with its status.

    `inputs` are the files that the command reads beyond those in `settings`, each with what it is.
    """
    command = click.get_current_context().command.name or "run"
    file = find_settings_file(ignore=options["no_config"])
    require_safe_outputs(options, file, settings, inputs)
    flags = GateFlags.among(options)
    # The file's baseline is one of `run`: no other command has its cases.
    gate = open_gate(flags, file, use_named=command == "run")
    if gate is None:
        flags.require_none_in_vain()
    else:
        takes_a_port = command in ("run", "sweep")
        is_named = options["port"] is not None or "port" in file.values or not takes_a_port
        gate.admit(command, settings, port_is_named=is_named)
    run = make_run()
    deliver(run if gate is None else gate.judge(run), options, source=file.path)


def require_safe_outputs(
    options: Mapping[str, Any],
    file: SettingsFile,
    settings: Settings | None = None,
    inputs: Mapping[Path, str] | None = None,
) -> None:
    """Each output can be written, and spares the baselines, the settings file and every input."""
    reports = {f"--{name}": options[name] for name in _FORMATS if options.get(name) is not None}
    saved_case = click.get_current_context().params.get("save")
    if not reports and (saved_case is None or saved_case.is_dir()):
        return
    from ropecheck.cli.outputs import inputs_of, require_writable

    named = None if options.get("no_baseline") else file.baseline
    spared: dict[Path | None, str] = {
        options.get("baseline"): "the baseline",
        named: f"the baseline in {file.path}; to record a new one, add --no-baseline",
        file.path: "the settings file",
        Path("/dev/stdout"): "the file that standard output goes to; use a pipe, or another file",
    }
    known = {path: role for path, role in spared.items() if path is not None}
    of_settings = inputs_of(file.settings() if settings is None else settings)
    require_writable(reports, {**known, **of_settings, **(inputs or {})}, saved_case)


def deliver(
    run: Run, options: Mapping[str, Any], trend: Trend | None = None, source: Path | None = None
) -> NoReturn:
    """A report that cannot be written costs neither the others nor the verdict, but is exit 2."""
    problems = list(_write_reports(run, trend, options))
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
    if problems:
        raise InputError("; ".join(problems))
    raise SystemExit(run.exit_status)


def _write_reports(run: Run, trend: Trend | None, options: Mapping[str, Any]) -> Iterator[str]:
    """Yields what went wrong."""
    for name in _FORMATS:
        if options[name] is not None:
            try:
                write_atomically(options[name], _rendered(name, run, trend))
            except InputError as error:
                yield f"--{name} {error}"


def _rendered(form: str, run: Run, trend: Trend | None) -> str:
    if form == "json":
        from ropecheck.results.files import run_as_json

        return run_as_json(run)
    if form == "junit":
        from ropecheck.render.junit import render_junit

        return render_junit(run)
    if form == "markdown":
        from ropecheck.render.markdown import render_markdown

        return render_markdown(run, trend)
    from ropecheck.render.html import render_html

    return render_html(run, trend)
