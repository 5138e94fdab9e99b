"""A sweep: every position of a model's context, for every pair, in bounded memory."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from functools import partial
from itertools import groupby
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import msgspec
import numpy as np

from ropecheck.cases.case import Case, Source
from ropecheck.cases.casefile import write_case
from ropecheck.cases.segments import Segment, model_segments
from ropecheck.cases.selection import narrowed, settings_model
from ropecheck.errors import InputError
from ropecheck.results import CaseResult, Run
from ropecheck.run.checking import Progress, explained
from ropecheck.run.outcome import with_known_failures
from ropecheck.run.rerun import command_line, model_flags
from ropecheck.run.segment import Swept, pinpoint, sweep_segment
from ropecheck.run.session import Session
from ropecheck.runners.opening import open_runner
from ropecheck.runners.protocol import Runner
from ropecheck.settings import Settings
from ropecheck.tensorfile import SUFFIX

_SAVED_ELEMENTS = 16
_SAMPLED = "What follows was tried on a sample of the positions: sweep again to confirm it. "


def sweep_model(
    model: str,
    port: str | Callable[..., Any] = "numpy",
    *,
    max_position: int | None = None,
    save: str | Path | None = None,
    **settings: Any,
) -> Run:
    """Check a port at every position of a model; `settings` are the fields of `Settings`."""
    return run_sweep(Settings(model=model, port=port, **settings), max_position, save)


def run_sweep(
    settings: Settings,
    max_position: int | None = None,
    save: str | Path | None = None,
    progress: Progress | None = None,
) -> Run:
    """Sweep the positions below `max_position`. The worst go to `save`, a file or a directory."""
    with Session(settings, poison=False) as session:
        model = settings_model(settings)
        if model is None:
            raise InputError("a sweep needs --model")
        every = model_segments(model, settings.dtype or "float32", max_position)
        segments, shard = narrowed(every, settings, lambda segment: segment.id)
        if session.runner.traits.recorded:
            raise InputError("a sweep calls the port, so a directory of outputs will not do")
        swept = _sweep_all(session, segments, progress)
        broken = next((index for index, each in enumerate(swept) if each.failure), None)
        if broken is not None:
            swept[broken] = pinpoint(session, swept[broken])
        swept = [each._replace(result=_labelled(each, settings, max_position)) for each in swept]
        notes = [*model.warnings, *_follow_up(session, swept, save)]
        results = [each.result for each in swept]
        ranked = sorted(swept, key=lambda each: not each.result.failed)
        samples = [
            trial for each in ranked if each.result.status != "xfail" for trial in each.samples
        ]
        advice = session.advice(results, [partial(copy, trial) for trial in samples], _SAMPLED)
        return session.conclude(results, notes, command="sweep", shard=shard, advice=advice)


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
            return sweep_segment(session, runner, segment, advance)
        finally:
            idle.put(runner)

    swept: list[Swept] = []
    with ThreadPoolExecutor(len(runners)) as pool:
        try:
            for _, group in groupby(segments, key=lambda segment: segment.series):
                # Which worker has met which spec would otherwise depend on the number of jobs.
                for runner in runners if swept else ():
                    runner.restart()
                swept += (pool.map if len(runners) > 1 else map)(work, group)
        finally:
            stopped.set()
    return swept


def _labelled(swept: Swept, settings: Settings, max_position: int | None) -> CaseResult:
    segment = swept.segment
    limit = ["--max-position", str(max_position)] if max_position else []
    first_call = next(segment.calls())
    result = msgspec.structs.replace(
        swept.result,
        description=segment.series.case(first_call.start, first_call.stop).describe(),
        rerun=command_line(settings, "sweep", *model_flags(settings), *limit, "-k", segment.id),
    )
    return with_known_failures(result, settings.known_failures)


def _follow_up(session: Session, swept: list[Swept], save: str | Path | None) -> list[str]:
    """Diagnose and save the worst elements. Findings go into `swept`, and notes are returned."""
    failed = [each for each in swept if each.result.failed and each.result.verdict]
    if not failed:
        return []
    lead = min(failed, key=lambda each: each.result.verdict != "fault")
    case = _worst_case([each for each in failed if each.segment.series is lead.segment.series])
    if lead.result.verdict == "fault" and not (lead.failure and lead.failure.kind == "timeout"):
        judged = session.judge(session.ask(Source(case.name, lambda: case)))
        findings = explained(session, [judged])[0].findings
        index = next(index for index, each in enumerate(swept) if each is lead)
        swept[index] = lead._replace(result=msgspec.structs.replace(lead.result, findings=findings))
    if save is None:
        return []
    path = Path(save) / f"sweep-{case.id}{SUFFIX}" if Path(save).is_dir() else Path(save)
    write_case(case, path, session.profile)
    return [f"The worst elements are saved as a case for `ropecheck run`: {path}"]


def _worst_case(failed: Sequence[Swept]) -> Case:
    """The tokens of the first failing position and of the worst elements, all of one series."""
    series = failed[0].segment.series
    elements = [element for each in failed for element in each.result.worst]
    elements.sort(key=lambda element: -np.inf if element.score is None else -element.score)
    first = failed[0].result.first_failing_position or 0
    # In a sweep an element's token is its position on the first axis.
    tokens = sorted({first, *(element.token for element in elements[:_SAVED_ELEMENTS])})
    rows = []
    for token in tokens:
        start = token - token % series.call_tokens
        call = series.case(start, min(start + series.call_tokens, series.stop))
        rows.append(call.take(np.array([token - start])))
    rows += [call.take(np.array([-1]))] if series.spec.depends_on_length else []
    q, k = np.concatenate([row.q for row in rows]), np.concatenate([row.k for row in rows])
    positions = np.concatenate([row.positions for row in rows], axis=-1)
    return Case(call.name, series.spec, q, k, positions)
