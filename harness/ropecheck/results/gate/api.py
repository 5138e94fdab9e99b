"""Baselines, merging and trends, on runs or on the paths of run files."""

from collections.abc import Iterable
from pathlib import Path

from ropecheck.core.errors import InputError
from ropecheck.results import Run, Trend
from ropecheck.results.files import read_run
from ropecheck.results.gate.baseline import Rules, with_baseline
from ropecheck.results.gate.changes import Growth
from ropecheck.results.merge import merge_shards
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
