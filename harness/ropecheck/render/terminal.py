"""A run in the terminal: a row for each case, the failures, a histogram, and one verdict."""

import math
import textwrap
from collections.abc import Iterator, Sequence

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from ropecheck.render.conclusions import conclusions, remarks
from ropecheck.render.details import details
from ropecheck.render.ranking import troubled
from ropecheck.render.rows import rows_of
from ropecheck.render.summary import (
    WHY_UNCHECKED,
    breach,
    excuses,
    figure,
    headline,
    outcome,
    share,
    title,
    unchecked_elements,
    words,
)
from ropecheck.render.text import printable
from ropecheck.results import HISTOGRAM_BINS, CaseResult, Distance, Run

MAX_DETAILED = 5
STATUS_STYLES = {
    "pass": "green",
    "fail": "bold red",
    "error": "bold red",
    "skip": "yellow",
    "xfail": "yellow",
    "worse": "red",
}
_BAR_WIDTH = 30
_MAX_WIDTH = 100
MIN_NAME_WIDTH = 12
_STATUS_WIDTH = len("ERROR ")
_VERDICT_WIDTH = len("rounding")
_GAP = "  "
# The bins up to the default contract's limit are shown even if they are empty.
_LEAST_BINS = HISTOGRAM_BINS.index("4") + 1
_LEGEND = (
    "The last two columns are how far the {label} and the reference are from the exact result, as "
    "shares of the error budget. Above 1 is more than rounding explains."
)
_LEGEND_WITHOUT_ULP = (
    "The last column is how far the {label} is from the exact result, as a share of the error "
    "budget. Above 1 is more than rounding explains."
)


def print_lines(console: Console, lines: Sequence[Text]) -> None:
    """Lines are never broken, so that a command can be copied and a pipe can be searched."""
    console.print(Text("\n").join(lines), soft_wrap=True)


def paragraph(text: str, width: int, first: str = "", style: str = "") -> Iterator[Text]:
    """`text` wrapped under a hanging label."""
    lines = textwrap.wrap(
        printable(text), max(width - len(first), 20), break_long_words=False, break_on_hyphens=False
    )
    for index, line in enumerate(lines or [""]):
        yield Text.assemble((" " * len(first) if index else first, style), line)


def text_width(console: Console) -> int:
    return min(console.width, _MAX_WIDTH)


def print_run(console: Console, run: Run, *, verbose: bool = False) -> None:
    """Everything but the verdict, which `print_verdict` adds after any comparison."""
    width = text_width(console)
    # An audit knows its input only to a few ULP, so there a distance in ULP would mislead.
    with_ulp = verbose or run.command != "audit" or run.contract.metric in ("ulp", "pair-ulp")
    lines = [*paragraph(title(run), width), Text(), *_table(run, width, with_ulp)]
    if any(case.port_distance for case in run.cases):
        text = _LEGEND if with_ulp else _LEGEND_WITHOUT_ULP
        legend = paragraph(text.format(label=words(run).label), width)
        lines += [Text(), *(Text(line.plain, "dim") for line in legend)]
    lines += _failures(run, width, verbose)
    lines += _skips(run, width)
    if with_ulp:
        lines += _histogram(run.histogram, console.encoding.startswith("utf"))
    print_lines(console, lines)


def print_verdict(console: Console, run: Run, *, findings: bool = True) -> None:
    """A terminal is read from its end, so the remarks come first, and the verdict is one line."""
    width = text_width(console)
    lines = [Text()]
    for remark in remarks(run):
        wrapped = list(paragraph(str(remark), width))
        wrapped[0].stylize("yellow", 0, len(remark.label) + 1)
        lines += [*wrapped, Text()]
    for line in conclusions(run, findings=findings):
        lines += [*paragraph(line, width), Text()]
    if run.advice is not None:
        lines += [Text(f"    {printable(run.advice.flags)}", "bold"), Text()]
    style = "bold green" if run.exit_status == 0 else "bold red"
    lines.append(Text.assemble((f"{outcome(run)} ", style), printable(headline(run))))
    print_lines(console, lines)


def _table(run: Run, width: int, with_ulp: bool) -> Iterator[Text]:
    """Laid out by hand, as rich's table takes longer over a row than a case takes to check."""
    in_pair_ulp = run.contract.metric == "pair-ulp"
    heads = ["max ULP", "budget", "ref. budget"]
    if in_pair_ulp:
        heads = ["max ULP", "pair ULP", "budget", "ref."]
    shown = rows_of(run)
    rows = [_cells(row.case, in_pair_ulp) for row in shown]
    if not with_ulp:
        column = heads.index("budget")
        heads, rows = [heads[column]], [[row[column]] for row in rows]
    sizes = [max(map(len, column)) for column in zip(heads, *rows, strict=True)]
    names = [printable(row.case.name) for row in shown]
    beside_name = _STATUS_WIDTH + sum(len(_GAP) + size for size in (_VERDICT_WIDTH, *sizes))
    longest = max(map(cell_len, names), default=0)
    room = max(MIN_NAME_WIDTH, min(longest, width - beside_name))

    def line(status: str, name: str, verdict: str, cells: Sequence[str]) -> Text:
        figures = "".join(f"{_GAP}{cell:>{size}}" for cell, size in zip(cells, sizes, strict=True))
        return Text.assemble(
            (status.upper().ljust(_STATUS_WIDTH), STATUS_STYLES.get(status, "")),
            padded(name, room, _STATUS_WIDTH) + _GAP,
            (verdict.ljust(_VERDICT_WIDTH), "red" if verdict == "fault" else ""),
            figures,
        )

    header = line("", words(run).noun, "verdict", heads)
    header.stylize("bold")
    yield header
    for name, row, cells in zip(names, shown, rows, strict=True):
        case = row.case
        only_worse = not case.failed and row.regression
        yield line("worse" if only_worse else case.status, name, case.verdict or "–", cells)


def padded(name: str, room: int, indent: int) -> str:
    """`name` in a column that starts at `indent`. After a longer one the row goes on below."""
    spare = room - cell_len(name)
    return name + (" " * spare if spare >= 0 else "\n" + " " * (indent + room))


def _cells(case: CaseResult, in_pair_ulp: bool) -> list[str]:
    def score(value: float | None) -> str:
        return "inf" if value is None and case.measured else figure(value)

    def budget(distance: Distance | None) -> str:
        if distance is None:
            return figure(None)
        return "inf" if distance.rounding is None else share(distance.rounding)

    scores = [case.max_ulp, case.score] if in_pair_ulp else [case.max_ulp]
    return [*map(score, scores), budget(case.port_distance), budget(case.reference_distance)]


def _failures(run: Run, width: int, verbose: bool) -> Iterator[Text]:
    cases = troubled(run)
    shown = cases if verbose or len(run.cases) <= MAX_DETAILED else _examples(cases)
    for case in shown:
        yield Text()
        label = f"{case.status.upper()} " if case.failed else "FAULT "
        yield from paragraph(f"{case.name}  {breach(case, run.contract)}", width, label, "bold red")
        for key, value in details(case, run):
            label = f"  {key + ':':12}"
            if key == "rerun":
                yield Text.assemble((label, "dim"), printable(value))
            else:
                yield from paragraph(value, width, label, "dim")
    if len(cases) > len(shown):
        what = "failed" if all(case.failed for case in cases) else "failed or have a fault"
        yield Text()
        yield Text(f"{len(cases) - len(shown):,} more {what}; --verbose shows them all.")


def _examples(cases: Sequence[CaseResult]) -> list[CaseResult]:
    """The first case with each set of findings; or one case, if all differ only by rounding."""
    firsts: dict[object, CaseResult] = {}
    for case in cases:
        if case.verdict != "rounding":
            firsts.setdefault(case.findings or case.id, case)
    return list(firsts.values())[:MAX_DETAILED] or list(cases[:1])


def _skips(run: Run, width: int) -> Iterator[Text]:
    reasons = excuses(run)
    if count := unchecked_elements(run):
        reasons[f"elements are unchecked: {WHY_UNCHECKED}"] = count
    if reasons:
        yield Text()
    for reason, count in reasons.items():
        yield from paragraph(reason, width, f"{count:5,} × ", "yellow")


def _histogram(counts: Sequence[int], unicode: bool) -> Iterator[Text]:
    if not any(counts):
        return
    yield Text()
    yield Text(f"{'ULP':>12}  {'elements':>13}  (logarithmic bars)", "bold")
    last = max(index for index, count in enumerate(counts) if count)
    for label, count in list(zip(HISTOGRAM_BINS, counts, strict=True))[
        : max(last + 1, _LEAST_BINS)
    ]:
        length = math.ceil(_BAR_WIDTH * (math.log1p(count) / math.log1p(max(counts))))
        yield Text(f"{label:>12}  {count:>13,}  {('█' if unicode else '#') * length}".rstrip())
