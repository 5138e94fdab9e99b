"""Reports in the terminal."""

from rich.console import Console

from ropecheck.render.terminal.layout import paragraph, print_lines, text_width
from ropecheck.render.terminal.run import closing_lines, run_lines
from ropecheck.results import Report, Run, Trend

__all__ = ["paragraph", "print_lines", "print_report", "print_verdict", "text_width"]


def print_report(
    console: Console, report: Report, trend: Trend | None = None, *, verbose: bool = False
) -> None:
    """The last line is the outcome. With a `trend`, the report is that of its last run."""
    if report.is_matrix:
        from ropecheck.render.terminal.grid import grid_lines

        print_lines(console, grid_lines(console, report, verbose))
    else:
        print_lines(console, run_lines(console, report.run, trend, verbose))


def print_verdict(console: Console, run: Run, *, findings: bool = True) -> None:
    """Only the end of a run's report, for a command that has shown its own details above it."""
    print_lines(console, closing_lines(run, text_width(console), findings=findings))
