"""What changed since a baseline, and over several runs, in plain text."""

from typing import NamedTuple

from ropecheck.render.rows import Group, group_changes, group_trends
from ropecheck.render.summary import counted, figure
from ropecheck.results import (
    CaseTrend,
    Change,
    ChangeKind,
    Comparison,
    Origin,
    Run,
    Standing,
    Trend,
)

_SHORT_COMMIT = 10
_FLOAT_DIGITS = 17


class ChangeLabel(NamedTuple):
    symbol: str
    word: str
    fails: bool


# The most serious first.
CHANGE_LABELS: dict[ChangeKind, ChangeLabel] = {
    "newly-failing": ChangeLabel("!", "newly failing", fails=True),
    "worse": ChangeLabel("^", "worse", fails=True),
    "missing": ChangeLabel("-", "missing", fails=True),
    "better": ChangeLabel("v", "better", fails=False),
    "new": ChangeLabel("+", "new", fails=False),
}


def by_kind(comparison: Comparison) -> dict[ChangeKind, list[Change]]:
    """The kinds that occur, the most serious first."""
    changes = comparison.changes
    found = {kind: [each for each in changes if each.kind == kind] for kind in CHANGE_LABELS}
    return {kind: changes for kind, changes in found.items() if changes}


def change_rows(run: Run) -> list[Group[Change]]:
    """The run's changes as they are listed: by kind, and with like layers together."""
    kinds = by_kind(run.comparison).values() if run.comparison else ()
    return [group for changes in kinds for group in group_changes(changes, run)]


def tally(comparison: Comparison) -> str:
    kinds = by_kind(comparison).items()
    counts = [f"{len(changes):,} {CHANGE_LABELS[kind].word}" for kind, changes in kinds]
    return ", ".join([*counts, f"{comparison.unchanged:,} unchanged"])


def sides(before: Standing | None, after: Standing | None) -> tuple[str, str]:
    """Both results in words, with as many digits as it takes to tell their scores apart."""
    old, new = (side.score if side else None for side in (before, after))
    scores = [figure(old), figure(new)]
    if old is not None and new is not None and old != new:
        for digits in range(4, _FLOAT_DIGITS + 1):
            if scores[0] == scores[1]:
                scores = [f"{old:,.{digits}g}", f"{new:,.{digits}g}"]
    return _side(before, scores[0]), _side(after, scores[1])


def _side(side: Standing | None, score: str) -> str:
    if side is None:
        return "absent"
    verdict = side.verdict if side.verdict != "match" else None
    shown = "∞" if side.unbounded else None if side.score is None else score
    return " ".join(filter(None, (side.status, verdict, shown)))


def sentence(change: Change, unit: str) -> str:
    """One change, for a reader who sees nothing else."""
    before, after = sides(change.before, change.after)
    word = CHANGE_LABELS[change.kind].word
    text = f"{word} against the baseline: was {before}, now {after} ({unit})"
    return f"{text}; {change.reason}" if change.reason else text


def short_commit(source: Origin | Run) -> str | None:
    """With uncommitted changes, it is marked as `git describe --dirty` marks it."""
    return source.commit and source.commit[:_SHORT_COMMIT] + "-dirty" * source.dirty


def commit_and_date(origin: Origin) -> str:
    """Such as "commit 1a2b3c4d5e on main, 2026-01-31 09:30 UTC"."""
    date = f"{origin.started:%Y-%m-%d %H:%M} UTC"
    if origin.commit is None:
        return date
    edits = "uncommitted changes after " if origin.dirty else ""
    branch = f" on {origin.branch}" if origin.branch else ""
    return f"{edits}commit {origin.commit[:_SHORT_COMMIT]}{branch}, {date}"


def run_name(origin: Origin) -> str:
    return f"{origin.label} ({commit_and_date(origin)})"


def worsened(trend: Trend) -> list[CaseTrend]:
    """The cases that got worse: the earliest first, and those that recovered last."""
    found = [case for case in trend.cases if case.first_worse is not None]
    return sorted(found, key=lambda case: (case.healed is not None, case.first_worse))


def trend_rows(trend: Trend, run: Run) -> list[tuple[int, Group[CaseTrend]]]:
    """What got worse as it is listed, each after the index of the run in which it first did."""
    return [(group.worst.first_worse or 0, group) for group in group_trends(worsened(trend), run)]


def first_worse(trend: Trend) -> int | None:
    """The index of the first run in which any case was worse."""
    return min((case.first_worse or 0 for case in worsened(trend)), default=None)


def still_worse_since(trend: Trend) -> int | None:
    """The index of the run that began the oldest regression which the last run still has."""
    lasting = [case for case in worsened(trend) if case.healed is None]
    return min((case.worse_again or case.first_worse or 0 for case in lasting), default=None)


def trend_tally(trend: Trend, noun: str) -> str:
    worse = worsened(trend)
    if not worse:
        return f"no {noun} got worse"
    healed = sum(case.healed is not None for case in worse)
    since = f", of which {healed:,} recovered" if healed else ""
    return f"{counted(len(worse), noun)} got worse{since}"


def since_then(case: CaseTrend, trend: Trend) -> str:
    """What became of a case after it first got worse. Empty if nothing changed."""
    if case.healed is not None:
        return f"recovered in {run_name(trend.origins[case.healed])}"
    if case.worse_again is not None:
        return f"recovered, but worse again since {run_name(trend.origins[case.worse_again])}"
    then, now = case.standings[case.first_worse or 0], case.standings[-1]
    return "" if now == then else f"in the last run: {sides(then, now)[1]}"
