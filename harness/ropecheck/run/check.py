"""A whole run."""

from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

import msgspec

from ropecheck.core.float_mode import standard_mode
from ropecheck.options.settings import Settings
from ropecheck.ports.protocol import Runner
from ropecheck.results import CaseResult, Run
from ropecheck.run.builder import Record
from ropecheck.run.case_results import left_out
from ropecheck.run.observations import with_findings
from ropecheck.run.session import Session

# The findings of a port whose results depend on its earlier calls.
_OF_HISTORY = {"history", "stale-cache", "stale-length"}
# Called with the number of steps done so far, and of all steps.
Progress = Callable[[int, int], None]


def check(port: str | Callable[..., Any] = "numpy", *cases: object, **settings: Any) -> Run:
    """Check a port on case files and directories; `settings` are the fields of `Settings`."""
    chosen = Settings(port=port, **settings)
    return run_checks(chosen.replace(cases=(*cases, *chosen.cases)))


@standard_mode()
def run_checks(
    settings: Settings, progress: Progress | None = None, *, runner: Runner | None = None
) -> Run:
    """A `runner` that is given stands for the settings' port, and is left open."""
    with Session(settings, runner) as session:
        records = []
        for record in _check_all(session):
            records.append(record)
            if progress is not None:
                progress(len(records), len(session.selection.sources))
        results = [record.result for record in records]
        # Diagnosis comes last, because its probes would disturb a port that keeps state.
        if settings.diagnose:
            profile = session.builder.profile
            results = with_findings(records, profile, session.probe, session.decoy_calls)
        # Without a diagnosis, any fault may be one that needs the calls before it.
        found = {finding.id for result in results for finding in result.findings}
        if found & _OF_HISTORY or not settings.diagnose:
            results = _with_rerun(results, session.reruns.of_whole_run())
        results += map(left_out, session.selection.left_out)
        return session.conclude_cases(results, records)


def _check_all(session: Session) -> Iterator[Record]:
    """The port sees one ordered stream of calls whatever `jobs` is, so no result depends on it."""
    sources, jobs = session.selection.sources, session.settings.jobs
    if jobs == 1:
        yield from map(session.check, sources)
        return
    from concurrent.futures import Future, ThreadPoolExecutor

    with ThreadPoolExecutor(jobs) as pool:
        pending: deque[Future[Record]] = deque()
        for source in sources:
            pending.append(pool.submit(session.record, source, *session.call(source)))
            if len(pending) > jobs:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)


def _with_rerun(results: list[CaseResult], command: str) -> list[CaseResult]:
    return [
        msgspec.structs.replace(result, rerun=command) if result.verdict == "fault" else result
        for result in results
    ]
