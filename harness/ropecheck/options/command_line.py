"""Writing settings out again, as a command that can be pasted."""

import os
import shlex
import sys
from collections.abc import Callable
from typing import Any

from ropecheck.options.settings import Settings
from ropecheck.options.table import CommandOptions, OptionGroup


def command_line(command: CommandOptions, settings: Settings, *more: str) -> str:
    """The command that repeats a check, whatever a settings file says. `more` are further words.

    It is empty if the port has no name, as a lambda, a closure or a notebook's function has none.
    """
    port = settings.port if isinstance(settings.port, str) else _importable_name(settings.port)
    if port is None:
        return ""
    words = ["ropecheck", command.name]
    for name, option in command.options.items():
        value = port if name == "port" else getattr(settings, name, option.default)
        if option.affects_result and value != command.defaults.get(name, option.default):
            words += option.words(value)
    return shlex.join([*words, *more, *(["--no-config"] if settings.source else [])])


def flags_of(group: OptionGroup, *, shared_by_shards: bool = False) -> list[str]:
    """The words for the options that are not at their default.

    With `shared_by_shards`, only those in which the shards of one run must agree.
    """
    options = group.options
    return [
        word
        for name, value in group.changed().items()
        if not shared_by_shards or options[name].affects_result is True
        for word in options[name].words(value)
    ]


def _importable_name(function: Callable[..., Any]) -> str | None:
    module = sys.modules.get(getattr(function, "__module__", ""))
    name = getattr(function, "__name__", "")
    if module is None or getattr(module, name, None) is not function:
        return None
    if module.__spec__ is not None and module.__spec__.parent:
        return f"{module.__spec__.name}:{name}"
    # A script or a test module cannot be imported by its name.
    file = getattr(module, "__file__", None) or ""
    return f"{os.path.relpath(file)}:{name}" if file.endswith(".py") else None
