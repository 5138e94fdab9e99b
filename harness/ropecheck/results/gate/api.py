"""Baselines, merging and trends from Python, on results or on the paths of their files."""

from collections.abc import Iterable
from pathlib import Path

from ropecheck.core.errors import InputError
from ropecheck.options.gate import GateOptions
from ropecheck.results import Report, Run, Trend
from ropecheck.results.files import read_run
from ropecheck.results.gate.gate import Gate
from ropecheck.results.merge import merge_reports
from ropecheck.results.trend import trend_of

RunOrPath = Run | str | Path


def compare_runs(
    run: RunOrPath,
    baseline: RunOrPath,
    *,
    allow_growth: str | float | None = None,
    allow_mismatch: bool = False,
    allow_missing: bool = False,
) -> Run:
    """`run` with its `comparison` against `baseline`. A regression clears `passed`."""
    options = GateOptions(
        allow_growth=allow_growth, allow_mismatch=allow_mismatch, allow_missing=allow_missing
    )
    if isinstance(baseline, Run):
        gate = Gate(Report.of(baseline), "the baseline", options)
    else:
        gate = Gate.of_file(str(baseline), options)
    return gate.judge(_labelled(run, "the run")[1]).run


def merge_runs(shards: Iterable[RunOrPath]) -> Run:
    """The whole run, from all of its shards in any order."""
    return merge_reports(_numbered(shards)).run


def run_trend(
    runs: Iterable[RunOrPath],
    *,
    allow_growth: str | float | None = None,
    allow_mismatch: bool = False,
    allow_missing: bool = False,
) -> tuple[Run, Trend]:
    """The latest of `runs`, and when each case first got worse."""
    labelled = _numbered(runs)
    if not labelled:
        raise InputError("a trend needs at least one run")
    options = GateOptions(
        allow_growth=allow_growth, allow_mismatch=allow_mismatch, allow_missing=allow_missing
    )
    return trend_of(labelled, options)


def _labelled(given: RunOrPath, label: str) -> tuple[str, Report]:
    if isinstance(given, Run):
        return label, Report.of(given)
    return str(given), Report.of(read_run(given))


def _numbered(runs: Iterable[RunOrPath]) -> list[tuple[str, Report]]:
    if isinstance(runs, str | Path):
        runs = [runs]
    return [_labelled(run, f"run {number}") for number, run in enumerate(runs, 1)]
