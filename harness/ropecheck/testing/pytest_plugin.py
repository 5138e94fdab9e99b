"""The pytest plugin. Every pytest session loads it, so it imports only the option table."""

from typing import Any

import pytest

from ropecheck.options.commands import PYTEST
from ropecheck.options.table import Option

PREFIX = "--ropecheck-"
# `cases` is an argument of `ropecheck run`, and needs a flag here.
_OPTIONS = [each for each in PYTEST.options.values() if each.flag or each.name == "cases"]


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("ropecheck", "checking a port of rotary position embeddings")
    group.addoption(
        "--ropecheck",
        action="store_true",
        help="Add a test for each ropecheck case. Each option below implies this.",
    )
    for option in _OPTIONS:
        shared: dict[str, Any] = {"dest": _destination(option), "default": None}
        text = option.described().replace("%", "%%")
        if option.value_type is not bool:
            group.addoption(
                PREFIX + option.key,
                action="append",
                type=option.value_type,
                choices=option.choices or None,
                metavar=option.metavar,
                help=text,
                **shared,
            )
            continue
        group.addoption(PREFIX + option.key, action="store_true", help=text, **shared)
        if option.negatable:
            opposite = f"The opposite of {PREFIX}{option.key}."
            group.addoption(
                f"{PREFIX}no-{option.key}", action="store_false", help=opposite, **shared
            )


def _destination(option: Option) -> str:
    return f"ropecheck_{option.name}"


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "ropecheck: a test that the ropecheck plugin adds")
    flags = {}
    for option in _OPTIONS:
        value = config.getoption(_destination(option))
        if isinstance(value, list) and not option.is_repeatable:
            if option.only_once and len(set(value)) > 1:
                raise pytest.UsageError(f"{PREFIX}{option.key} is given more than once")
            value = value[-1]
        if value is not None:
            flags[option.name] = value
    if flags or config.getoption("ropecheck"):
        from ropecheck.testing.pytest_hooks import Plugin

        config.pluginmanager.register(Plugin(flags), "ropecheck-cases")
