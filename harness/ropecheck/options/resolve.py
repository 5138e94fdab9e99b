"""From flags and a settings file to a command's settings. A flag wins over the file."""

import shlex
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from ropecheck.core.errors import InputError
from ropecheck.options.commands import MATRIX
from ropecheck.options.file import SettingsFile
from ropecheck.options.gate import GateOptions
from ropecheck.options.settings import Settings
from ropecheck.options.table import CommandOptions

# The other commands have cases of their own, which the baseline of `run` lacks.
_SHARE_THE_BASELINE = ("run", "diagnose", "pytest")


def given_flags(command: CommandOptions, flags: Mapping[str, Any]) -> dict[str, Any]:
    """Those of `flags` that are the command's options and were given, with `~/` expanded."""
    given = {}
    for name, value in flags.items():
        if (option := command.options.get(name)) and value not in (None, (), []):
            given[name] = value
            # A value that cannot be parsed is refused where it is used, and so gets its reports.
            with suppress(ValueError):
                given[name] = option.located(value, Path()) if "~/" in str(value) else value
    return given


def resolve_settings(
    command: CommandOptions, file: SettingsFile, given: Mapping[str, Any]
) -> Settings:
    """`given` over the file's values, over the command's defaults."""
    values = _from_file(command, file, given)
    if "overrides" in given:
        restated = set(map(_overridden_key, given["overrides"]))
        kept = (old for old in values.get("overrides", ()) if _overridden_key(old) not in restated)
        given = {**given, "overrides": (*kept, *given["overrides"])}
    if file.path is None:
        return Settings.among({**command.defaults, **given})
    if {"port", "engine"} & (values.keys() - given.keys()):
        # The file's `package.module:function` is found beside it, as from its own directory.
        home = str(file.path.parent.resolve())
        if file.path.parent.parts and home not in sys.path:
            sys.path.insert(0, home)
    if "port" in command.options and "port" not in {*values, *given}:
        raise InputError(
            f"{file.path} names no port, so ropecheck's own would be checked in place of yours; "
            'add port = "kernel.py:rope" to it, or port = "numpy" if you mean ours'
        )
    return Settings.among({**command.defaults, **values, **given}).replace(source=str(file.path))


def _from_file(
    command: CommandOptions, file: SettingsFile, given: Mapping[str, Any]
) -> dict[str, Any]:
    """The file's values, less those about other cases, another model or another port."""
    values = file.values

    def is_another(name: str) -> bool:
        return name in given and name in values and values[name] != given[name]

    names_cases = "cases" in given or "model" in given
    is_displaced = {
        "port": is_another("port") or ("port" in values and not command.of_a_port),
        "model": names_cases and ("model" not in given or is_another("model")),
        None: False,
    }
    return {
        name: value
        for name, value in values.items()
        if (option := command.options.get(name))
        and option.in_file
        and not is_displaced[option.describes]
        and not (names_cases and name in ("cases", "model"))
    }


def _overridden_key(override: str) -> str:
    return override.partition("=")[0].strip()


def resolve_columns(
    file: SettingsFile, ports: Sequence[str], models: Sequence[str], given: Mapping[str, Any]
) -> dict[str, Settings]:
    """The settings of each column of a matrix: `given` over its own table, over the file's keys.

    `ports` may name the file's columns. With none, all of those are taken, or the file's one port.
    """
    # What the file says of its own model holds only if that is the one model here.
    given = {**given, "model": models[0] if len(models) == 1 else "several"}
    if not ports and not file.matrix.ports:
        settings = resolve_settings(MATRIX, file, given)
        return {str(settings.port): settings}
    columns = {}
    for name in ports or file.matrix.ports:
        own = file.matrix.ports.get(name) or given_flags(MATRIX, {"port": name})
        overrides = (*own.get("overrides", ()), *given.get("overrides", ()))
        columns[name] = resolve_settings(MATRIX, file, {**own, **given, "overrides": overrides})
    return columns


def baseline_in_file(command: str, file: SettingsFile) -> str | None:
    """The baseline that the file names for this command."""
    if command == "matrix":
        return file.matrix.baseline
    return file.values.get("baseline") if command in _SHARE_THE_BASELINE else None


def resolve_gate(
    command: str, file: SettingsFile, given: Mapping[str, Any], prefix: str = "--"
) -> GateOptions:
    """The gate's options, with the baseline that applies. `prefix` is how a flag starts."""
    gate = GateOptions.among({"allow_growth": file.values.get("allow_growth"), **given})
    if gate.no_baseline and gate.baseline is not None:
        raise InputError(f"give either {prefix}baseline or {prefix}no-baseline")
    named = baseline_in_file(command, file)
    if gate.no_baseline or gate.baseline is not None or named is None:
        return gate
    if not Path(named).exists():
        recorder = "matrix" if command == "matrix" else "run"
        raise InputError(
            f"{file.path}: the baseline {named} does not exist; record it with "
            f"`ropecheck {recorder} --no-baseline --json {shlex.quote(named)}`"
        )
    return gate.replace(baseline=named)


def reject_unused_gate_flags(given: Mapping[str, Any], prefix: str = "--") -> None:
    """For a command that has nothing to compare with."""
    for name, option in GateOptions.options.items():
        if name in given and name in ("allow_growth", "allow_missing"):
            raise InputError(f"{prefix}{option.key} needs a baseline")
