"""Checking one segment of a sweep."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import NamedTuple

import msgspec
import numpy as np

from ropecheck.calls import PortFailure
from ropecheck.cases.segments import Segment, Series
from ropecheck.errors import Unsupported
from ropecheck.measure.tally import Tally
from ropecheck.measure.trial import Trial
from ropecheck.results import CaseResult, Verdict
from ropecheck.run.bench import BLAMES_REFERENCE, Bench
from ropecheck.run.outcome import measured, unmeasured
from ropecheck.run.references import ReferenceFailure
from ropecheck.runners.protocol import Runner

_SAMPLE_TOKENS = 64


class Swept(NamedTuple):
    """`samples` are a few tokens of its first failing call and of its last, kept for advice."""

    segment: Segment
    result: CaseResult
    samples: list[Trial]
    failure: PortFailure | None = None


def _ask(bench: Bench, runner: Runner, series: Series, positions: range) -> Callable[[], Trial]:
    """Call the port now. The reference is called when the trial is asked for."""
    case = series.case(positions.start, positions.stop)
    call = bench.call_for(case, runner)
    output = runner.call(call)[0]

    def trial() -> Trial:
        whole = Trial(case, (output.q, output.k), bench.reference.rotate(case), call.tables)
        return whole if case.tokens == len(positions) else whole.take(slice(len(positions)))

    return trial


def _sample(trial: Trial) -> Trial:
    tokens = trial.case.tokens
    return trial.take(np.arange(tokens - 1, -1, -max(1, tokens // _SAMPLE_TOKENS)))


def sweep_segment(
    bench: Bench, runner: Runner, segment: Segment, advance: Callable[[int], None]
) -> Swept:
    """`advance` is told of each number of positions that is done with."""
    tally = Tally(segment.series.spec, segment.positions, bench.contract, bench.profile)
    samples: list[Trial] = []
    culprit, problem, reached = None, None, segment.positions.start

    def judge(answer: Callable[[], Trial], positions: range) -> None:
        nonlocal culprit, reached
        trial, failures = answer(), tally.over + tally.damaged
        tally.add(trial, positions.start, quick=True)
        failed = tally.over + tally.damaged > failures
        if failed and culprit is None:
            culprit = bench.fault_in(trial, tally)
        if (failed and not samples) or positions.stop == segment.positions.stop:
            samples.append(_sample(trial))
        reached = positions.stop
        advance(len(positions))

    # One call is judged while the port works on the next.
    with ThreadPoolExecutor(1) as judges:
        judging = judges.submit(lambda: None)
        try:
            for positions in segment.calls():
                try:
                    answer = _ask(bench, runner, segment.series, positions)
                finally:
                    judging.result()
                judging = judges.submit(judge, answer, positions)
            judging.result()
        except (Unsupported, PortFailure, ReferenceFailure) as raised:
            advance(segment.positions.stop - reached)
            problem = raised
    # A port cannot take back a failure by declining what comes after it.
    if problem is None or (isinstance(problem, Unsupported) and not tally.holds):
        verdict: Verdict = "match" if tally.holds else "fault" if culprit else "rounding"
        remarks = [BLAMES_REFERENCE] if culprit == "reference" else []
        return Swept(segment, measured(segment.id, segment.name, tally, verdict, remarks), samples)
    result = unmeasured(segment.id, segment.name, problem)
    if not isinstance(problem, PortFailure):
        return Swept(segment, result, [])
    first = positions.start if tally.first_failing is None else tally.first_failing
    spec = segment.series.spec
    anchor = f" and {(spec.seq_len or 0) - 1}" if spec.depends_on_length else ""
    reason = f"at positions {positions[0]} to {positions[-1]}{anchor}: {result.reason}"
    result = msgspec.structs.replace(result, first_failing_position=first, reason=reason)
    return Swept(segment, result, [], problem if tally.holds else None)


def pinpoint(bench: Bench, swept: Swept) -> Swept:
    """Where a whole call failed, bisect for the shortest start of it that still does."""
    start, series = swept.result.first_failing_position, swept.segment.series
    if swept.failure is None or swept.failure.kind == "timeout" or start is None:
        return swept
    good, bad = start, min(start + series.call_tokens, swept.segment.positions.stop)
    with suppress(Unsupported):
        while bad - good > 1:
            middle = (good + bad) // 2
            try:
                _ask(bench, bench.runner, series, range(start, middle))
                good = middle
            except PortFailure:
                bad = middle
    return swept._replace(result=msgspec.structs.replace(swept.result, first_failing_position=good))
