"""Write docs/reference/options.md from the commands' own options. A test keeps it current."""

from collections.abc import Iterator
from pathlib import Path

import click

from ropecheck.cli import commands
from ropecheck.cli.flags import GroupedOption

PAGE = Path(__file__).parent / "reference" / "options.md"
_INTRODUCTION = """\
# Options

<!-- Made by `python docs/make_options_page.py`. Edit the option, not this page. -->

An option marked ✓ is also a key of [the settings file](settings.md), named as its flag without the
dashes. In pytest a flag is `--ropecheck-NAME`. In [Python](api.md) it is a keyword argument with
underscores, but `--set` is `overrides` and `-k` is `select`.
"""


def page() -> str:
    context = click.Context(commands)
    named = {name: commands.get_command(context, name) for name in commands.list_commands(context)}
    every = {name: command for name, command in named.items() if command is not None}
    lines = [_INTRODUCTION, "| Command | Does |", "|---|---|"]
    lines += [f"| `{name}` | {each.get_short_help_str(200)} |" for name, each in every.items()]
    for title, rows in _rows_by_group(every).items():
        lines += [
            "",
            f"## {title}",
            "",
            "| Option | File | Meaning | Commands |",
            "|---|---|---|---|",
        ]
        lines += [f"{row} {', '.join(names)} |" for row, names in rows.items()]
    return "\n".join(lines) + "\n"


def _rows_by_group(every: dict[str, click.Command]) -> dict[str, dict[str, list[str]]]:
    """For each group, each row's text with the commands that have it. `run` sets the order."""
    groups: dict[str, dict[str, list[str]]] = {}
    for name in sorted(every, key=lambda name: name != "run"):
        for title, row in _rows(every[name]):
            groups.setdefault(title or f"Only `{name}`", {}).setdefault(row, []).append(name)
    return dict(sorted(groups.items(), key=lambda group: group[0].startswith("Only")))


def _rows(command: click.Command) -> Iterator[tuple[str | None, str]]:
    context = click.Context(command)
    for option in command.params:
        if isinstance(option, click.Option) and (record := option.get_help_record(context)):
            group = option.group if isinstance(option, GroupedOption) else None
            is_key = isinstance(option, GroupedOption) and option.in_file
            flag, meaning = (" ".join(text.split()).replace("|", "\\|") for text in record)
            yield group, f"| `{flag}` | {'✓' if is_key else ''} | {meaning} |"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
