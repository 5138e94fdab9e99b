"""A sweep: every position of a model's context, for every pair, in bounded memory."""

import threading
from collections.abc import Callable, Sequence
from itertools import groupby
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import msgspec
import numpy as np

from ropecheck.cases.case import Case
from ropecheck.cases.casefile import write_case
from ropecheck.cases.segments import Segment, Series, select_segments
from ropecheck.core.errors import InputError, Unsupported
from ropecheck.core.float_mode import standard_mode
from ropecheck.core.port_target import port_name
from ropecheck.core.tensorfile import SUFFIX
from ropecheck.options.command_line import command_line
from ropecheck.options.commands import SWEEP
from ropecheck.options.settings import Settings, settings_for
from ropecheck.ports.factory import open_runner
from ropecheck.ports.observe import observe
from ropecheck.ports.protocol import Runner
from ropecheck.results import CaseResult, Finding, Run
from ropecheck.results.known import with_known_failures
from ropecheck.run.builder import Record
from ropecheck.run.case_results import left_out
from ropecheck.run.check import Progress
from ropecheck.run.observations import with_findings
from ropecheck.run.pool import ordered_map
from ropecheck.run.segment import Swept, pinpoint, sweep_segment
from ropecheck.run.session import Session

_SAVED_ELEMENTS = 16
_SAMPLED = "What follows was tried on a sample of the positions: sweep again to confirm it. "


def sweep_model(
    model: str,
    port: str | Callable[..., Any] = "numpy",
    *,
    save: str | Path | None = None,
    **settings: Any,
) -> Run:
    """Check a port at every position of a model; `settings` are the options of `sweep`."""
    return run_sweep(settings_for(SWEEP, model=model, port=port, **settings), save)


@standard_mode()
def run_sweep(
    settings: Settings, save: str | Path | None = None, progress: Progress | None = None
) -> Run:
    """The worst elements go to `save`, a file or a directory."""
    with Session(settings, poison=False) as session:
        # The port loads meanwhile, and most ports declare nothing that changes the segments.
        selection = select_segments(settings, settings.max_position)
        if (declared := session.declared_settings) != settings:
            selection = select_segments(declared, settings.max_position)
        if session.runner.traits.recorded:
            raise InputError("a sweep calls the port, so a directory of outputs will not do")
        swept = _sweep_all(session, selection.segments, progress)
        # In each series, the first call that failed is narrowed down to a position.
        broken = {
            each.segment.series: at for at, each in reversed([*enumerate(swept)]) if each.failure
        }
        for index in broken.values():
            swept[index] = pinpoint(session.builder, session.runner, swept[index])
        swept = [each._replace(result=_labelled(each, session)) for each in swept]
        notes = [*selection.notes, *_follow_up(session, swept, save)]
        return session.conclude(
            [*(each.result for each in swept), *map(left_out, selection.left_out)],
            [Record(each.result, sample) for each in swept for sample in each.samples],
            notes,
            caveat=_SAMPLED,
            command="sweep",
            rerun=command_line(SWEEP, settings),
            shard=selection.shard,
            warnings=tuple(selection.model.warnings),
        )


def _sweep_all(
    session: Session, segments: Sequence[Segment], progress: Progress | None
) -> list[Swept]:
    settings = session.settings
    # A function in this process may not be safe to call from several threads.
    shared = settings.in_this_process
    runners = [session.runner]
    for _ in range(0 if shared else min(settings.jobs, len(segments)) - 1):
        runners.append(open_runner(settings, poison=False))
        session.stack.callback(runners[-1].close)
    idle: SimpleQueue[Runner] = SimpleQueue()
    for runner in runners:
        idle.put(runner)
    done, total = 0, sum(len(segment.positions) for segment in segments)
    turn, stopped = threading.Lock(), threading.Event()

    def advance(positions: int) -> None:
        nonlocal done
        if stopped.is_set():
            raise InterruptedError
        with turn:
            done += positions
            if progress is not None:
                progress(done, total)

    def work(segment: Segment) -> Swept:
        runner = idle.get()
        try:
            return sweep_segment(
                session.builder, runner, segment, advance, session.require_reachable
            )
        finally:
            idle.put(runner)

    def abort() -> None:
        """A hung port would otherwise hold up the pool's threads."""
        stopped.set()
        for runner in runners:
            runner.abort()

    swept: list[Swept] = []
    for _, group in groupby(segments, key=lambda segment: segment.series):
        # Which worker has met which spec would otherwise depend on the number of jobs.
        for runner in runners if swept else ():
            runner.restart()
        swept += ordered_map(work, group, len(runners), ahead=len(segments), abort=abort)
    return swept


def _labelled(swept: Swept, session: Session) -> CaseResult:
    segment, settings = swept.segment, session.settings
    first_call = next(segment.calls())
    return msgspec.structs.replace(
        swept.result,
        description=segment.series.case(first_call.start, first_call.stop).describe(),
        rerun=command_line(SWEEP, settings.replace(select=segment.id, skip=(), shard=None)),
        group=segment.group,
        scope_flags=None if swept.declined is None else session.scope_flags(swept.declined),
        series=segment.series.prefix.removesuffix("-"),
    )


def _follow_up(session: Session, swept: list[Swept], save: str | Path | None) -> list[str]:
    """Diagnose and save the worst elements. Findings go into `swept`, and notes are returned."""
    known = session.builder.known_failures(port_name(session.settings.port))
    results = with_known_failures([each.result for each in swept], known)
    wrong = [
        index
        for index, each in enumerate(swept)
        if each.telling is not None and results[index].status != "xfail"
    ]
    if not wrong:
        return []

    def precedence(index: int) -> tuple[bool, float]:
        position = results[index].first_fault_position
        return results[index].verdict != "fault", np.inf if position is None else abs(position)

    by_series: dict[Series, list[int]] = {}
    for index in sorted(wrong, key=precedence):
        by_series.setdefault(swept[index].segment.series, []).append(index)
    worst_cases = []
    for indices in by_series.values():
        lead = swept[indices[0]]
        worst_cases.append(_worst_case(lead, [swept[index] for index in sorted(indices)]))
        has_hung = lead.result.failure == "timeout"
        if lead.result.blame != "port" or not session.settings.diagnose or has_hung:
            continue
        # The diagnosed case holds the worst elements of the whole series.
        findings = _findings(session, worst_cases[-1])
        for index in indices:
            result = swept[index].result
            if (result.blame, result.failure) == ("port", lead.result.failure):
                result = msgspec.structs.replace(result, findings=findings)
                swept[index] = swept[index]._replace(result=result)
    return [] if save is None else [_save(session, worst_cases[0], Path(save))]


def _worst_case(lead: Swept, alike: Sequence[Swept]) -> Case:
    """The lead's telling tokens, and those of the worst elements of its series."""
    series, telling = lead.segment.series, lead.telling or range(0)
    if len(telling) > 1:
        return series.case(telling.start, telling.stop)
    elements = [element for each in alike for element in each.result.worst]
    elements.sort(key=lambda element: -np.inf if element.score is None else -element.score)
    return series.case_of(sorted({*telling, *(each.token for each in elements[:_SAVED_ELEMENTS])}))


def _findings(session: Session, case: Case) -> tuple[Finding, ...]:
    builder = session.builder
    try:
        seen = observe(session.runner, case, builder.profile, thorough=True)
    except Unsupported:
        return ()
    record = Record(builder.result_of(seen, case.id), builder.as_declared(seen))
    return with_findings([record], builder.profile, session.probe)[0].findings


def _save(session: Session, case: Case, target: Path) -> str:
    """The verdict matters more than this file, so a failure to write it is only a note."""
    path = target / f"sweep-{case.id}{SUFFIX}" if target.is_dir() else target
    try:
        write_case(case, path, session.builder.profile)
    except (InputError, OSError) as error:
        return f"The worst elements could not be saved as a case: {error}. Choose another --save."
    return f"The worst elements are saved as a case for `ropecheck run`: {path}"
