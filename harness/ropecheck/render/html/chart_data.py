"""The figures that the page's scripts draw, as values that JSON can hold."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from ropecheck.render.changes import first_worse, run_name, short_commit, still_worse_since
from ropecheck.render.html.view import STATUSES
from ropecheck.render.summary import call_failure, words
from ropecheck.render.text import SYMBOLS, printable
from ropecheck.results import (
    CELL_LETTERS,
    HISTOGRAM_BINS,
    UNBOUNDED,
    CaseResult,
    CaseTrend,
    ErrorMap,
    Origin,
    Run,
    Standing,
    Trend,
)

# As in an `ErrorMap`, where None is unchecked; or "failed", for a call that gave no output.
Score = float | Literal["failed"] | None


class _Point(NamedTuple):
    position: float
    label: str
    score: Score


def of_run(run: Run, trend: Trend | None) -> dict[str, object]:
    key = ErrorMap(
        positions=(), by_position=(), pairs=0, pairs_per_column=0, unit=1, cells=(CELL_LETTERS,)
    )
    return {
        "contract": {"name": str(run.contract), "limit": run.contract.limit},
        "unit": run.contract.unit,
        "noun": words(run).noun,
        "unbounded": UNBOUNDED,
        "letters": dict(zip(CELL_LETTERS, key.grid()[0], strict=True)),
        "bins": HISTOGRAM_BINS,
        "histogram": run.histogram,
        "sweep": sweep_series(run),
        "trend": _trend(trend) if trend else None,
    }


def of_case(case: CaseResult, history: CaseTrend | None) -> dict[str, object]:
    return {
        "map": case.error_map,
        "histogram": case.histogram,
        "frequencies": case.frequencies,
        "history": history
        and {
            "scores": [_score(standing) for standing in history.standings],
            "firstWorse": history.first_worse,
            "stillWorse": history.worse_again,
        },
    }


def sweep_series(run: Run) -> list[dict[str, object]]:
    """A sweep's points, in one series for each layer type. Any other run has none."""
    series: dict[str, list[_Point]] = {}
    for case in run.cases if run.command == "sweep" else ():
        for point in _points(case):
            series.setdefault(case.series or "", []).append(point)
    return [
        {
            "name": printable(name) or "all layers",
            "points": [tuple(each) for each in sorted(points, key=lambda point: point.position)],
        }
        for name, points in series.items()
    ]


def _points(segment: CaseResult) -> Iterator[_Point]:
    """A segment that has no errors to draw gets one point, where it failed or was skipped."""
    if (errors := segment.error_map) is not None:
        for (low, high), score in zip(errors.positions, errors.by_position, strict=True):
            yield _Point(low, f"position {low}" + (f" to {high}" if high != low else ""), score)
    elif (position := segment.first_failing_position) is not None:
        yield _Point(position, printable(f"{segment.name}: {call_failure(segment)}"), "failed")
    elif (position := segment.first_unchecked_position) is not None:
        yield _Point(position, printable(segment.name), None)


def _trend(trend: Trend) -> dict[str, object]:
    runs = [[case.standings[index] for case in trend.cases] for index in range(len(trend.origins))]
    counts = [Counter(standing.status for standing in run if standing) for run in runs]
    return {
        "labels": [printable(run_name(origin)) for origin in trend.origins],
        "ticks": [_tick(origin) for origin in trend.origins],
        "firstWorse": first_worse(trend),
        "stillWorse": still_worse_since(trend),
        "statuses": [
            {"status": name, "symbol": SYMBOLS[name], "counts": [count[name] for count in counts]}
            for name in STATUSES
        ],
        "scores": [_worst(run) for run in runs],
    }


def _tick(origin: Origin) -> list[str]:
    """The lines under a run's place on an axis."""
    lines = (origin.label, short_commit(origin), f"{origin.started:%Y-%m-%d}")
    return [printable(line) for line in lines if line]


def _score(standing: Standing | None) -> Score:
    if standing is None:
        return None
    if standing.status == "error":
        return "failed"
    return UNBOUNDED if standing.unbounded else standing.score


def _worst(standings: Sequence[Standing | None]) -> Score:
    """A run in which a call crashed must not be drawn with the small errors of the others."""
    scores = [_score(standing) for standing in standings]
    if "failed" in scores:
        return "failed"
    return max((score for score in scores if isinstance(score, int | float)), default=None)
