"""A run as GitHub-flavoured Markdown, for a job summary or a pull request."""

import re
from collections.abc import Iterator, Sequence

from ropecheck.render.changes import (
    grouped,
    sides,
    since_then,
    tally,
    trend_tally,
    whence,
    worsened,
)
from ropecheck.render.conclusions import conclusions, remarks
from ropecheck.render.plain import MAX_DETAILED, case_text
from ropecheck.render.ranking import troubled
from ropecheck.render.summary import (
    WHY_UNCHECKED,
    breach,
    counted,
    excuses,
    figure,
    outcome,
    result_line,
    unchecked_elements,
    words,
)
from ropecheck.render.text import printable
from ropecheck.results import CaseResult, Comparison, Run, Trend

# A comment on GitHub holds 65,536 characters.
MAX_BYTES = 60_000
MAX_ROWS = 40
_MAX_NOTES = 12
# In characters: a name, a table's cell, a paragraph, and a line of a failure's details.
_MAX_NAME, _MAX_CELL, _MAX_PARAGRAPH, _MAX_DETAIL = 120, 200, 600, 1000
_MARKS = {"PASS": "✅", "FAIL": "❌", "ERROR": "⚠️"}
# Letters and digits with the punctuation of a sentence: no markup, link, mention or emoji code.
_PLAIN_WORD = re.compile(r"\(?[^\W_]+(?:[-,:'/][^\W_]+|\.\d+|(?<=\de)\+\d+)*%?\)?[.,;:]?|[×–…]|")


def render_markdown(run: Run, trend: Trend | None = None) -> str:
    """The verdict first, and at most `MAX_BYTES`: what does not fit is left out, and said to be."""
    cut = "The rest is left out; the run file has it all."
    blocks, room = [], MAX_BYTES - len(cut) - 1
    for block in _blocks(run, trend):
        room -= len(block.encode()) + 2
        if room < 0:
            blocks.append(cut)
            break
        blocks.append(block)
    return "\n\n".join(blocks) + "\n"


def _blocks(run: Run, trend: Trend | None) -> Iterator[str]:
    label, _, noun = words(run)
    result = prose(result_line(run), _MAX_PARAGRAPH)
    yield f"## {_MARKS[outcome(run)]} {outcome(run)}: {result}; {label} {code(run.port)}"
    model = f", model {code(run.model)}" if run.model else ""
    commit = f", commit {code(run.commit)}" if run.commit else ""
    shard = f", **shard {run.shard.index}/{run.shard.count} only**" if run.shard else ""
    yield f"Against reference {code(run.reference)}{model}{commit}{shard}."
    yield from _notes(conclusions(run))
    if run.advice:
        yield _fenced(printable(run.advice.flags))
    yield from _notes([str(remark) for remark in remarks(run)])
    if run.comparison:
        yield from _comparison(run.comparison, run)
    if trend:
        yield from _trend(trend, noun)
    if cases := troubled(run):
        yield "### Failures" if cases[0].failed else "### Faults within the contract"
        yield _cases(cases, run)
        for case in cases[:MAX_DETAILED]:
            lines = case_text(case, run).splitlines()
            yield _fenced("\n".join(_clipped(line, _MAX_DETAIL) for line in lines))
    if excused := excuses(run):
        yield "### Skipped or known to fail"
        yield table((f"{noun}s", "why"), [(f"{n:,}", prose(why)) for why, n in excused.items()])
    if count := unchecked_elements(run):
        yield f"Unchecked: {counted(count, 'element')}, as {WHY_UNCHECKED}."


def _notes(lines: Sequence[str]) -> Iterator[str]:
    """Of too many, those in the middle go: the last ones say what to do."""
    if len(lines) > _MAX_NOTES:
        half = _MAX_NOTES // 2
        lines = [*lines[:half], f"{len(lines) - _MAX_NOTES:,} notes are left out.", *lines[-half:]]
    return (prose(line, _MAX_PARAGRAPH) for line in lines)


def _comparison(comparison: Comparison, run: Run) -> Iterator[str]:
    yield f"### Against {code(comparison.baseline)}: {tally(comparison)}"
    yield from _notes(comparison.notes)
    rows = [
        (
            f"`{kind.symbol}` " + (f"**{kind.word}**" if kind.fails else kind.word),
            code(change.name),
            *sides(change.before, change.after),
            prose(change.reason),
        )
        for kind, changes in grouped(comparison)
        for change in changes
    ]
    heads = ("change", words(run).noun, f"before ({run.contract.unit})", "after", "note")
    if rows:
        yield table(heads, rows)


def _trend(trend: Trend, noun: str) -> Iterator[str]:
    rows = [
        (
            code(case.name),
            code(trend.origins[step].label),
            prose(whence(trend.origins[step])),
            *sides(case.standings[step - 1], case.standings[step]),
            prose(since_then(case, trend)),
        )
        for step, case in worsened(trend)
    ]
    yield f"### Trend over {counted(len(trend.origins), 'run')}: {trend_tally(trend, noun)}"
    if rows:
        yield table((noun, "first worse in", "made at", "before", "after", "since"), rows)


def _cases(cases: Sequence[CaseResult], run: Run) -> str:
    rows = [
        (
            code(case.name),
            case.verdict or "–",
            "∞" if case.measured and case.score is None else figure(case.score),
            prose(breach(case, run.contract)),
        )
        for case in cases
    ]
    return table((words(run).noun, "verdict", f"max ({run.contract.unit})", "what"), rows)


def table(heads: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [heads, ["---"] * len(heads), *rows[:MAX_ROWS]]
    # A pipe ends a cell even inside a code span.
    escaped = ([cell.replace("|", r"\|") for cell in line] for line in lines)
    text = "\n".join(f"| {' | '.join(line)} |" for line in escaped)
    more = len(rows) - MAX_ROWS
    return f"{text}\n\n… and {more:,} more." if more > 0 else text


def _clipped(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


def _backticks(text: str, least: int) -> str:
    """More backticks than `text` has in a row, so that it cannot close them."""
    return "`" * max([least, *(len(found) + 1 for found in re.findall("`+", text))])


def code(text: str, limit: int = _MAX_NAME) -> str:
    """Users' text goes in a code span, where GitHub also makes no link and notifies nobody."""
    text = _clipped(printable(text), limit) or " "
    ticks = _backticks(text, 1)
    return f"{ticks} {text} {ticks}" if "`" in text else f"{ticks}{text}{ticks}"


def prose(text: str, limit: int = _MAX_CELL) -> str:
    """A sentence that may hold users' text: each word that is not plain becomes code."""
    line = " ".join(
        word if _PLAIN_WORD.fullmatch(word) else code(word, limit)
        for word in _clipped(printable(text), limit).split()
    )
    return re.sub(r"^(\d+)([.)])(?= |$)", r"\1\\\2", line)  # or it would start a numbered list


def _fenced(text: str) -> str:
    fence = _backticks(text, 3)
    return f"{fence}text\n{text}\n{fence}"
