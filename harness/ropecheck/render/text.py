"""The console, the symbols, and users' text made safe to show."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.console import Console

# For each status, kind of change and outcome, so that none is told by its colour alone.
SYMBOLS = {
    "fail": "✗",
    "error": "!",
    "xfail": "~",
    "skip": "○",
    "pass": "✓",
    "incomplete": "◐",
    "newly-failing": "✗",
    "worse": "▲",
    "missing": "−",
    "better": "▼",
    "new": "+",
    "unchanged": "=",
}


def console(*, stderr: bool = False) -> "Console":
    """A console on which strings are plain text: no markup, emoji codes or highlighting."""
    from rich.console import Console  # `printable` must work even where rich cannot be loaded

    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def printable(text: str) -> str:
    """`text` on one line, with control characters written as escapes so that they do nothing."""
    if text.isprintable():
        return text
    return "".join(
        char if char.isprintable() else char.encode("unicode_escape").decode() for char in text
    )
