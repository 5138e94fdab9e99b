"""`Gate`: a baseline file, and the rules by which runs are held to it.

The command line and the pytest plugin both get theirs from `open_gate`.
"""

import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ropecheck.core.contract import Contract
from ropecheck.core.errors import InputError
from ropecheck.options.file import SettingsFile
from ropecheck.options.settings import Settings
from ropecheck.results import Run
from ropecheck.results.files import read_run
from ropecheck.results.gate.baseline import Rules, Terms, require_baseline, same_port, with_baseline
from ropecheck.results.gate.changes import Growth


class GateFlags(NamedTuple):
    """The flags of the same names. `prefix` is how the user spells the start of each."""

    baseline: str | Path | None = None
    no_baseline: bool = False
    allow_growth: str | None = None
    allow_mismatch: bool = False
    allow_missing: bool = False
    prefix: str = "--"

    @classmethod
    def among(cls, options: Mapping[str, Any], prefix: str = "--") -> "GateFlags":
        return cls(
            **{name: options[name] for name in cls._fields if name in options}, prefix=prefix
        )

    def rules(self, file: SettingsFile) -> Rules:
        growth = file.growth if self.allow_growth is None else self.allow_growth
        return Rules(Growth.parse(growth), self.allow_mismatch, self.allow_missing)

    def require_none_in_vain(self) -> None:
        """For when there is nothing to compare with."""
        if self.allow_growth is not None:
            raise InputError(f"{self.prefix}allow-growth needs a baseline")
        if self.allow_missing:
            raise InputError(f"{self.prefix}allow-missing needs a baseline")


class Gate(NamedTuple):
    baseline: Run
    path: str
    rules: Rules
    prefix: str = "--"

    def admit(self, command: str, settings: Settings, *, port_is_named: bool) -> None:
        """Refuse, before it spends its time, a run that could not be compared."""
        from ropecheck.run.references import reference_name

        contract = Contract.parse(settings.contract)
        # A port may also ask for tables itself, which shows only once it is loaded.
        terms = Terms(command, contract, reference_name(settings), settings.tables or None)
        require_baseline(self.baseline, self.path, terms, self.rules.allow_mismatch)
        shipped, recorded = str(Settings().port), self.baseline.port
        if not port_is_named and not same_port(recorded, shipped):
            raise InputError(
                f"{self.path}: made with the port {recorded}, but no port is named here, so "
                f"ropecheck's own would be checked in its place; add {self.prefix}port "
                f"{shlex.quote(recorded)}, or {self.prefix}port {shipped} if you mean that"
            )

    def judge(self, run: Run) -> Run:
        return with_baseline(run, self.baseline, self.path, self.rules, is_file=True)


def open_gate(flags: GateFlags, file: SettingsFile, *, use_named: bool = True) -> Gate | None:
    """`use_named` lets the settings file's baseline stand in for the flag."""
    path, prefix = flags.baseline, flags.prefix
    if flags.no_baseline:
        if path is not None:
            raise InputError(f"give either {prefix}baseline or {prefix}no-baseline")
        return None
    if path is None and use_named and file.baseline is not None:
        path = file.baseline
        if not path.exists():
            raise InputError(
                f"{file.path}: the baseline {path} does not exist; record it with "
                f"`ropecheck run --no-baseline --json {shlex.quote(str(path))}`"
            )
    if path is None:
        return None
    rules = flags.rules(file)
    return Gate(read_run(path), str(path), rules, prefix)
