"""Lines, paragraphs and columns in the terminal."""

import textwrap
from collections.abc import Iterable, Iterator

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from ropecheck.render.text import printable
from ropecheck.results import Outcome

STATUS_STYLES = {
    "pass": "green",
    "fail": "bold red",
    "error": "bold red",
    "skip": "yellow",
    "xfail": "yellow",
    "worse": "red",
}
OUTCOME_STYLES: dict[Outcome, str] = {
    "PASS": "bold green",
    "FAIL": "bold red",
    "INCOMPLETE": "bold yellow",
    "ERROR": "bold red",
}
GAP = "  "
MIN_NAME_WIDTH = 12
_MAX_WIDTH = 100


def print_lines(console: Console, lines: Iterable[Text]) -> None:
    """Lines are never broken, so that a command can be copied and a pipe can be searched."""
    console.print(Text("\n").join(lines), soft_wrap=True)


def paragraph(text: str, width: int, first: str = "", style: str = "") -> Iterator[Text]:
    """`text` wrapped under the hanging label `first`, which has the `style`."""
    lines = textwrap.wrap(
        printable(text), max(width - len(first), 20), break_long_words=False, break_on_hyphens=False
    )
    for index, line in enumerate(lines or [""]):
        yield Text.assemble((" " * len(first) if index else first, style), line)


def text_width(console: Console) -> int:
    return min(console.width, _MAX_WIDTH)


def padded(name: str, room: int, indent: int) -> str:
    """`name` in a column that starts at `indent`. After a longer name, the row continues below."""
    spare = room - cell_len(name)
    return name + (" " * spare if spare >= 0 else "\n" + " " * (indent + room))


def last_line(outcome: Outcome, text: str) -> Text:
    return Text.assemble((f"{outcome} ", OUTCOME_STYLES[outcome]), printable(text))
