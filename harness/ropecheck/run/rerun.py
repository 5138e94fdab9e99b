"""The command that repeats one case."""

import shlex
from collections.abc import Sequence

from ropecheck.cases.case import Source
from ropecheck.runners.target import port_name
from ropecheck.settings import Settings

_DEFAULTS = Settings()
_OF_CASES = ("model", "pairing", "layer_type", "dtype")
_OF_CHECK = ("contract", "reference", "cc", "cflags", "framework", "device", "timeout")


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


def command_line(settings: Settings, *words: str) -> str:
    """`ropecheck WORDS…` with all that the check depends on spelled out."""
    port = [] if settings.port == _DEFAULTS.port else _option("--port", port_name(settings.port))
    switches = {"--tables": settings.tables, "--no-config": settings.source}
    flags = [*port, *_changed(settings, _OF_CHECK), *filter(switches.get, switches)]
    return shlex.join(["ropecheck", *words, *flags])


def rerun_command(settings: Settings, source: Source, case_id: str, names: Sequence[str]) -> str:
    """A case of an ordered group is repeated with its group, since it depends on the order."""
    grouped = source.group != source.name
    if source.path is None:
        where = model_flags(settings)
    else:
        is_case_file = source.path.suffix.lower() != ".toml"
        paths = settings.cases if grouped else [str(source.path)]
        where = [f"./{path}" if path.startswith("-") else path for path in paths]
        if is_case_file and not grouped:
            return command_line(settings, "run", *where)
    # -k matches any part of a name, so a name that is part of another will not do.
    ambiguous = not grouped and sum(source.name in name for name in names) > 1
    unsafe = source.group.startswith("-") or not source.group.isprintable()
    return command_line(
        settings, "run", *where, "-k", case_id if ambiguous or unsafe else source.group
    )
