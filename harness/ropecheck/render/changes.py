"""What changed since a baseline, and over several runs: its words, and its terminal form."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from ropecheck.render.ranking import regressions
from ropecheck.render.summary import counted, figure, words
from ropecheck.render.terminal import MIN_NAME_WIDTH, padded, paragraph, print_lines, text_width
from ropecheck.render.text import printable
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

MAX_ROWS = 20
_INDENT = " " * 4
SHORT_COMMIT = 10
_FLOAT_DIGITS = 17


class Kind(NamedTuple):
    symbol: str
    word: str
    style: str
    fails: bool


KINDS: dict[ChangeKind, Kind] = {
    "newly-failing": Kind("!", "newly failing", "bold red", fails=True),
    "worse": Kind("^", "worse", "red", fails=True),
    "missing": Kind("-", "missing", "red", fails=True),
    "better": Kind("v", "better", "green", fails=False),
    "new": Kind("+", "new", "cyan", fails=False),
}


def grouped(comparison: Comparison) -> list[tuple[Kind, list[Change]]]:
    """The changes by kind, the gravest first."""
    groups = (
        (kind, [change for change in comparison.changes if change.kind == key])
        for key, kind in KINDS.items()
    )
    return [(kind, changes) for kind, changes in groups if changes]


def tally(comparison: Comparison) -> str:
    counts = [f"{len(changes):,} {kind.word}" for kind, changes in grouped(comparison)]
    return ", ".join([*counts, f"{comparison.unchanged:,} unchanged"])


def sides(before: Standing | None, after: Standing | None) -> tuple[str, str]:
    """Both standings in words, with as many digits as it takes to tell their scores apart."""
    old, new = (side.score if side else None for side in (before, after))
    scores = [figure(old), figure(new)]
    if old is not None and new is not None and old != new:
        for digits in range(4, _FLOAT_DIGITS + 1):
            if scores[0] == scores[1]:
                scores = [f"{old:,.{digits}g}", f"{new:,.{digits}g}"]
    return _words(before, scores[0]), _words(after, scores[1])


def _words(side: Standing | None, score: str) -> str:
    if side is None:
        return "absent"
    verdict = side.verdict if side.verdict != "match" else None
    shown = "∞" if side.unbounded else None if side.score is None else score
    return " ".join(filter(None, (side.status, verdict, shown)))


def sentence(change: Change, unit: str) -> str:
    """One change, for a reader who sees nothing else. It is plain text."""
    before, after = sides(change.before, change.after)
    text = f"{KINDS[change.kind].word} against the baseline: was {before}, now {after} ({unit})"
    return f"{text}; {change.reason}" if change.reason else text


def short_commit(origin: Origin) -> str | None:
    return origin.commit and origin.commit[:SHORT_COMMIT]


def whence(origin: Origin) -> str:
    """Such as "commit 1a2b3c4d5e on main, 2026-01-31 09:30 UTC"."""
    date = f"{origin.started:%Y-%m-%d %H:%M} UTC"
    if origin.commit is None:
        return date
    branch = f" on {origin.branch}" if origin.branch else ""
    return f"commit {short_commit(origin)}{branch}, {date}"


def named(origin: Origin) -> str:
    return f"{origin.label} ({whence(origin)})"


def worsened(trend: Trend) -> list[tuple[int, CaseTrend]]:
    """Each case that got worse after the index of that run: earliest first, healed ones last."""
    found = [(case.first_worse, case) for case in trend.cases if case.first_worse is not None]
    return sorted(found, key=lambda pair: (pair[1].healed is not None, pair[0]))


def first_bad_run(trend: Trend) -> int | None:
    """Where the oldest regression that has not healed began; if all have, where the first did."""
    worse = worsened(trend)
    lasting = [case.worse_again or step for step, case in worse if case.healed is None]
    return min(lasting or [step for step, _ in worse], default=None)


def trend_tally(trend: Trend, noun: str) -> str:
    worse = worsened(trend)
    if not worse:
        return f"no {noun} got worse"
    healed = sum(case.healed is not None for _, case in worse)
    since = f", of which {healed:,} healed" if healed else ""
    return f"{counted(len(worse), noun)} got worse{since}"


def since_then(case: CaseTrend, trend: Trend) -> str:
    """What became of a case after it first got worse. Empty if nothing did."""
    if case.healed is not None:
        return f"healed in {named(trend.origins[case.healed])}"
    if case.worse_again is not None:
        return f"recovered, but worse again since {named(trend.origins[case.worse_again])}"
    then, now = case.standings[case.first_worse or 0], case.standings[-1]
    return "" if now == then else f"in the last run: {sides(then, now)[1]}"


def print_comparison(console: Console, run: Run, *, verbose: bool = False) -> None:
    if run.comparison is None:
        return
    comparison, width = run.comparison, text_width(console)
    lines = [Text(), *paragraph(f"Against {comparison.baseline}: {tally(comparison)}", width)]
    rows = [
        _Row(kind, change.name, *sides(change.before, change.after), change.reason)
        for kind, changes in grouped(comparison)
        for change in changes
    ]
    lines += _side_by_side(rows, run, width, verbose)
    lines += _rerun_of_first_worse(run)
    notes = list(comparison.notes)
    if any(change.kind == "missing" for change in comparison.changes):
        notes.append(
            "A case that the baseline has and this run lacks fails the gate, even if -k left it "
            "out. To compare only the cases that are here, add --allow-missing."
        )
    for note in notes:
        lines += [Text(), *paragraph(note, width)]
    print_lines(console, lines)


def _rerun_of_first_worse(run: Run) -> list[Text]:
    """A failed case's command has been shown already, but not that of one that is only worse."""
    regressed = regressions(run)
    for case in run.cases:
        if case.rerun and not case.failed and (case.id, case.name) in regressed:
            return [Text(), Text.assemble(("  rerun: ", "dim"), printable(case.rerun))]
    return []


def print_trend(console: Console, run: Run, trend: Trend, *, verbose: bool = False) -> None:
    """`run` is the trend's last. The cases that got worse are grouped by the run where they did."""
    width, origins = text_width(console), trend.origins
    title = (
        f"Trend over {counted(len(origins), 'run')}, from {origins[0].label} to "
        f"{origins[-1].label}: {trend_tally(trend, words(run).noun)}"
    )
    rows = []
    for step, case in worsened(trend):
        kind = KINDS["worse"]._replace(
            word=f"first worse in run {step + 1}, {named(origins[step])}"
        )
        before_and_after = sides(case.standings[step - 1], case.standings[step])
        rows.append(_Row(kind, case.name, *before_and_after, since_then(case, trend)))
    table = _side_by_side(rows, run, width, verbose)
    print_lines(console, [Text(), *paragraph(title, width), *table])


class _Row(NamedTuple):
    kind: Kind
    name: str
    before: str
    after: str
    remark: str


def _side_by_side(rows: Sequence[_Row], run: Run, width: int, verbose: bool) -> Iterator[Text]:
    groups: dict[Kind, list[_Row]] = {}
    for row in rows:
        groups.setdefault(row.kind, []).append(row._replace(name=printable(row.name)))
    if not groups:
        return
    heads = f"before ({run.contract.unit})", "after"
    left = max(len(heads[0]), *(len(row.before) for row in rows))
    right = max(len(row.after) for row in rows)
    longest = max(cell_len(row.name) for group in groups.values() for row in group)
    beside_name = len(_INDENT) + len(f"  {'':{left}}  {'':{right}}")
    room = max(MIN_NAME_WIDTH, min(longest, width - beside_name))
    yield Text()
    yield Text(f"{_INDENT}{words(run).noun:{room}}  {heads[0]:{left}}  {heads[1]}", "bold")
    for kind, group in groups.items():
        yield Text(printable(kind.word), kind.style)
        shown = group if verbose else group[:MAX_ROWS]
        for row in shown:
            cells = f"{padded(row.name, room, len(_INDENT))}  {row.before:{left}}  {row.after}"
            yield Text.assemble((f"  {kind.symbol} ", kind.style), cells)
            if row.remark:
                yield from paragraph(row.remark, width, f"{_INDENT}  ")
        if len(group) > len(shown):
            yield Text(f"    and {len(group) - len(shown):,} more; --verbose shows them all.")
