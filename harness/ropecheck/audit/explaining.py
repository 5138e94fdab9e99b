"""Naming what is wrong with a layer, or with a call that gave nothing."""

from bisect import bisect_left
from collections.abc import Sequence

import msgspec
import numpy as np

from ropecheck.audit.engine import Engine
from ropecheck.audit.layers import Judged, measure
from ropecheck.audit.plan import Call
from ropecheck.audit.results import crashed
from ropecheck.calls import PortFailure
from ropecheck.cases.positions import first_axis
from ropecheck.float_mode import standard_mode
from ropecheck.results import CaseResult, Finding
from ropecheck.run.bench import Bench
from ropecheck.run.judging import with_findings


@standard_mode()
def with_causes(bench: Bench, judged: Sequence[Judged]) -> list[Judged]:
    """The faults get findings, unless they have some or none are wanted.

    A rotation that changes the pairs' lengths looks like noise in its input. So a layer that was
    left unchecked for noise has a fault after all, if a known cause gives its very keys.
    """
    doubted = {
        index: strict
        for index, each in enumerate(judged)
        if each.sighting and not each.sighting.is_known and each.record.result.status == "skip"
        if (strict := measure(bench, each.place, each.sighting.taken_as_exact()))
    }
    exposed = {
        index: each
        for index, each in zip(doubted, _diagnosed(bench, [*doubted.values()]), strict=True)
        if (findings := each.record.result.findings)
        if all(finding.id != "unexplained" for finding in findings)
    }
    if bench.settings.diagnose and not any(each.record.result.findings for each in judged):
        judged = _diagnosed(bench, judged)
    return [exposed.get(index, each) for index, each in enumerate(judged)]


def _diagnosed(bench: Bench, judged: Sequence[Judged]) -> list[Judged]:
    results = with_findings([each.record for each in judged], bench.profile, None)
    return [each.with_result(result) for each, result in zip(judged, results, strict=True)]


def explain_failure(engine: Engine, call: Call, failure: PortFailure) -> CaseResult:
    """An engine that only raised is asked again, to find the position from which on it does."""
    result = crashed(call.label or "all layers", failure)
    if failure.kind != "raised":
        return result

    def fails(position: int) -> bool:
        try:
            engine.alone(np.array([0, position], np.int64), call.length)
        except PortFailure as again:
            if again.kind != "raised":
                raise
            return True
        return False

    try:
        end = int(first_axis(call.positions).max()) + 1
        if fails(0) or not fails(end - 1):
            return result
        first = bisect_left(range(end), True, key=fails)
    except PortFailure as again:
        return crashed(result.name, again)
    finding = Finding(
        id="table-short",
        message=f"fails from position {first:,} on; the model's context is {end:,}",
        fix="Build its tables, and allow positions, for the whole context.",
    )
    return msgspec.structs.replace(result, findings=(finding,), first_failing_position=first)
