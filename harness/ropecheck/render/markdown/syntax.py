"""Markdown's building blocks, in which users' text stays text."""

import re
from collections.abc import Sequence

from ropecheck.render.text import printable
from ropecheck.results import Outcome

MAX_ROWS = 40
# In characters. A name may list half the layers of a large model.
_MAX_NAME, _MAX_CELL, _MAX_PARAGRAPH, _MAX_LINE = 400, 200, 800, 2000
_MAX_PARAGRAPHS = 12
_MARKS: dict[Outcome, str] = {"PASS": "✅", "FAIL": "❌", "INCOMPLETE": "⚠️", "ERROR": "⚠️"}
# Letters and digits with the punctuation of a sentence: no markup, link, mention or emoji code.
_PLAIN_WORD = re.compile(r"\(?[^\W_]+(?:[-,:'/][^\W_]+|\.\d+|(?<=\de)\+\d+)*%?\)?[.,;:]?|[×–…]|")
# Part of a formula, such as "500000^(−2i/128),". None of these signs is markup inside a line.
_FORMULA = re.compile(r"(?:[^\W_]|[()=+/^−·×,]|\.\d)+\.?")


def heading(outcome: Outcome, text: str) -> str:
    return f"## {_MARKS[outcome]} {outcome}: {paragraph(text)}"


def paragraph(text: str) -> str:
    return prose(text, _MAX_PARAGRAPH)


def paragraphs(lines: Sequence[str]) -> list[str]:
    """Of too many, those in the middle are left out: the last ones say what to do."""
    extra, half = len(lines) - _MAX_PARAGRAPHS, _MAX_PARAGRAPHS // 2
    if extra > 0:
        lines = [*lines[:half], f"{extra:,} notes are left out.", *lines[-half:]]
    return [paragraph(line) for line in lines]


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
    line = " ".join(_word(word, limit) for word in _clipped(printable(text), limit).split())
    # "1. " or "+ " would start a list.
    return re.sub(r"^(\d*)([.)+])(?= |$)", r"\1\\\2", line)


def _word(word: str, limit: int) -> str:
    if _PLAIN_WORD.fullmatch(word) or _FORMULA.fullmatch(word):
        return word
    ends_a_clause = len(word) > 1 and word[-1] in ".,;"
    return code(word[:-1], limit) + word[-1] if ends_a_clause else code(word, limit)


def fenced(lines: Sequence[str]) -> str:
    text = "\n".join(_clipped(printable(line), _MAX_LINE) for line in lines)
    fence = _backticks(text, 3)
    return f"{fence}text\n{text}\n{fence}"
