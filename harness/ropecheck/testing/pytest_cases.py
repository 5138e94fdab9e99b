"""`CaseChecker`: one pytest process's port and cases, checked one test at a time."""

import os
from collections.abc import Mapping
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import pytest

from ropecheck.cases.case import Source
from ropecheck.core.errors import InputError
from ropecheck.core.port_target import port_name
from ropecheck.core.redaction import redacted
from ropecheck.options.commands import PYTEST
from ropecheck.options.file import find_settings_file, read_settings_file
from ropecheck.options.known_failures import KnownFailure
from ropecheck.options.resolve import (
    given_flags,
    reject_unused_gate_flags,
    resolve_gate,
    resolve_settings,
)
from ropecheck.results import CaseResult, Change, Run
from ropecheck.results.gate.case_gate import CaseGate
from ropecheck.results.gate.gate import Gate
from ropecheck.results.known import with_known_failures
from ropecheck.run.builder import Record
from ropecheck.run.case_results import left_out
from ropecheck.run.observations import with_findings
from ropecheck.run.session import Session
from ropecheck.testing.pytest_plugin import PREFIX


class _NamedCase(NamedTuple):
    id: str
    name: str


def _search_starts(config: pytest.Config) -> list[Path]:
    """Where settings are sought: at the tests that were named, here, and at pytest's rootdir."""
    here = config.invocation_params.dir
    paths = [(here / argument.partition("::")[0]).resolve() for argument in config.args]
    folders = [path if path.is_dir() else path.parent for path in paths if path.exists()]
    return [*([Path(os.path.commonpath(folders))] if folders else []), here, config.rootpath]


class CaseChecker:
    """Making one loads the port, since what a port declares can decide which cases there are."""

    def __init__(self, config: pytest.Config, flags: Mapping[str, Any], stack: ExitStack) -> None:
        given = given_flags(PYTEST, flags)
        path = None if given.get("no_config") else find_settings_file(*_search_starts(config))
        file = read_settings_file(path)
        self.settings = resolve_settings(PYTEST, file, given)
        self._gate = Gate.open(resolve_gate("pytest", file, given, PREFIX))
        if path is None and "port" not in given:
            raise InputError(
                "no port is named, so ropecheck's own would be checked in place of yours; add "
                f'{PREFIX}port kernel.py:rope, or port = "kernel.py:rope" to a ropecheck.toml'
            )
        if self._gate is None:
            reject_unused_gate_flags(given, PREFIX)
        else:
            self._gate.admit("pytest", {str(self.settings.port): self.settings})
        self._session = stack.enter_context(Session(self.settings))
        selection = self._session.selection
        groups: dict[str, list[Source]] = {}
        for source in selection.sources:
            groups.setdefault(source.group, []).append(source)
        self._group_of = {source.name: groups[source.group] for source in selection.sources}
        self._left_out = [left_out(case) for case in selection.left_out]
        self._results = {result.name: result for result in self._left_out}

    @property
    def names(self) -> list[str]:
        return [*self._group_of, *(result.name for result in self._left_out)]

    @property
    def needs_every_case(self) -> bool:
        """Whether a case that the baseline has, and this run lacks, is a failure."""
        return self._gate is not None and not self._gate.options.allow_missing

    @property
    def total(self) -> int:
        return len(self._group_of) + len(self._left_out)

    @property
    def baseline(self) -> str | None:
        return self._gate.label if self._gate else None

    @property
    def known_failures(self) -> list[KnownFailure]:
        return self._session.builder.known_failures(port_name(self.settings.port))

    def unmatched_known_failures(self) -> list[KnownFailure]:
        if not self.settings.known_failures:
            return []
        return self._session.builder.unmatched_known_failures(self._present, self.known_failures)

    @cached_property
    def _present(self) -> list[_NamedCase]:
        present = [_NamedCase(each.id, each.name) for each in self._session.selection.sources]
        return present + [_NamedCase(result.id, result.name) for result in self._left_out]

    @cached_property
    def _port_alone(self) -> Run:
        return self._session.conclude_cases([], [])

    @cached_property
    def _case_gate(self) -> CaseGate | None:
        return self._gate and CaseGate(self._gate, self._port_alone, self._present)

    @cached_property
    def empty_run(self) -> Run:
        """What a run says of this port, whatever its cases are."""
        notes = self._case_gate.notes if self._case_gate else []
        return self._port_alone.replace(notes=(*self._port_alone.notes, *notes))

    def check(self, name: str) -> tuple[CaseResult, Change | None]:
        """A case's result, and how it is worse than the baseline, if it is."""
        if name not in self._results:
            # An ordered group runs whole, wherever xdist or -k puts each of its tests.
            records = [self._session.check(source) for source in self._group_of[name]]
            self._results |= {result.name: result for result in self._concluded(records)}
        result = self._results[name]
        return self._case_gate.judge(result) if self._case_gate else (result, None)

    def _concluded(self, records: list[Record]) -> list[CaseResult]:
        """Diagnosis takes time, so it is done only for a known failure that names findings."""
        session, results = self._session, [record.result for record in records]
        known = self.known_failures
        needs_findings = any(
            entry.findings and entry.names(result.id, result.name)
            for entry in known
            for result in results
        )
        if needs_findings and self.settings.diagnose:
            results = with_findings(records, session.builder.profile, session.probe)
            results = session.with_shrunk_sequences(results)
        return list(redacted(tuple(with_known_failures(results, known))))

    def missing(self) -> list[Change]:
        """The baseline's cases that this run lacks."""
        return self._case_gate.missing if self._case_gate else []

    def with_case(self, case: CaseResult) -> Run:
        return msgspec.structs.replace(self.empty_run, cases=(case,))
