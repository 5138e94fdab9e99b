"""A comparison with a baseline, and a trend, in the terminal."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rich.cells import cell_len
from rich.text import Text

from ropecheck.render.changes import (
    CHANGE_LABELS,
    ChangeLabel,
    change_rows,
    run_name,
    sides,
    since_then,
    tally,
    trend_rows,
    trend_tally,
)
from ropecheck.render.rows import rows_of
from ropecheck.render.summary import counted, words
from ropecheck.render.terminal.layout import MIN_NAME_WIDTH, padded, paragraph
from ropecheck.render.text import printable
from ropecheck.results import Run, Trend

MAX_ROWS = 20
_INDENT = " " * 4
_ON_MISSING = (
    "A case that the baseline has and this run lacks fails the gate, even if -k left it out. To "
    "compare only the cases that are here, add --allow-missing."
)


class _Line(NamedTuple):
    label: ChangeLabel
    name: str
    before: str
    after: str
    remark: str


def comparison_lines(run: Run, width: int, verbose: bool) -> Iterator[Text]:
    comparison = run.comparison
    if comparison is None:
        return
    yield Text()
    yield from paragraph(f"Against {comparison.baseline}: {tally(comparison)}", width)
    lines = [
        _Line(CHANGE_LABELS[change.kind], name, *sides(change.before, change.after), change.reason)
        for name, (change, *_) in change_rows(run)
    ]
    yield from _side_by_side(lines, run, width, verbose)
    # A failed case's command has been shown already, but not that of one that is only worse.
    only_worse = (row.case for row in rows_of(run) if row.regression and not row.case.failed)
    if rerun := next((case.rerun for case in only_worse if case.rerun), None):
        yield from (Text(), Text.assemble(("  rerun: ", "dim"), printable(rerun)))
    notes = list(comparison.notes)
    if any(change.kind == "missing" for change in comparison.changes):
        notes.append(_ON_MISSING)
    for note in notes:
        yield from (Text(), *paragraph(note, width))


def trend_lines(run: Run, trend: Trend, width: int, verbose: bool) -> Iterator[Text]:
    """`run` is the trend's last. The cases that got worse are grouped by the run where they did."""
    origins = trend.origins
    title = (
        f"Trend over {counted(len(origins), 'run')}, from {origins[0].label} to "
        f"{origins[-1].label}: {trend_tally(trend, words(run).noun)}"
    )
    yield from (Text(), *paragraph(title, width))
    lines = []
    for step, (name, (case, *_)) in trend_rows(trend, run):
        heading = f"first worse in run {step + 1}, {run_name(origins[step])}"
        label = CHANGE_LABELS["worse"]._replace(word=heading)
        before_and_after = sides(case.standings[step - 1], case.standings[step])
        lines.append(_Line(label, name, *before_and_after, since_then(case, trend)))
    yield from _side_by_side(lines, run, width, verbose)


def _side_by_side(lines: Sequence[_Line], run: Run, width: int, verbose: bool) -> Iterator[Text]:
    groups: dict[ChangeLabel, list[_Line]] = {}
    for line in lines:
        groups.setdefault(line.label, []).append(line._replace(name=printable(line.name)))
    if not groups:
        return
    heads = f"before ({run.contract.unit})", "after"
    left = max(len(heads[0]), *(len(line.before) for line in lines))
    right = max(len(line.after) for line in lines)
    longest = max(cell_len(line.name) for group in groups.values() for line in group)
    beside_name = len(_INDENT) + len(f"  {'':{left}}  {'':{right}}")
    room = max(MIN_NAME_WIDTH, min(longest, width - beside_name))
    yield Text()
    yield Text(f"{_INDENT}{words(run).noun:{room}}  {heads[0]:{left}}  {heads[1]}", "bold")
    for label, group in groups.items():
        style = "red" if label.fails else "green"
        yield Text(printable(label.word), style)
        shown = group if verbose else group[:MAX_ROWS]
        for line in shown:
            cells = f"{padded(line.name, room, len(_INDENT))}  {line.before:{left}}  {line.after}"
            yield Text.assemble((f"  {label.symbol} ", style), cells)
            if line.remark:
                yield from paragraph(line.remark, width, f"{_INDENT}  ")
        if len(group) > len(shown):
            yield Text(f"    and {len(group) - len(shown):,} more; --verbose shows them all.")
