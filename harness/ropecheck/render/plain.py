"""Failures as plain text, for an assertion's message and a CI server's page."""

from ropecheck.render.conclusions import conclusions, remarks
from ropecheck.render.details import details
from ropecheck.render.ranking import troubled
from ropecheck.render.summary import breach, headline, outcome
from ropecheck.render.text import printable
from ropecheck.results import CaseResult, Run

MAX_DETAILED = 5


def case_text(case: CaseResult, run: Run) -> str:
    verdict = f" ({case.verdict})" if case.verdict else ""
    lines = [f"{case.status.upper()} {case.name}{verdict}  {breach(case, run.contract)}".rstrip()]
    lines += [f"  {key + ':':12}{value}" for key, value in details(case, run)]
    return "\n".join(map(printable, lines))


def verdict_lines(run: Run) -> list[str]:
    """The verdict, what it means, the flags that the port would pass with, and the remarks."""
    flags = [run.advice.flags] if run.advice else []
    lines = [f"{outcome(run)} {headline(run)}", *conclusions(run), *flags, *map(str, remarks(run))]
    return [printable(line) for line in lines]


def run_text(run: Run) -> str:
    """The verdict, then the failures; or what went unchecked, if none failed."""
    cases = troubled(run) or [case for case in run.cases if not case.measured]
    blocks = ["\n".join(verdict_lines(run))]
    blocks += [case_text(case, run) for case in cases[:MAX_DETAILED]]
    if len(cases) > MAX_DETAILED:
        blocks.append(f"… and {len(cases) - MAX_DETAILED:,} more")
    return "\n\n".join(blocks)
