"""`Invocation`: one call of a command, with its flags and the settings file put together."""

from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from ropecheck.cli.process import supervise_in_process_code
from ropecheck.core.errors import InputError
from ropecheck.options.file import SettingsFile, find_settings_file, read_settings_file
from ropecheck.options.gate import GateOptions
from ropecheck.options.output import OutputOptions
from ropecheck.options.resolve import (
    baseline_in_file,
    given_flags,
    reject_unused_gate_flags,
    resolve_gate,
    resolve_settings,
)
from ropecheck.options.settings import Settings
from ropecheck.options.table import CommandOptions


class Invocation:
    """The settings file is read only when something needs it, which may then raise `InputError`."""

    def __init__(self, command: CommandOptions, flags: Mapping[str, Any]) -> None:
        self.command = command
        self.given = given_flags(command, flags)
        self.outputs = OutputOptions.among(self.given)

    @cached_property
    def settings_path(self) -> Path | None:
        return None if self.given.get("no_config") else find_settings_file()

    @cached_property
    def file(self) -> SettingsFile:
        return read_settings_file(self.settings_path)

    @cached_property
    def settings(self) -> Settings:
        settings = resolve_settings(self.command, self.file, self.given)
        if settings.in_process:
            supervise_in_process_code()
        return settings

    def gate_options(self, recorded_by: str | None = None) -> GateOptions:
        """`recorded_by` is the command whose baseline in the settings file applies."""
        return resolve_gate(recorded_by or self.command.name, self.file, self.given)

    def reject_unused_gate_flags(self) -> None:
        reject_unused_gate_flags(self.given)

    def settings_as_far_as_known(self) -> Settings:
        """For the report of an error, which may be in the settings themselves."""
        with suppress(InputError):
            return self.settings
        known = Settings.among(self.command.defaults)
        for name, value in self.given.items():
            with suppress(InputError):
                known = Settings.among(known.changed() | {name: value})
        return known

    def baseline_being_recorded(self) -> Path | None:
        """The settings file's baseline, if `--no-baseline` lets this command replace it."""
        with suppress(InputError):
            named = baseline_in_file(self.command.name, self.file)
            if self.command.name == "report" and (json := self.outputs.json):
                named = json if json in self._named_baselines() else None
            return Path(named) if named and self.given.get("no_baseline") else None
        return None

    def baselines_in_use(self) -> dict[Path, str]:
        """Each with what it is, in words."""
        role = "the baseline in the settings file; to record a new one, add --no-baseline"
        recorded = self.baseline_being_recorded()
        found = {Path(path): role for path in self._named_baselines() if Path(path) != recorded}
        if "baseline" in self.given:
            found[Path(self.given["baseline"])] = "the baseline"
        return found

    def _named_baselines(self) -> list[str]:
        with suppress(InputError):
            return [
                path for each in ("run", "matrix") if (path := baseline_in_file(each, self.file))
            ]
        # A settings file that cannot be read may still name the JSON as its baseline.
        with suppress(InputError, OSError):
            source, json = self.settings_path, self.outputs.json
            if source and json and Path(json).name in source.read_text("utf-8", errors="replace"):
                return [json]
        return []
