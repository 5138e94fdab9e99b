"""Failures as plain text, for an assertion's message and a CI server's page."""

from ropecheck.render.conclusions import conclusions, next_steps, remarks
from ropecheck.render.details import details
from ropecheck.render.findings import finding_details
from ropecheck.render.ranking import failures, leading_findings
from ropecheck.render.rows import rows_of
from ropecheck.render.summary import breach, culprit, headline, sentence
from ropecheck.render.text import printable
from ropecheck.results import CaseResult, Run

MAX_DETAILED = 5


def label(key: str) -> str:
    """The start of a labelled line. All are equally wide."""
    return f"  {key + ':':12}"


def case_text(case: CaseResult, run: Run) -> str:
    verdict = f" ({case.verdict})" if case.verdict else ""
    lines = [f"{case.status.upper()} {case.name}{verdict}  {breach(case, run.contract)}".rstrip()]
    lines += [label(key) + value for key, value in details(case, run)]
    return "\n".join(map(printable, lines))


def verdict_lines(run: Run) -> list[str]:
    """The outcome, the findings, what else went wrong, what to do next, and the remarks."""
    lines = [f"{run.outcome} {headline(run)}"]
    for finding, case in leading_findings(run):
        lines.append(sentence(finding, culprit(case, run)))
        lines += [label(key) + value for key, value in finding_details(finding)]
    lines += conclusions(run)
    for step in next_steps(run):
        lines += step
    return [printable(line) for line in (*lines, *map(str, remarks(run)))]


def run_text(run: Run) -> str:
    """The outcome, then the failures; or what went unchecked, if none failed."""
    cases = failures(run) or [row.case for row in rows_of(run) if not row.case.measured]
    blocks = ["\n".join(verdict_lines(run))]
    blocks += [case_text(case, run) for case in cases[:MAX_DETAILED]]
    if len(cases) > MAX_DETAILED:
        blocks.append(f"… and {len(cases) - MAX_DETAILED:,} more")
    return "\n\n".join(blocks)
