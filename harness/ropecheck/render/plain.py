"""Failures as plain text, for an assertion's message and a CI server's page."""

from ropecheck.contract import Contract
from ropecheck.render.summary import breach, closing_lines, details, headline, outcome
from ropecheck.render.text import printable
from ropecheck.results import CaseResult, Run

MAX_DETAILED = 5


def case_text(case: CaseResult, contract: Contract) -> str:
    verdict = f" ({case.verdict})" if case.verdict else ""
    lines = [f"{case.status.upper()} {case.name}{verdict}  {breach(case, contract)}".rstrip()]
    lines += [f"  {key + ':':12}{value}" for key, value in details(case, contract)]
    return "\n".join(map(printable, lines))


def failures_first(run: Run) -> list[CaseResult]:
    """The failed cases, the most telling first: diagnosed faults, other faults, rounding."""
    failed = (case for case in run.cases if case.failed)
    return sorted(failed, key=lambda case: (not case.findings, case.verdict == "rounding"))


def verdict_lines(run: Run) -> list[str]:
    """The verdict, what it means, and the flags that the port would pass with."""
    flags = [run.advice.flags] if run.advice else []
    lines = [f"{outcome(run)} {headline(run)}", *closing_lines(run), *flags]
    return [printable(line) for line in lines]


def run_text(run: Run) -> str:
    """The verdict, then the failures; or the skips, if nothing was checked."""
    cases = failures_first(run) or [case for case in run.cases if case.status == "skip"]
    blocks = ["\n".join(verdict_lines(run))]
    blocks += [case_text(case, run.contract) for case in cases[:MAX_DETAILED]]
    if len(cases) > MAX_DETAILED:
        blocks.append(f"… and {len(cases) - MAX_DETAILED:,} more")
    return "\n\n".join(blocks)
