"""A command's flags and its `--help`, from the option table."""

from collections.abc import Callable
from typing import Any

import click

from ropecheck.core.errors import InputError
from ropecheck.options.table import CommandOptions, Option

_HAS_MATRIX_FORM = ("model", "port", "dtype")


class GroupedOption(click.Option):
    def __init__(self, *arguments: Any, group: str, in_file: bool, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self.group, self.in_file = group, in_file


class Command(click.Command):
    """Its `--help` lists the options by group, after those that are the command's alone."""

    def option_groups(self, context: click.Context) -> dict[str, list[click.Option]]:
        groups: dict[str, list[click.Option]] = {"Options": []}
        for parameter in self.get_params(context):
            if isinstance(parameter, click.Option):
                title = parameter.group if isinstance(parameter, GroupedOption) else "Options"
                groups.setdefault(title, []).append(parameter)
        return groups

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, options in self.option_groups(ctx).items():
            with formatter.section(title):
                formatter.write_dl([row for each in options if (row := each.get_help_record(ctx))])


def command(
    options: CommandOptions, cls: type[Command] = Command
) -> Callable[[Callable[..., None]], Command]:
    """Make a function a command that takes these options, after any that click's decorators gave.

    The function gets each as a keyword argument, which is None or () if the flag was not given.
    """

    def decorate(function: Callable[..., None]) -> Command:
        made = click.command(options.name, cls=cls)(function)
        own = {parameter.name for parameter in made.params}
        made.params += [
            _as_click_option(each)
            for each in options.options.values()
            if each.flag and each.name not in own
        ]
        return made

    return decorate


def _as_click_option(option: Option) -> GroupedOption:
    flag = f"{option.flag}/--no-{option.key}" if option.negatable else option.flag
    names = [name for name in (flag, option.short_flag, option.name) if name]
    shared: dict[str, Any] = {
        "group": option.group,
        "in_file": option.in_file,
        "help": option.described(),
    }
    if option.value_type is bool:
        return GroupedOption(names, is_flag=True, default=None, **shared)
    return GroupedOption(
        names,
        type=click.Choice(option.choices) if option.choices else option.value_type,
        metavar=option.metavar,
        multiple=option.is_repeatable or option.only_once,
        callback=_only_value if option.only_once else None,
        **shared,
    )


def _only_value(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> object:
    if len(set(values)) > 1:
        takes_port = any(parameter.name == "port" for parameter in context.command.params)
        has_matrix = takes_port and option.name in _HAS_MATRIX_FORM
        hint = "; `ropecheck matrix` checks several" if has_matrix else ""
        raise InputError(f"{option.opts[0]} is given more than once: {', '.join(values)}{hint}")
    return values[0] if values else None
