"""The tests that the pytest plugin adds, one for each case, and the hooks that sum them up.

Under xdist the tests run in other processes, so each sends its results along with its report. They
are put together into one run, whose outcome is the session's.
"""

from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import pytest

from ropecheck.core.errors import InputError
from ropecheck.core.redaction import redacted
from ropecheck.render.changes import sentence
from ropecheck.render.plain import case_text, verdict_lines
from ropecheck.render.text import printable
from ropecheck.results import EXIT_STATUS, CaseResult, Change, Comparison, Run
from ropecheck.results.known import notes_on_crashes, notes_on_unmatched
from ropecheck.testing.pytest_cases import CaseChecker

_NEXT_STEP = (
    "A failure's rerun command also diagnoses a fault, or gives the contract that rounding needs."
)
# Nothing is diagnosed here, so a fault that needs the calls before it is not known for one.
_IF_IT_PASSES = "If that command passes, the fault needs earlier calls. This makes them all: "
_NO_CASE_IS_MISSING = "no case is missing"


class _TestResult(msgspec.Struct):
    """What one test adds to the run. `run` has that test's case alone, or none.

    Attributes:
        total: the number of cases that were collected, before pytest deselected any.
    """

    run: Run
    total: int
    regressions: tuple[Change, ...] = ()
    baseline: str | None = None


class _Test(pytest.Item):
    def __init__(self, *, check: Callable[["_Test"], None], **arguments: Any) -> None:
        super().__init__(**arguments)
        self._check = check
        self.result: _TestResult | None = None
        self.add_marker("ropecheck")

    def runtest(self) -> None:
        try:
            self._check(self)
        except InputError as error:
            raise pytest.fail.Exception(_message(error), pytrace=False) from None

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.config.rootpath / "ropecheck", 0, self.name


def _message(error: InputError) -> str:
    return printable(redacted(f"ropecheck: {error}"))


def _check_case(checker: CaseChecker, name: str, item: _Test) -> None:
    case, regression = checker.check(name)
    run = checker.with_case(case)
    notes = (*run.notes, *_next_steps(case, run), *notes_on_crashes([case], checker.known_failures))
    if name == checker.names[0]:
        notes += tuple(notes_on_unmatched(checker.unmatched_known_failures()))
    regressions = (regression,) if regression else ()
    item.result = _TestResult(
        run.replace(notes=notes), checker.total, regressions, checker.baseline
    )
    problems = [f"{case.name} is {sentence(each, run.contract.unit)}" for each in regressions]
    if run.complete and case.incomplete:
        problems.append(f"{case.name} is in scope, and was not checked")
    if problems or case.failed:
        pytest.fail("\n".join([*map(printable, problems), case_text(case, run)]), pytrace=False)
    if case.status == "xfail":
        pytest.xfail(printable(case.known_failure or ""))
    if case.status == "skip":
        pytest.skip(printable(case.reason or ""))


def _next_steps(case: CaseResult, run: Run) -> Iterator[str]:
    if case.failed:
        yield _NEXT_STEP
    if case.failed and case.verdict == "fault" and run.rerun:
        yield _IF_IT_PASSES + run.rerun


def _check_none_missing(checker: CaseChecker, item: _Test) -> None:
    missing = tuple(checker.missing())
    item.result = _TestResult(checker.empty_run, checker.total, missing, checker.baseline)
    if missing:
        names = ", ".join(change.name for change in missing)
        pytest.fail(printable(f"in {checker.baseline}, but missing here: {names}"), pytrace=False)


def _fail_with(error: InputError, item: _Test) -> None:
    raise error


class _Cases(pytest.Collector):
    def __init__(self, *, flags: Mapping[str, Any], **arguments: Any) -> None:
        super().__init__(**arguments)
        self._flags = flags

    def collect(self) -> Iterator[_Test]:
        stack = ExitStack()
        self.config.add_cleanup(stack.close)
        try:
            checker = CaseChecker(self.config, self._flags, stack)
        except InputError as error:
            # As a test, and not an error of collection, it lets the user's other tests run.
            yield _Test.from_parent(self, name="setup", check=partial(_fail_with, error))
            return
        for name in checker.names:
            check = partial(_check_case, checker, name)
            yield _Test.from_parent(self, name=printable(name), check=check)
        if checker.needs_every_case:
            check = partial(_check_none_missing, checker)
            yield _Test.from_parent(self, name=_NO_CASE_IS_MISSING, check=check)


class Plugin:
    def __init__(self, flags: Mapping[str, Any]) -> None:
        self._flags = flags
        self._results: list[_TestResult] = []
        self._errors: list[str] = []
        self._others_failed = False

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
        if isinstance(item, _Test) and (report.when == "call" or not report.passed):
            vars(report)["ropecheck"] = msgspec.to_builtins(item.result)
        return report

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if "ropecheck" not in vars(report):
            self._others_failed |= report.failed
        elif (sent := vars(report)["ropecheck"]) is not None:
            self._results.append(msgspec.convert(sent, _TestResult))
        else:
            last_line = report.longreprtext.strip().rpartition("\n")[2]
            self._errors.append(last_line or f"{report.nodeid} did not run")

    def _whole_run(self) -> Run:
        first = self._results[0]
        cases = tuple(case for each in self._results for case in each.run.cases)
        notes = dict.fromkeys(note for each in self._results for note in each.run.notes)
        changes = tuple(change for each in self._results for change in each.regressions)
        comparison = first.baseline and Comparison(
            baseline=first.baseline,
            passed=not changes,
            changes=changes,
            unchanged=len(cases) - sum(change.kind != "missing" for change in changes),
        )
        scope = first.run.scope
        if len(cases) < first.total:
            scope += (f"the {len(cases):,} of {first.total:,} cases that pytest ran",)
        return first.run.replace(
            cases=cases,
            notes=tuple(notes),
            scope=scope,
            comparison=comparison,
            error=next(iter(self._errors), None),
        )

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        """The status is ropecheck's own, unless another test failed or pytest could not finish."""
        is_usual = session.exitstatus in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED)
        if hasattr(session.config, "workerinput") or self._others_failed or not is_usual:
            return
        if self._results:
            session.exitstatus = self._whole_run().exit_status or session.exitstatus
        elif self._errors:
            session.exitstatus = EXIT_STATUS["ERROR"]

    def pytest_terminal_summary(self, terminalreporter: "pytest.TerminalReporter") -> None:
        if self._results:
            outcome, *explanation = verdict_lines(self._whole_run())
        elif self._errors:
            outcome, explanation = f"ERROR {self._errors[0]}", []
        else:
            return
        terminalreporter.section("ropecheck")
        for line in (*explanation, outcome):
            terminalreporter.line(line)
