"""A report as GitHub-flavoured Markdown, for a job summary or a pull request."""

from ropecheck.render.markdown.grid import grid_blocks
from ropecheck.render.markdown.run import run_blocks
from ropecheck.results import Report, Trend

# A comment on GitHub holds 65,536 characters.
MAX_BYTES = 60_000
# It is not displayed. By it, ropecheck knows a file that it may overwrite.
_MARKER = "<!-- ropecheck report -->\n"
_CUT = "The rest is left out to fit in a comment; --json and --html have it all."


def render_markdown(report: Report, trend: Trend | None = None) -> str:
    """The outcome first, and at most `MAX_BYTES`: what does not fit is left out, with a note."""
    kept, room = [], MAX_BYTES - len(_MARKER + _CUT) - 1
    for block in grid_blocks(report) if report.is_matrix else run_blocks(report.run, trend):
        room -= len(block.encode()) + 2
        if room < 0:
            kept.append(_CUT)
            break
        kept.append(block)
    return _MARKER + "\n\n".join(kept) + "\n"
