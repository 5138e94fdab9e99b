"""The tests that the pytest plugin adds, one for each case, and the hooks that report on them."""

from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import ExitStack
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import pytest

from ropecheck.cases.case import Source
from ropecheck.cases.selection import select_cases
from ropecheck.contract import Contract
from ropecheck.errors import InputError
from ropecheck.gate.baseline import missing_from
from ropecheck.gate.gate import Gate
from ropecheck.render.changes import KINDS, sentence
from ropecheck.render.plain import case_text
from ropecheck.render.summary import closing_lines
from ropecheck.render.text import printable
from ropecheck.results import CaseResult
from ropecheck.run.session import Session
from ropecheck.settings_file import find_settings_file

_NEXT_STEP = (
    "A failure's rerun command also diagnoses a fault, or gives the contract that rounding needs."
)


class _Named(NamedTuple):
    id: str
    name: str


class _Checks:
    """One process's port and cases. The port starts when the first test needs it."""

    def __init__(self, flags: Mapping[str, Any], stack: ExitStack) -> None:
        flags = {**flags, "cases": tuple(flags.get("cases", ()))}
        file = find_settings_file(ignore=flags.pop("no_config", False))
        named = None if flags.pop("no_baseline", False) else file.baseline
        path, growth = flags.pop("baseline", named), flags.pop("allow_growth", None)
        if path is None and growth is not None:
            raise InputError("--ropecheck-allow-growth needs a baseline")
        self._settings = settings = file.settings(**flags)
        self._contract = Contract.parse(settings.contract)
        self.gate = None if path is None else Gate.read(path, growth or file.growth)
        if self.gate is not None:
            self.gate.admit("run", settings)
        self.selection = select_cases(settings)
        self._stack = stack
        self._results: dict[Source, CaseResult] = {}

    @cached_property
    def _opened(self) -> Session | InputError:
        """A port that cannot be loaded is tried once, and not again for each case."""
        try:
            session = self._stack.enter_context(Session(self._settings))
            _ = session.runner.traits
        except InputError as error:
            return error
        return session

    def _result(self, session: Session, source: Source) -> CaseResult:
        """An ordered group runs whole, wherever xdist or -k puts each of its tests."""
        if source not in self._results:
            for each in self.selection.sources:
                if each.group == source.group:
                    judged = session.judge(session.ask(each), self.selection.names)
                    self._results[each] = judged.result
        return self._results[source]

    def check_case(self, source: Source, item: "_Test") -> None:
        if isinstance(session := self._opened, InputError):
            raise InputError(str(session))
        result, model = self._result(session, source), self.selection.model
        run = session.conclude([result], model.warnings if model else ())
        item.checked = result.status != "skip"
        item.notes = [
            f"Port {run.port} against reference {run.reference}, under {run.contract}.",
            *([*run.notes, _NEXT_STEP] if result.failed else closing_lines(run)),
        ]
        problems = [case_text(result, self._contract)] if result.failed else []
        if self.gate is not None:
            comparison = self.gate.judge(run).comparison
            assert comparison is not None
            item.notes += comparison.notes
            problems += [
                printable(f"{change.name} is {sentence(change, self._contract.unit)}")
                for change in comparison.changes
                if KINDS[change.kind].fails and change.kind != "missing"
            ]
        if problems:
            pytest.fail("\n".join(problems), pytrace=False)
        if result.status == "xfail":
            pytest.xfail(printable(result.known_failure or ""))
        if result.status == "skip":
            pytest.skip(printable(result.reason or ""))

    def check_none_missing(self, item: "_Test") -> None:
        present = [_Named(source.load().id, source.name) for source in self.selection.sources]
        if self.gate is not None and (missing := missing_from(present, self.gate.baseline)):
            names = ", ".join(case.name for case in missing)
            pytest.fail(
                printable(f"in {self.gate.label}, but missing here: {names}"), pytrace=False
            )


class _Test(pytest.Item):
    def __init__(self, *, check: Callable[["_Test"], None], **arguments: Any) -> None:
        super().__init__(**arguments)
        self._check = check
        self.checked = False
        self.notes: list[str] = []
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
        for source in checks.selection.sources:
            check = partial(checks.check_case, source)
            yield _Test.from_parent(self, name=printable(source.name), check=check)
        if checks.gate is not None:
            yield _Test.from_parent(
                self, name="no case is missing", check=checks.check_none_missing
            )


class Plugin:
    """Under xdist the tests run in other processes, so all that is summed up rides on reports."""

    def __init__(self, flags: Mapping[str, Any]) -> None:
        self._flags = flags
        self._ran = self._checked = False
        self._notes: dict[str, None] = {}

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
            vars(report)["ropecheck"] = {"checked": item.checked, "notes": item.notes}
        return report

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if found := vars(report).get("ropecheck"):
            self._ran = True
            self._checked |= found["checked"]
            self._notes |= dict.fromkeys(found["notes"])

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        is_worker = hasattr(session.config, "workerinput")
        if self._ran and not self._checked and not is_worker:
            session.exitstatus = session.exitstatus or pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: "pytest.TerminalReporter") -> None:
        unchecked = self._ran and not self._checked
        if self._notes or unchecked:
            terminalreporter.section("ropecheck")
        for note in self._notes:
            terminalreporter.line(printable(note))
        if unchecked:
            terminalreporter.line("Nothing was checked, so this session fails.", red=True)
