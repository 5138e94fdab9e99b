"""One run in the terminal.

A terminal is read from its end and a log from its start, so the answer stands in both places.
"""

from collections.abc import Iterable, Iterator, Sequence

from rich.console import Console
from rich.text import Text

from ropecheck.render.conclusions import answer, conclusions, next_steps, remarks
from ropecheck.render.details import details
from ropecheck.render.findings import finding_details
from ropecheck.render.plain import MAX_DETAILED, label
from ropecheck.render.ranking import failures, leading_findings
from ropecheck.render.summary import (
    WHY_UNCHECKED,
    breach,
    counted,
    counts_ulp,
    culprit,
    excuses,
    gaps,
    headline,
    sentence,
    title,
    unchecked_elements,
)
from ropecheck.render.terminal.changes import comparison_lines, trend_lines
from ropecheck.render.terminal.layout import OUTCOME_STYLES, last_line, paragraph, text_width
from ropecheck.render.terminal.table import case_table, histogram
from ropecheck.render.text import printable
from ropecheck.results import CaseResult, Run, Trend

# The lines of these labels hold a command, which must not be wrapped.
_COMMANDS = ("rerun", "more")


def run_lines(console: Console, run: Run, trend: Trend | None, verbose: bool) -> Iterator[Text]:
    width = text_width(console)
    if run.error is None:
        yield from paragraph(title(run), width)
        yield from (
            Text(line.plain, OUTCOME_STYLES[run.outcome]) for line in paragraph(answer(run), width)
        )
        yield from case_table(run, width, verbose)
        if counts_ulp(run):
            yield from histogram(run.histogram, console.encoding.startswith("utf"))
        yield from _failures(run, width, verbose)
        yield from _excused(run, width, verbose)
        if trend is not None:
            yield from trend_lines(run, trend, width, verbose)
    yield from closing_lines(run, width, verbose=verbose)


def closing_lines(
    run: Run, width: int, *, verbose: bool = False, findings: bool = True
) -> Iterator[Text]:
    """From the baseline to the outcome. What matters most comes nearest to the last line."""
    yield from comparison_lines(run, width, verbose)
    yield Text()
    for remark in remarks(run):
        wrapped = list(paragraph(str(remark), width))
        wrapped[0].stylize("yellow", 0, len(remark.label) + 1)
        yield from (*wrapped, Text())
    for line in conclusions(run):
        yield from (*paragraph(line, width), Text())
    for finding, case in leading_findings(run) if findings else ():
        said = paragraph(sentence(finding, culprit(case, run)), width)
        yield from (Text(line.plain, "bold") for line in said)
        yield from (*labelled_lines(finding_details(finding), width), Text())
    for step in next_steps(run):
        yield from (*paragraph(step.text, width), Text())
        yield from (Text(f"    {printable(step.flags)}", "bold"), Text())
    yield last_line(run.outcome, headline(run))


def labelled_lines(lines: Iterable[tuple[str, str]], width: int) -> Iterator[Text]:
    for key, value in lines:
        if key in _COMMANDS:
            yield Text.assemble((label(key), "dim"), printable(value))
        else:
            yield from paragraph(value, width, label(key), "dim")


def _failures(run: Run, width: int, verbose: bool) -> Iterator[Text]:
    cases = failures(run)
    shown = cases if verbose or len(run.cases) <= MAX_DETAILED else _examples(cases)
    leading = [finding for finding, _ in leading_findings(run)]
    for case in shown:
        yield Text()
        text = f"{case.name}  {breach(case, run.contract)}"
        yield from paragraph(text, width, f"{case.status.upper()} ", "bold red")
        repeated_below = all(finding in leading for finding in case.findings)
        yield from labelled_lines(details(case, run, in_full=not repeated_below), width)
    if len(cases) > len(shown):
        yield Text()
        yield Text(f"{len(cases) - len(shown):,} more failed; --verbose shows each in full.")


def _examples(cases: Sequence[CaseResult]) -> list[CaseResult]:
    """The worst case of each kind of fault; or one case, if all differ only by rounding."""
    firsts: dict[object, CaseResult] = {}
    for case in cases:
        if case.verdict != "rounding":
            messages = tuple(finding.message for finding in case.findings)
            firsts.setdefault(messages or case.failure, case)
    return list(firsts.values())[:MAX_DETAILED] or list(cases[:1])


def _excused(run: Run, width: int, verbose: bool) -> Iterator[Text]:
    """The skips that make a run incomplete are told at the end."""
    told_later = bool(gaps(run)) and not verbose
    reasons = excuses(case for case in run.cases if not (told_later and case.incomplete))
    count = unchecked_elements(run)
    if reasons or count:
        yield Text()
    for reason, times in reasons.items():
        yield from paragraph(reason, width, f"{times:5,} × ", "yellow")
    if count:
        yield from paragraph(
            f"Unchecked: {counted(count, 'element')}, where {WHY_UNCHECKED}.", width
        )
