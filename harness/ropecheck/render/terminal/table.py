"""The table of a run's cases, and its histogram."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence

from rich.cells import cell_len
from rich.text import Text

from ropecheck.render.ranking import main_finding, worst_first
from ropecheck.render.rows import Row, rows_of
from ropecheck.render.summary import (
    STATUS_WORDS,
    call_failure,
    counted,
    counts_ulp,
    figure,
    share,
    words,
)
from ropecheck.render.terminal.layout import GAP, MIN_NAME_WIDTH, STATUS_STYLES, padded, paragraph
from ropecheck.render.text import printable
from ropecheck.results import HISTOGRAM_BINS, CaseResult, Distance, Run

# More rows than this of one kind are only counted, unless they have a fault or a regression.
MAX_ROUTINE_ROWS = 12
_BAR_WIDTH = 30
_STATUS_WIDTH = len("ERROR ")
_VERDICT_WIDTH = len("rounding")
# The bins up to the default contract's limit are shown even if they are empty.
_LEAST_BINS = HISTOGRAM_BINS.index("4") + 1
_LEGEND = (
    '"budget" is how far {actor} is from the exact result, as a multiple of the error that '
    "rounding can explain. Above 1 is a fault."
)
_LEGEND_OF_REFERENCE = ' "ref." is the same for the reference.'


def case_table(run: Run, width: int, verbose: bool) -> Iterator[Text]:
    """The worst rows first, each with its finding. A sweep keeps the order of its positions."""
    rows = rows_of(run) if run.command == "sweep" else worst_first(rows_of(run))
    shown, hidden = (rows, []) if verbose else _without_routine(rows)
    if shown:
        yield Text()
        yield from _laid_out(shown, run, width)
    if hidden:
        counts = Counter(_routine_kind(row) for row in hidden for _ in row.members)
        tally = ", ".join(
            f"{counted(count, words(run).noun)} {kind}" for kind, count in counts.items()
        )
        yield Text()
        yield from paragraph(f"{tally}; --verbose lists them.", width)
    if any(row.case.port_distance for row in shown):
        legend = _LEGEND.format(actor=words(run).actor) + _LEGEND_OF_REFERENCE * counts_ulp(run)
        yield Text()
        yield from (Text(line.plain, "dim") for line in paragraph(legend, width))


def _routine_kind(row: Row) -> str | None:
    """What to count a row as, if it need not be listed."""
    if row.regression:
        return None
    if row.case.failed:
        return "failed only by rounding" if row.case.verdict == "rounding" else None
    return STATUS_WORDS[row.case.status]


def _without_routine(rows: Sequence[Row]) -> tuple[list[Row], list[Row]]:
    """The rows to list, and those to count."""
    counts = Counter(map(_routine_kind, rows))
    many = {kind for kind, count in counts.items() if kind and count > MAX_ROUTINE_ROWS}
    return (
        [row for row in rows if _routine_kind(row) not in many],
        [row for row in rows if _routine_kind(row) in many],
    )


def _laid_out(rows: Sequence[Row], run: Run, width: int) -> Iterator[Text]:
    """Laid out by hand, as rich's table takes longer over a row than a case takes to check."""
    figures = [_figures(row.case, run) for row in rows]
    sizes = {head: max(len(head), *(len(each[head]) for each in figures)) for head in figures[0]}
    names = [printable(row.case.name) for row in rows]
    findings = [printable(_finding(row.case)) for row in rows]
    columns = [_VERDICT_WIDTH, *sizes.values(), max(map(len, findings))]
    beside_name = _STATUS_WIDTH + sum(len(GAP) + size for size in columns if size)
    room = max(MIN_NAME_WIDTH, min(max(map(cell_len, names)), width - beside_name))

    def line(status: str, name: str, verdict: str, cells: dict[str, str], finding: str) -> Text:
        return Text.assemble(
            (status.upper().ljust(_STATUS_WIDTH), STATUS_STYLES.get(status, "")),
            padded(name, room, _STATUS_WIDTH) + GAP,
            (verdict.ljust(_VERDICT_WIDTH), "red" if verdict == "fault" else ""),
            "".join(f"{GAP}{cell:>{sizes[head]}}" for head, cell in cells.items()),
            GAP + finding if finding else "",
        )

    heads = {head: head for head in sizes}
    header = line("", words(run).noun, "verdict", heads, "finding" * any(findings))
    header.stylize("bold")
    yield header
    for row, name, cells, finding in zip(rows, names, figures, findings, strict=True):
        status = "worse" if row.regression and not row.case.failed else row.case.status
        yield line(status, name, row.case.verdict or "–", cells, finding)


def _finding(case: CaseResult) -> str:
    if finding := main_finding(case):
        return finding.id
    return call_failure(case) if case.gave_no_output and case.verdict else ""


def _figures(case: CaseResult, run: Run) -> dict[str, str]:
    """By the heading of each column."""

    def score(value: float | None) -> str:
        return "inf" if value is None and case.measured else figure(value)

    def budget(distance: Distance | None) -> str:
        if distance is None:
            return figure(None)
        return "inf" if distance.rounding is None else share(distance.rounding)

    if not counts_ulp(run):
        return {"budget": budget(case.port_distance)}
    in_pairs = {"pair ULP": score(case.score)} if run.contract.metric == "pair-ulp" else {}
    return {
        "max ULP": score(case.max_ulp),
        **in_pairs,
        "budget": budget(case.port_distance),
        "ref.": budget(case.reference_distance),
    }


def histogram(counts: Sequence[int], unicode: bool) -> Iterator[Text]:
    if not any(counts):
        return
    yield Text()
    yield Text(f"{'ULP':>12}  {'elements':>13}  (logarithmic bars)", "bold")
    last = max(index for index, count in enumerate(counts) if count)
    bins = list(zip(HISTOGRAM_BINS, counts, strict=True))
    for label, count in bins[: max(last + 1, _LEAST_BINS)]:
        length = math.ceil(_BAR_WIDTH * (math.log1p(count) / math.log1p(max(counts))))
        yield Text(f"{label:>12}  {count:>13,}  {('█' if unicode else '#') * length}".rstrip())
