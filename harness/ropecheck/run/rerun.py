"""The command that repeats a failure."""

import os
import shlex
import sys
from collections.abc import Callable, Sequence
from typing import Any

from ropecheck.cases.case import Source
from ropecheck.options.settings import Settings

_DEFAULTS = Settings()
_OF_CASES = ("model", "part", "pairing", "layer_type", "dtype")
_OF_CHECK = (
    *("contract", "reference", "cc", "cflags", "framework", "device", "timeout", "python"),
    *("args", "layout", "header", "heads", "op", "norm", "max_tokens"),
)


def _option(flag: str, value: object) -> list[str]:
    return [f"{flag}={value}"] if str(value).startswith("-") else [flag, str(value)]


def _changed(settings: Settings, fields: Sequence[str]) -> list[str]:
    return [
        word
        for field in fields
        if getattr(settings, field) != getattr(_DEFAULTS, field)
        for word in _option("--" + field.replace("_", "-"), getattr(settings, field))
    ]


def model_flags(settings: Settings) -> list[str]:
    overrides = [word for override in settings.overrides for word in _option("--set", override)]
    return _changed(settings, _OF_CASES) + overrides


def _as_port_flag(function: Callable[..., Any]) -> str | None:
    """None if no name leads to it, as for a lambda, a closure or a notebook's function."""
    module = sys.modules.get(getattr(function, "__module__", ""))
    name = getattr(function, "__name__", "")
    if module is None or getattr(module, name, None) is not function:
        return None
    if module.__spec__ is not None and module.__spec__.parent:
        return f"{module.__spec__.name}:{name}"
    # A script or a test module cannot be imported by its name.
    file = getattr(module, "__file__", None) or ""
    return f"{os.path.relpath(file)}:{name}" if file.endswith(".py") else None


def command_line(settings: Settings, *words: str) -> str:
    """`ropecheck WORDS…` with all that the check depends on spelled out; empty if none can be."""
    name = settings.port if isinstance(settings.port, str) else _as_port_flag(settings.port)
    if name is None:
        return ""
    port = [] if name == _DEFAULTS.port else _option("--port", name)
    switches = {
        "--tables": settings.tables,
        "--query-scale": settings.query_scale,
        "--complete": settings.complete,
        "--no-config": settings.source,
    }
    flags = [*port, *_changed(settings, _OF_CHECK), *filter(switches.get, switches)]
    return shlex.join(["ropecheck", *words, *flags])


class Reruns:
    def __init__(self, settings: Settings, names: Sequence[str]) -> None:
        """`names` are those of all cases, which a command must tell one from."""
        self._settings = settings
        self._ambiguous = _parts_of_others(names)

    def of_case(self, source: Source, case_id: str) -> str:
        """A case of an ordered group is repeated with its group, since it depends on the order."""
        settings = self._settings
        if source.path is None:
            where = model_flags(settings)
        else:
            where = _as_arguments(settings.cases if source.ordered else [str(source.path)])
            if source.path.suffix.lower() != ".toml" and not source.ordered:
                return command_line(settings, "run", *where)
        ambiguous = not source.ordered and source.name in self._ambiguous
        unsafe = source.group.startswith("-") or not source.group.isprintable()
        text = case_id if ambiguous or unsafe else source.group
        return command_line(settings, "run", *where, "-k", text)

    def of_whole_run(self) -> str:
        """For a failure that needs the calls before it."""
        settings = self._settings
        words = [*_as_arguments(settings.cases), *model_flags(settings)]
        if settings.select is not None:
            words += ["-k", settings.select]
        for text in settings.skip:
            words += _option("--skip", text)
        return command_line(settings, "run", *words, *_changed(settings, ["shard"]))


def _as_arguments(paths: Sequence[str]) -> list[str]:
    return [f"./{path}" if path.startswith("-") else path for path in paths]


def _parts_of_others(names: Sequence[str]) -> set[str]:
    """The names that will not do for -k, which matches any part of a name."""
    known = set(names)
    lengths = {len(name) for name in known}
    return {
        part
        for name in known
        for length in lengths
        if length < len(name)
        for start in range(len(name) - length + 1)
        if (part := name[start : start + length]) in known
    }
