"""A run as GitHub-flavoured Markdown, for a job summary or a pull request."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from ropecheck.render.changes import grouped, sides, tally
from ropecheck.render.plain import MAX_DETAILED, case_text, failures_first
from ropecheck.render.summary import breach, closing_lines, counted, figure, headline, outcome
from ropecheck.render.text import printable
from ropecheck.results import CaseResult, Comparison, Run, Trend

# A comment on GitHub holds 65,536 characters.
MAX_BYTES = 60_000
MAX_ROWS = 40
_MAX_NOTES = 12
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
    yield f"## {_MARKS[outcome(run)]} {outcome(run)}: {_prose(headline(run))}"
    model = f", model {_code(run.model)}" if run.model else ""
    shard = f", **shard {run.shard.index}/{run.shard.count} only**" if run.shard else ""
    yield f"Port {_code(run.port)} against reference {_code(run.reference)}{model}{shard}."
    yield from _notes(closing_lines(run))
    if run.advice:
        yield _fenced(printable(run.advice.flags))
    if run.comparison:
        yield from _comparison(run.comparison, run.contract.unit)
    if trend:
        yield from _trend(trend)
    if failed := failures_first(run):
        yield "### Failures"
        yield _cases(failed, run)
        for case in failed[:MAX_DETAILED]:
            lines = case_text(case, run.contract).splitlines()
            yield _fenced("\n".join(_clipped(line, 1000) for line in lines))
    excused = Counter(
        case.reason or "" if case.status == "skip" else f"known failure: {case.known_failure}"
        for case in run.cases
        if case.status in ("skip", "xfail")
    )
    if excused:
        yield "### Skipped or known to fail"
        yield _table(("cases", "why"), [(f"{n:,}", _prose(why)) for why, n in excused.items()])
    if unchecked := sum(case.unchecked for case in run.cases):
        yield f"Unchecked: {counted(unchecked, 'element')} where the contract can show nothing."


def _notes(lines: Sequence[str]) -> Iterator[str]:
    """Of too many, those in the middle go: the last ones say what to do."""
    if len(lines) > _MAX_NOTES:
        half = _MAX_NOTES // 2
        lines = [*lines[:half], f"{len(lines) - _MAX_NOTES:,} notes are left out.", *lines[-half:]]
    return (_prose(line, 600) for line in lines)


def _comparison(comparison: Comparison, unit: str) -> Iterator[str]:
    yield f"### Against {_code(comparison.baseline)}: {tally(comparison)}"
    yield from _notes(comparison.notes)
    rows = [
        (
            f"`{kind.symbol}` " + (f"**{kind.word}**" if kind.fails else kind.word),
            _code(change.name),
            *sides(change.before, change.after),
            _prose(change.reason),
        )
        for kind, changes in grouped(comparison)
        for change in changes
    ]
    if rows:
        yield _table(("change", "case", f"before ({unit})", "after", "note"), rows)


def _trend(trend: Trend) -> Iterator[str]:
    rows = [
        (_code(case.name), _code(trend.labels[step]), *sides(*case.standings[step - 1 : step + 1]))
        for case in trend.cases
        if (step := case.first_worse) is not None
    ]
    yield f"### Trend over {len(trend.labels)} runs: {counted(len(rows), 'case')} got worse"
    if rows:
        yield _table(("case", "first worse in", "before", "after"), rows)


def _cases(cases: Sequence[CaseResult], run: Run) -> str:
    rows = [
        (
            _code(case.name),
            case.verdict or "–",
            figure(case.score),
            _prose(breach(case, run.contract)),
        )
        for case in cases
    ]
    return _table(("case", "verdict", f"max ({run.contract.unit})", "what"), rows)


def _table(heads: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [heads, ["---"] * len(heads), *rows[:MAX_ROWS]]
    # A pipe ends a cell even inside a code span.
    escaped = ([cell.replace("|", r"\|") for cell in line] for line in lines)
    table = "\n".join(f"| {' | '.join(line)} |" for line in escaped)
    more = len(rows) - MAX_ROWS
    return f"{table}\n\n… and {more:,} more." if more > 0 else table


def _clipped(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


def _backticks(text: str, least: int) -> str:
    """More backticks than `text` has in a row, so that it cannot close them."""
    return "`" * max([least, *(len(found) + 1 for found in re.findall("`+", text))])


def _code(text: str, limit: int = 120) -> str:
    """Users' text goes in a code span, where GitHub also makes no link and notifies nobody."""
    text = _clipped(printable(text), limit) or " "
    ticks = _backticks(text, 1)
    return f"{ticks} {text} {ticks}" if "`" in text else f"{ticks}{text}{ticks}"


def _prose(text: str, limit: int = 200) -> str:
    """A sentence that may hold users' text: each word that is not plain becomes code."""
    words = _clipped(printable(text), limit).split()
    line = " ".join(word if _PLAIN_WORD.fullmatch(word) else _code(word, limit) for word in words)
    return re.sub(r"^(\d+)([.)])(?= |$)", r"\1\\\2", line)  # or it would start a numbered list


def _fenced(text: str) -> str:
    fence = _backticks(text, 3)
    return f"{fence}text\n{text}\n{fence}"
