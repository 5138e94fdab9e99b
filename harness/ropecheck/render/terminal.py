"""A run in the terminal: a row for each case, the failures, a histogram, and one verdict."""

import math
import textwrap
from collections.abc import Iterator, Sequence

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from ropecheck.render.summary import breach, closing_lines, details, figure, headline, outcome
from ropecheck.render.text import printable
from ropecheck.results import HISTOGRAM_BINS, CaseResult, Run

MAX_DETAILED = 5
STATUS_STYLES = {
    "pass": "green",
    "fail": "bold red",
    "error": "bold red",
    "skip": "yellow",
    "xfail": "yellow",
}
_BAR_WIDTH = 30
_LEGEND = (
    "The last two columns are the port's and the reference's distance from the exact result, as "
    "shares of the error budget."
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


def print_run(console: Console, run: Run, *, verbose: bool = False) -> None:
    """Everything but the verdict, which `print_verdict` adds after any comparison."""
    width = min(console.width, 100)
    model = f", model {run.model}" if run.model else ""
    shard = f", shard {run.shard.index}/{run.shard.count}" if run.shard else ""
    title = f"Port {run.port} against reference {run.reference}{model}{shard}"
    lines = [*paragraph(title, width), Text(), *_table(run, width)]
    if any(case.port_distance for case in run.cases):
        lines += [Text(), *(Text(line.plain, "dim") for line in paragraph(_LEGEND, width))]
    lines += _failures(run, width, verbose)
    lines += _skips(run, width)
    lines += _histogram(run.histogram, console.encoding.startswith("utf"))
    print_lines(console, lines)


def print_verdict(console: Console, run: Run) -> None:
    width = min(console.width, 100)
    lines = [Text()]
    for line in closing_lines(run):
        lines += [*paragraph(line, width), Text()]
    if run.advice is not None:
        lines += [Text(f"    {printable(run.advice.flags)}", "bold"), Text()]
    style = "bold green" if run.passed else "bold red"
    lines += paragraph(headline(run), max(width, console.width), f"{outcome(run)} ", style)
    print_lines(console, lines)


def _table(run: Run, width: int) -> Iterator[Text]:
    """Laid out by hand, as rich's table takes longer over a row than a case takes to check."""
    scored = run.contract.metric == "pair-ulp"
    heads = ("max ULP", *["pair ULP"] * scored, "budget", "ref. budget"[: 4 if scored else 11])
    rows = [(case, _cells(case, scored)) for case in run.cases]
    sizes = [max(map(len, column)) for column in zip(heads, *(row for _, row in rows), strict=True)]
    names = [printable(case.name) for case in run.cases]
    room = max(
        12, min(max(map(cell_len, names), default=0), width - 16 - sum(sizes) - 2 * len(sizes))
    )

    def line(status: str, name: str, verdict: str, cells: Sequence[str], style: str) -> Text:
        figures = "".join(f"  {cell:>{size}}" for cell, size in zip(cells, sizes, strict=True))
        gap = " " * (room - cell_len(name)) if cell_len(name) <= room else "\n" + " " * (room + 6)
        return Text.assemble((f"{status:6}", style), f"{name}{gap}  {verdict:8}{figures}")

    header = line("", "segment" if run.command == "sweep" else "case", "verdict", heads, "")
    header.stylize("bold")
    yield header
    for name, (case, cells) in zip(names, rows, strict=True):
        yield line(
            case.status.upper(), name, case.verdict or "–", cells, STATUS_STYLES[case.status]
        )


def _cells(case: CaseResult, scored: bool) -> tuple[str, ...]:
    def shown(value: float | None, measured: object) -> str:
        return "inf" if value is None and measured else figure(value)

    measured = case.histogram and case.status != "skip"
    distances = (case.port_distance, case.reference_distance)
    return (
        shown(case.max_ulp, measured),
        *[shown(case.score, measured)] * scored,
        *(shown(distance.budget if distance else None, distance) for distance in distances),
    )


def _failures(run: Run, width: int, verbose: bool) -> Iterator[Text]:
    failed = [case for case in run.cases if case.failed]
    # What is diagnosed comes first, then faults. One example of a finding or of rounding will do.
    failed.sort(key=lambda case: (not case.findings, case.verdict == "rounding"))
    shown = failed
    if not verbose:
        firsts = {case.findings or case.id: case for case in reversed(failed)}
        examples = [case for case in failed if firsts[case.findings or case.id] is case]
        shown = [case for case in examples if case.verdict != "rounding"][:MAX_DETAILED]
        shown = failed if len(run.cases) <= MAX_DETAILED else shown or failed[:1]
    for case in shown:
        yield Text()
        label = f"{case.status.upper()} "
        yield from paragraph(f"{case.name}  {breach(case, run.contract)}", width, label, "bold red")
        for key, value in details(case, run.contract):
            label = f"  {key + ':':12}"
            if key == "rerun":
                yield Text.assemble((label, "dim"), printable(value))
            else:
                yield from paragraph(value, width, label, "dim")
    if len(failed) > len(shown):
        yield Text()
        yield Text(f"{len(failed) - len(shown)} more failed; --verbose shows them all.")


def _skips(run: Run, width: int) -> Iterator[Text]:
    reasons: dict[str, int] = {}
    for case in run.cases:
        if case.status in ("skip", "xfail"):
            why = case.reason if case.status == "skip" else f"known failure: {case.known_failure}"
            reasons[why or ""] = reasons.get(why or "", 0) + 1
    if unchecked := sum(case.unchecked for case in run.cases):
        reasons["elements are unchecked: the budget is too wide there, or the input not finite"] = (
            unchecked
        )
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
    for label, count in list(zip(HISTOGRAM_BINS, counts, strict=True))[: max(last, 4) + 1]:
        length = math.ceil(_BAR_WIDTH * (math.log1p(count) / math.log1p(max(counts))))
        yield Text(f"{label:>12}  {count:>13,}  {('█' if unicode else '#') * length}".rstrip())
