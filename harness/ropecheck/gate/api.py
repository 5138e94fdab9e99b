"""Baselines, merging and trends, on runs or on the paths of run files."""

from collections.abc import Iterable
from pathlib import Path

from ropecheck.errors import InputError
from ropecheck.gate.baseline import Rules, with_baseline
from ropecheck.gate.changes import Growth
from ropecheck.gate.merge import merge_shards
from ropecheck.gate.runfile import read_run
from ropecheck.gate.trend import trend_of
from ropecheck.results import Run, Trend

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
    rules = Rules(_growth(allow_growth), allow_mismatch, allow_missing)
    label, earlier = _labelled(baseline, "the baseline")
    _, later = _labelled(run, "the run")
    return with_baseline(later, earlier, label, rules, is_file=not isinstance(baseline, Run))


def merge_runs(shards: Iterable[RunOrPath]) -> Run:
    """The whole run, from all of its shards in any order."""
    return merge_shards(_numbered(shards))


def run_trend(
    runs: Iterable[RunOrPath],
    *,
    allow_growth: str | float | None = None,
    allow_mismatch: bool = False,
) -> tuple[Run, Trend]:
    """The latest of `runs`, and when each case first got worse."""
    labelled = _numbered(runs)
    if not labelled:
        raise InputError("a trend needs at least one run")
    return trend_of(labelled, growth=_growth(allow_growth), allow_mismatch=allow_mismatch)


def _growth(given: str | float | None) -> Growth:
    return Growth.parse(None if given is None else str(given))


def _labelled(given: RunOrPath, label: str) -> tuple[str, Run]:
    return (label, given) if isinstance(given, Run) else (str(given), read_run(given))


def _numbered(runs: Iterable[RunOrPath]) -> list[tuple[str, Run]]:
    if isinstance(runs, str | Path):
        runs = [runs]
    return [_labelled(run, f"run {number}") for number, run in enumerate(runs, 1)]
