"""One run in Markdown."""

from collections.abc import Iterator, Sequence

from ropecheck.render import changes
from ropecheck.render.conclusions import conclusions, next_steps, remarks
from ropecheck.render.findings import effect_text, explain_command
from ropecheck.render.markdown.syntax import (
    code,
    fenced,
    heading,
    paragraph,
    paragraphs,
    prose,
    table,
)
from ropecheck.render.plain import MAX_DETAILED, case_text
from ropecheck.render.ranking import failures, leading_findings, main_finding
from ropecheck.render.summary import (
    WHY_UNCHECKED,
    breach,
    counted,
    culprit,
    excuses,
    figure,
    result_line,
    sentence,
    unchecked_elements,
    words,
)
from ropecheck.results import CaseResult, Comparison, Finding, Run, Trend


def run_blocks(run: Run, trend: Trend | None) -> Iterator[str]:
    label, _, noun = words(run)
    if run.error is not None:
        yield heading(run.outcome, f"ropecheck {run.command} could not finish")
        yield fenced(run.error.splitlines()[:MAX_DETAILED])
        return
    yield f"{heading(run.outcome, result_line(run))}; {label} {code(run.port)}"
    yield _subject(run)
    for finding, case in leading_findings(run):
        yield from _finding(finding, culprit(case, run))
    yield from paragraphs(conclusions(run))
    for step in next_steps(run):
        yield from (paragraph(step.text), fenced([step.flags]))
    yield from paragraphs([str(remark) for remark in remarks(run)])
    if run.comparison:
        yield from _comparison(run.comparison, run)
    if trend:
        yield from _trend(trend, run)
    if cases := failures(run):
        yield from ("### Failures", _failures(cases, run))
        yield from (fenced(case_text(case, run).splitlines()) for case in cases[:MAX_DETAILED])
    if excused := excuses(run.cases):
        yield "### Skipped or known to fail"
        yield table((f"{noun}s", "why"), [(f"{n:,}", prose(why)) for why, n in excused.items()])
    if count := unchecked_elements(run):
        yield f"Unchecked: {counted(count, 'element')}, where {WHY_UNCHECKED}."


def _subject(run: Run) -> str:
    facts = {"reference": run.reference, "model": run.model, "commit": changes.short_commit(run)}
    parts = [f"{name} {code(value)}" for name, value in facts.items() if value]
    if run.shard:
        parts.append(f"**shard {run.shard.index}/{run.shard.count} only**")
    return f"From `ropecheck {run.command}`, against {', '.join(parts)}."


def _finding(finding: Finding, actor: str) -> Iterator[str]:
    yield f"**Finding:** {paragraph(sentence(finding, actor))}"
    lines = {"Effect": effect_text(finding), "Fix": finding.fix}
    items = [f"- {label}: {paragraph(text)}" for label, text in lines.items() if text]
    yield "\n".join([*items, f"- More: {code(explain_command(finding))}"])


def _comparison(comparison: Comparison, run: Run) -> Iterator[str]:
    yield f"### Against {code(comparison.baseline)}: {changes.tally(comparison)}"
    yield from paragraphs(comparison.notes)
    rows = []
    for name, (change, *_) in changes.change_rows(run):
        symbol, word, fails = changes.CHANGE_LABELS[change.kind]
        kind = f"`{symbol}` " + (f"**{word}**" if fails else word)
        sides = changes.sides(change.before, change.after)
        rows.append((kind, code(name), *sides, prose(change.reason)))
    if rows:
        heads = ("change", words(run).noun, f"before ({run.contract.unit})", "after", "note")
        yield table(heads, rows)


def _trend(trend: Trend, run: Run) -> Iterator[str]:
    noun = words(run).noun
    rows = [
        (
            code(name),
            code(trend.origins[step].label),
            prose(changes.commit_and_date(trend.origins[step])),
            *changes.sides(case.standings[step - 1], case.standings[step]),
            prose(changes.since_then(case, trend)),
        )
        for step, (name, (case, *_)) in changes.trend_rows(trend, run)
    ]
    yield f"### Trend over {counted(len(trend.origins), 'run')}: {changes.trend_tally(trend, noun)}"
    if rows:
        yield table((noun, "first worse in", "made at", "before", "after", "since"), rows)


def _failures(cases: Sequence[CaseResult], run: Run) -> str:
    rows = [
        (
            code(case.name),
            case.verdict or "–",
            code(finding.id) if (finding := main_finding(case)) else "–",
            "∞" if case.measured and case.score is None else figure(case.score),
            prose(breach(case, run.contract)),
        )
        for case in cases
    ]
    return table(
        (words(run).noun, "verdict", "finding", f"max ({run.contract.unit})", "what"), rows
    )
