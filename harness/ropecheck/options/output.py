"""The options that say which reports are written, and whether the settings file is read."""

from pathlib import Path
from typing import Any

from ropecheck.options.paths import beside
from ropecheck.options.table import OptionGroup, option


def _report_file(help: str) -> Any:
    return option(None, help, metavar="FILE", only_once=True, in_file=False, locate=beside)


class OutputOptions(OptionGroup):
    title = "Reports"

    json: str | None = _report_file("Write the results as JSON, which can serve as a baseline.")
    junit: str | None = _report_file("Write JUnit XML.")
    markdown: str | None = _report_file("Write a summary for a CI job or a pull request.")
    html: str | None = _report_file("Write a report in one file that works offline.")
    verbose: bool = option(
        False, "Show every case, failure and change in full.", short_flag="-v", in_file=False
    )

    @property
    def files(self) -> dict[str, Path]:
        """The reports that were asked for, by format."""
        given = self.changed()
        return {
            name: Path(given[name])
            for name, each in OutputOptions.options.items()
            if name in given and each.locate
        }


class ConfigOptions(OptionGroup):
    title = "The settings file"

    no_config: bool = option(False, "Ignore ropecheck.toml and pyproject.toml.", in_file=False)
