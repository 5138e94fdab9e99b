"""Putting a user's text into source code so that it stays text, in any of the four languages."""

import re
import shlex
from collections.abc import Iterable
from pathlib import Path

# Printable ASCII, but for what can end or continue a comment, a string or a script element: a
# backslash, a double quote, `?` of C's trigraphs, `*` of `*/`, and `<`.
_UNSAFE = re.compile(r'[^ -~]|[\\"?*<]')


def shell_word(text: str) -> str:
    """`text` as one word for bash or zsh, in characters that are safe in a line comment."""
    if not _UNSAFE.search(text):
        return shlex.quote(text)
    raw = text.encode(errors="surrogateescape").decode("latin-1")
    escaped = re.sub(f"{_UNSAFE.pattern}|'", lambda found: f"\\x{ord(found[0]):02x}", raw)
    return f"$'{escaped}'"


def path_word(text: str) -> str:
    """Like `shell_word`, but with no trace of this machine's working or home directory."""
    path = Path(text)
    if path.is_relative_to(Path.cwd()):
        return shell_word(str(path.relative_to(Path.cwd())))
    if path.is_relative_to(Path.home()):
        return "~/" + shell_word(str(path.relative_to(Path.home())))
    return shell_word(text)


def string_literal(safe: str) -> str:
    """A literal for text made of `shell_word`s, whose escapes every language spells alike."""
    return '"' + safe.replace("\\", "\\\\").replace('"', '\\"') + '"'


def filled(items: Iterable[str], indent: str, width: int = 80) -> str:
    """The items, each followed by a comma, in as few lines as hold them."""
    lines = [""]
    for item in items:
        if lines[-1] and len(indent.expandtabs(4) + lines[-1] + item) + 2 > width:
            lines.append("")
        lines[-1] = f"{lines[-1]} {item},".lstrip()
    return "\n".join(indent + line for line in lines)
