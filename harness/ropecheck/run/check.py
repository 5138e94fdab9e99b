"""A whole run: a port on its cases."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec

from ropecheck.core.float_mode import standard_mode
from ropecheck.options.commands import RUN
from ropecheck.options.settings import Settings, reject_unused_options, settings_with_cases
from ropecheck.ports.protocol import Runner
from ropecheck.results import CaseResult, Run
from ropecheck.run.builder import Record
from ropecheck.run.case_results import left_out
from ropecheck.run.observations import explain, shows_fault
from ropecheck.run.pool import ordered_map
from ropecheck.run.session import Session

if TYPE_CHECKING:
    from ropecheck.diagnose import Explanation

# Called with the number of steps done so far, and of all steps.
Progress = Callable[[int, int], None]


class Checked(NamedTuple):
    """`explanation` is None unless there was a fault to diagnose."""

    run: Run
    records: list[Record]
    explanation: "Explanation | None"


def check(port: str | Callable[..., Any] = "numpy", *cases: object, **settings: Any) -> Run:
    """Check a port on case files and directories; `settings` are the options of `run`."""
    return run_checks(settings_with_cases(RUN, cases, port=port, **settings))


def run_checks(settings: Settings, progress: Progress | None = None) -> Run:
    """As `check`, with a callback for progress."""
    with Session(reject_unused_options(RUN, settings)) as session:
        return check_session(session, progress).run


def check_with(settings: Settings, runner: Runner, progress: Progress | None = None) -> Run:
    """`runner` stands for the settings' port, and is left open."""
    with Session(settings, runner) as session:
        return check_session(session, progress).run


@standard_mode()
def check_session(session: Session, progress: Progress | None = None) -> Checked:
    settings, sources = session.settings, session.selection.sources
    # The port sees one ordered stream of calls whatever `jobs` is. Only the judging is parallel.
    called = ((source, *session.call(source)) for source in sources)
    records = []
    for record in ordered_map(lambda each: session.record(*each), called, settings.jobs):
        records.append(record)
        if progress is not None:
            progress(len(records), len(sources))
    explanation, results = None, [record.result for record in records]
    # Diagnosis comes last, because its probes would disturb a port that keeps state.
    if settings.diagnose and any(shows_fault(each.result) and each.observation for each in records):
        profile = session.builder.profile
        # A cause that fails single calls most likely fails the sequences too.
        with_sequences = [session.sequences.with_first_wrong_call(each) for each in records]
        explanation, results = explain(with_sequences, profile, session.probe, session.decoy_calls)
    # Without a diagnosis, any fault may be one that needs the calls before it.
    if not settings.diagnose or _needs_earlier_calls(results):
        results = _with_rerun(results, session.reruns.of_whole_run())
    if settings.diagnose:
        results = session.with_shrunk_sequences(results)
    results += map(left_out, session.selection.left_out)
    return Checked(session.conclude_cases(results, records), records, explanation)


def _needs_earlier_calls(results: list[CaseResult]) -> bool:
    findings = [finding for result in results for finding in result.findings]
    if not findings:
        return False
    from ropecheck.diagnose.findings import kind_of

    return any(kind_of(finding).depends_on_history for finding in findings)


def _with_rerun(results: list[CaseResult], command: str) -> list[CaseResult]:
    return [
        msgspec.structs.replace(result, rerun=command) if result.verdict == "fault" else result
        for result in results
    ]
