"""A whole run."""

from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

import msgspec

from ropecheck.cases.selection import Selection, select_cases
from ropecheck.results import CaseResult, Run
from ropecheck.run.session import Judged, Session
from ropecheck.settings import Settings

# Called with the number of steps done so far, and of all steps.
Progress = Callable[[int, int], None]


def check(port: str | Callable[..., Any] = "numpy", *cases: object, **settings: Any) -> Run:
    """Check a port on case files and directories; `settings` are the fields of `Settings`."""
    chosen = Settings(port=port, **settings)
    return run_checks(chosen.replace(cases=(*cases, *chosen.cases)))


def run_checks(settings: Settings, progress: Progress | None = None) -> Run:
    with Session(settings) as session:
        selection = select_cases(settings)
        judged = []
        for each in _judge_all(session, selection):
            judged.append(each)
            if progress is not None:
                progress(len(judged), len(selection.sources))
        results = explained(session, judged)
        in_order = sorted(judged, key=lambda each: (not each.result.failed, each.result.elements))
        witnesses = [
            witness
            for each in in_order
            if each.result.status != "xfail"
            for witness in each.witnesses
        ]
        return session.conclude(
            results,
            selection.model.warnings if selection.model else (),
            shard=selection.shard,
            advice=session.advice(results, witnesses),
        )


def _judge_all(session: Session, selection: Selection) -> Iterator[Judged]:
    """The port sees one ordered stream of calls whatever `jobs` is, so no result depends on it."""
    answers = map(session.ask, selection.sources)
    jobs = session.settings.jobs
    if jobs == 1:
        yield from (session.judge(answer, selection.names) for answer in answers)
        return
    from concurrent.futures import Future, ThreadPoolExecutor

    with ThreadPoolExecutor(jobs) as pool:
        pending: deque[Future[Judged]] = deque()
        for answer in answers:
            pending.append(pool.submit(session.judge, answer, selection.names))
            if len(pending) > jobs:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)


def explained(session: Session, judged: list[Judged]) -> list[CaseResult]:
    """Diagnosis comes last, because its probes would disturb a port that keeps state."""
    faulty = any(each.result.failed and each.result.verdict == "fault" for each in judged)
    if not (faulty and session.settings.diagnose):
        return [each.result for each in judged]
    from ropecheck.run.explain import explain

    findings = explain(session, judged)
    return [
        msgspec.structs.replace(each.result, findings=findings.get(index, ()))
        for index, each in enumerate(judged)
    ]
