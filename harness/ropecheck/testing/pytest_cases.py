"""The tests that the pytest plugin adds, one for each case, and the hooks that report on them."""

from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import ExitStack
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import pytest

from ropecheck.cases.case import Source
from ropecheck.cases.selection import select_cases
from ropecheck.core.contract import Contract
from ropecheck.core.errors import InputError
from ropecheck.options.file import find_settings_file
from ropecheck.render.changes import sentence
from ropecheck.render.conclusions import remarks
from ropecheck.render.plain import case_text
from ropecheck.render.summary import amount_unchecked, breach, gap
from ropecheck.render.text import printable
from ropecheck.results import CaseResult, Run
from ropecheck.results.gate.baseline import missing_from
from ropecheck.results.gate.case_gate import CaseGate
from ropecheck.results.gate.gate import GateFlags, open_gate
from ropecheck.run.case_results import left_out
from ropecheck.run.session import Session

_PREFIX = "--ropecheck-"
_NEXT_STEP = (
    "A failure's rerun command also diagnoses a fault, or gives the contract that rounding needs."
)
# Nothing is diagnosed here, so a fault that needs the calls before it is not known for one.
_IF_IT_PASSES = "If that command passes, the fault needs earlier calls. This makes them all: "


class _Named(NamedTuple):
    id: str
    name: str


class _Outcome(NamedTuple):
    """What one test adds to the summary. It must survive xdist, as a plain list."""

    measured: bool = False
    unchecked_cases: int = 0
    unchecked_elements: int = 0
    notes: tuple[str, ...] = ()


class _Opened(NamedTuple):
    """`blank` is a run of this port with no cases."""

    session: Session
    blank: Run
    gate: CaseGate | None


class _Checks:
    """One process's port and cases."""

    def __init__(self, flags: Mapping[str, Any], stack: ExitStack) -> None:
        file = find_settings_file(ignore=flags.get("no_config", False))
        not_settings = (*GateFlags._fields, "no_config")
        settings = file.settings(**{k: v for k, v in flags.items() if k not in not_settings})
        Contract.parse(settings.contract)
        gate_flags = GateFlags.among(flags, _PREFIX)
        self.gate = open_gate(gate_flags, file)
        if self.gate is None:
            gate_flags.require_none_in_vain()
        else:
            self.gate.admit("run", settings, port_is_named="port" in {*flags, *file.values})
        # What a port declares can decide which cases there are, so it is loaded to collect them.
        self._session: Session | InputError
        try:
            self._session = stack.enter_context(Session(settings))
            self.selection = self._session.selection
        except InputError as error:
            # A port that cannot be loaded fails each of its tests, and spares all others.
            self._session, self.selection = error, select_cases(settings)
        self._settings = settings
        groups: dict[str, list[Source]] = {}
        for source in self.selection.sources:
            groups.setdefault(source.group, []).append(source)
        self._group_of = {source.name: groups[source.group] for source in self.selection.sources}
        self._left_out = [left_out(case) for case in self.selection.left_out]
        self._results = {result.name: result for result in self._left_out}

    @property
    def names(self) -> list[str]:
        return [*self._group_of, *(result.name for result in self._left_out)]

    @cached_property
    def _present(self) -> list[_Named]:
        checked = [_Named(source.load().id, source.name) for source in self.selection.sources]
        return checked + [_Named(result.id, result.name) for result in self._left_out]

    @cached_property
    def _opened(self) -> _Opened:
        if isinstance(self._session, InputError):
            raise InputError(str(self._session))
        blank = self._session.conclude_cases([], [])
        gate = self.gate and CaseGate(self.gate, blank, self._present)
        return _Opened(self._session, blank, gate)

    def _result(self, session: Session, name: str) -> CaseResult:
        """An ordered group runs whole, wherever xdist or -k puts each of its tests."""
        if name not in self._results:
            for each in self._group_of[name]:
                self._results[each.name] = session.check(each).result
        return self._results[name]

    def check_case(self, name: str, item: "_Test") -> None:
        opened = self._opened
        result, regression = self._result(opened.session, name), None
        if opened.gate is not None:
            result, regression = opened.gate.judge(result)
        run = msgspec.structs.replace(opened.blank, cases=(result,))
        notes = list(opened.gate.notes) if opened.gate else []
        if result.failed and result.verdict == "fault":
            notes.append(_IF_IT_PASSES + opened.session.reruns.of_whole_run())
        item.outcome = _outcome(result, run, notes)
        problems = []
        if regression is not None:
            problems.append(f"{result.name} is {sentence(regression, run.contract.unit)}")
        if self._settings.complete and result.incomplete:
            problems.append(f"{result.name} is not complete: {gap(result)}")
        if problems or result.failed:
            pytest.fail(
                "\n".join([*map(printable, problems), case_text(result, run)]), pytrace=False
            )
        if result.status == "xfail":
            pytest.xfail(printable(result.known_failure or ""))
        if result.status == "skip":
            pytest.skip(printable(result.reason or ""))

    def check_none_missing(self, item: "_Test") -> None:
        if self.gate is not None and (missing := missing_from(self._present, self.gate.baseline)):
            names = ", ".join(case.name for case in missing)
            pytest.fail(printable(f"in {self.gate.path}, but missing here: {names}"), pytrace=False)


def _outcome(case: CaseResult, run: Run, more_notes: list[str]) -> _Outcome:
    notes = [f"Port {run.port} against reference {run.reference}, under {run.contract}."]
    notes += map(str, remarks(run))
    if case.failed:
        notes.append(_NEXT_STEP)
    notes += more_notes
    if case.passes_with_fault:
        notes.append(f"{case.name} {breach(case, run.contract)}. To diagnose it: {case.rerun}")
    return _Outcome(
        measured=case.measured,
        unchecked_cases=int(not case.measured and not case.failed),
        unchecked_elements=case.unchecked if case.measured else 0,
        notes=tuple(notes),
    )


class _Test(pytest.Item):
    def __init__(self, *, check: Callable[["_Test"], None], **arguments: Any) -> None:
        super().__init__(**arguments)
        self._check = check
        self.outcome = _Outcome()
        self.add_marker("ropecheck")

    def runtest(self) -> None:
        try:
            self._check(self)
        except InputError as error:
            problem = printable(f"ropecheck: {error}")
            raise pytest.fail.Exception(problem, pytrace=False) from None

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.config.rootpath / "ropecheck", 0, self.name


class _Cases(pytest.Collector):
    def __init__(self, *, flags: Mapping[str, Any], **arguments: Any) -> None:
        super().__init__(**arguments)
        self._flags = flags

    def collect(self) -> Iterator[_Test]:
        stack = ExitStack()
        self.config.add_cleanup(stack.close)
        try:
            checks = _Checks(self._flags, stack)
        except InputError as error:
            raise self.CollectError(printable(f"ropecheck: {error}")) from error
        for name in checks.names:
            check = partial(checks.check_case, name)
            yield _Test.from_parent(self, name=printable(name), check=check)
        if checks.gate is not None and not checks.gate.rules.allow_missing:
            yield _Test.from_parent(
                self, name="no case is missing", check=checks.check_none_missing
            )


class Plugin:
    """Under xdist the tests run in other processes, so all that is summed up rides on reports."""

    def __init__(self, flags: Mapping[str, Any]) -> None:
        self._flags = flags
        self._outcomes: list[_Outcome] = []

    @property
    def _checked_nothing(self) -> bool:
        return bool(self._outcomes) and not any(each.measured for each in self._outcomes)

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        if isinstance(collector, pytest.Session):
            report.result.append(
                _Cases.from_parent(
                    collector, name="ropecheck", nodeid="ropecheck", flags=self._flags
                )
            )
        return report

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if isinstance(item, _Test) and (report.when == "call" or report.skipped):
            vars(report)["ropecheck"] = list(item.outcome)
        return report

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if found := vars(report).get("ropecheck"):
            self._outcomes.append(_Outcome(*found))

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        is_worker = hasattr(session.config, "workerinput")
        if self._checked_nothing and not is_worker:
            session.exitstatus = session.exitstatus or pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: "pytest.TerminalReporter") -> None:
        if not self._outcomes:
            return
        terminalreporter.section("ropecheck")
        for note in dict.fromkeys(note for each in self._outcomes for note in each.notes):
            terminalreporter.line(printable(note))
        cases = sum(each.unchecked_cases for each in self._outcomes)
        elements = sum(each.unchecked_elements for each in self._outcomes)
        if self._checked_nothing:
            terminalreporter.line("Nothing was checked, so this session fails.", red=True)
        elif cases or elements:
            terminalreporter.line(f"{amount_unchecked(cases, elements)} unchecked.", yellow=True)
