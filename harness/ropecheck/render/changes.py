"""What changed since a baseline, and over several runs: its words, and its terminal form."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from ropecheck.render.summary import counted, figure
from ropecheck.render.terminal import paragraph, print_lines
from ropecheck.render.text import printable
from ropecheck.results import Change, ChangeKind, Comparison, Run, Standing, Trend

MAX_ROWS = 20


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
        for digits in range(4, 18):
            if scores[0] == scores[1]:
                scores = [f"{old:,.{digits}g}", f"{new:,.{digits}g}"]
    return _words(before, scores[0]), _words(after, scores[1])


def _words(side: Standing | None, score: str) -> str:
    if side is None:
        return "absent"
    verdict = side.verdict if side.verdict != "match" else None
    return " ".join(filter(None, (side.status, verdict, None if side.score is None else score)))


def sentence(change: Change, unit: str) -> str:
    """One change, for a reader who sees nothing else. It is plain text."""
    before, after = sides(change.before, change.after)
    text = f"{KINDS[change.kind].word} against the baseline: was {before}, now {after} ({unit})"
    return f"{text}; {change.reason}" if change.reason else text


def print_comparison(console: Console, run: Run, *, verbose: bool = False) -> None:
    if run.comparison is None:
        return
    comparison, width = run.comparison, min(console.width, 100)
    lines = [Text(), *paragraph(f"Against {comparison.baseline}: {tally(comparison)}", width)]
    rows = [
        _Row(kind, change.name, *sides(change.before, change.after), change.reason)
        for kind, changes in grouped(comparison)
        for change in changes
    ]
    lines += _side_by_side(rows, run.contract.unit, width, verbose)
    notes = list(comparison.notes)
    if any(change.kind == "missing" for change in comparison.changes):
        notes.append(
            "A case that the baseline has and this run lacks fails the gate, even if -k left it "
            "out. To check only some cases, or other ones, add --no-baseline."
        )
    for note in notes:
        lines += [Text(), *paragraph(note, width)]
    print_lines(console, lines)


def print_trend(console: Console, run: Run, trend: Trend, *, verbose: bool = False) -> None:
    """`run` is the trend's last. The cases that got worse are grouped by the run where they did."""
    width = min(console.width, 100)
    worse = sorted(
        ((case.first_worse, case) for case in trend.cases if case.first_worse is not None),
        key=lambda pair: pair[0],
    )
    title = (
        f"Trend over {counted(len(trend.labels), 'run')}, from {trend.labels[0]} to "
        f"{trend.labels[-1]}: {counted(len(worse), 'case') if worse else 'no case'} got worse"
    )
    rows = []
    for step, case in worse:
        kind = KINDS["worse"]._replace(word=f"first worse in run {step + 1}, {trend.labels[step]}")
        then, now = case.standings[step], case.standings[-1]
        since = "" if now == then else f"in the last run: {sides(then, now)[1]}"
        rows.append(_Row(kind, case.name, *sides(case.standings[step - 1], then), since))
    table = _side_by_side(rows, run.contract.unit, width, verbose)
    print_lines(console, [Text(), *paragraph(title, width), *table])


class _Row(NamedTuple):
    kind: Kind
    name: str
    before: str
    after: str
    remark: str


def _side_by_side(rows: Sequence[_Row], unit: str, width: int, verbose: bool) -> Iterator[Text]:
    groups: dict[Kind, list[_Row]] = {}
    for row in rows:
        groups.setdefault(row.kind, []).append(row._replace(name=printable(row.name)))
    if not groups:
        return
    heads = f"before ({unit})", "after"
    left = max(len(heads[0]), *(len(row.before) for row in rows))
    right = max(len(row.after) for row in rows)
    longest = max(cell_len(row.name) for group in groups.values() for row in group)
    room = max(12, min(longest, width - 8 - left - right))
    yield Text()
    yield Text(f"    {'case':{room}}  {heads[0]:{left}}  {heads[1]}", "bold")
    for kind, group in groups.items():
        yield Text(printable(kind.word), kind.style)
        shown = group if verbose else group[:MAX_ROWS]
        for row in shown:
            spare = room - cell_len(row.name)
            gap = " " * spare if spare >= 0 else "\n" + " " * (room + 4)
            cells = f"{row.name}{gap}  {row.before:{left}}  {row.after}"
            yield Text.assemble((f"  {kind.symbol} ", kind.style), cells)
            if row.remark:
                yield from paragraph(row.remark, width, " " * 6)
        if len(group) > len(shown):
            yield Text(f"    and {len(group) - len(shown):,} more; --verbose shows them all.")
