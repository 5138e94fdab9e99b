"""The figures that the page's scripts draw, as values that JSON can hold."""

from collections import Counter

from ropecheck.render.changes import first_bad_run, named, short_commit
from ropecheck.render.html.view import SYMBOLS
from ropecheck.render.summary import words
from ropecheck.render.text import printable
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
        "sweep": _sweep(run) if run.command == "sweep" else None,
        "trend": _trend(trend) if trend else None,
    }


def of_case(case: CaseResult, history: CaseTrend | None) -> dict[str, object]:
    return {
        "map": case.error_map,
        "histogram": case.histogram,
        "frequencies": case.frequencies,
        "history": [_score(standing) for standing in history.standings] if history else None,
        "firstWorse": history.first_worse if history else None,
    }


def _sweep(run: Run) -> list[dict[str, object]]:
    """A series for each layer type, of `(lowest position, highest position, score)`."""
    series: dict[str, list[tuple[float, float, float | None]]] = {}
    for case in run.cases:
        if (errors := case.error_map) is not None:
            points = series.setdefault(case.series or "", [])
            rows = zip(errors.positions, errors.by_position, strict=True)
            points += [(low, high, score) for (low, high), score in rows]
    return [
        {
            "name": printable(name) or "all layers",
            "points": sorted(points, key=lambda point: point[0]),
        }
        for name, points in series.items()
    ]


def _trend(trend: Trend) -> dict[str, object]:
    runs = [[case.standings[index] for case in trend.cases] for index in range(len(trend.origins))]
    counts = [Counter(standing.status for standing in run if standing) for run in runs]
    scores = [[score for score in map(_score, run) if score is not None] for run in runs]
    return {
        "labels": [printable(named(origin)) for origin in trend.origins],
        "ticks": [_tick(origin) for origin in trend.origins],
        "firstWorse": first_bad_run(trend),
        "statuses": [
            {"status": status, "symbol": symbol, "counts": [count[status] for count in counts]}
            for status, symbol in SYMBOLS.items()
        ],
        "largest": [max(run, default=None) for run in scores],
    }


def _tick(origin: Origin) -> list[str]:
    """The lines under a run's place on an axis."""
    lines = (origin.label, short_commit(origin), f"{origin.started:%Y-%m-%d}")
    return [printable(line) for line in lines if line]


def _score(standing: Standing | None) -> float | None:
    """As in an `ErrorMap`."""
    if standing is None:
        return None
    return UNBOUNDED if standing.unbounded else standing.score
