"""Calls that gave nothing: from which position the engine refuses, and whether that is a fault."""

import msgspec
import numpy as np

from ropecheck.audit.engine import Engine, Loaded
from ropecheck.audit.opening import one_line
from ropecheck.audit.plan import Batch, longest_context
from ropecheck.audit.results import crashed, unchecked
from ropecheck.cases.positions import context
from ropecheck.core.calls import PortFailure
from ropecheck.core.refusal import first_refused
from ropecheck.core.scalings import DynamicNTK, Linear
from ropecheck.core.spec import RopeSpec
from ropecheck.diagnose.findings.positions import TABLE_SHORT
from ropecheck.models import Model
from ropecheck.results import CaseResult


def explain_failure(
    engine: Engine, model: Model, call: Batch, failure: PortFailure
) -> tuple[CaseResult, int | None]:
    """The result, and the first position that the engine refuses, if it takes all before that."""
    name = call.label or "all layers"
    try:
        first = _first_refused_position(engine, call) if failure.kind == "raised" else None
    except PortFailure as worse:
        return crashed(name, worse), None
    if first is None:
        return crashed(name, failure), None
    if first >= max(map(_stated_context, model.specs)):
        return _unchecked_from(first, one_line(failure)), first
    finding = TABLE_SHORT.finding(
        f"fails from position {first:,} on; the context is {longest_context(model):,}",
        "Build its tables, and allow positions, for the whole context. If it is meant to stop "
        f"there, give --max-position {first}.",
    )
    result = crashed(f"positions from {first}", failure)
    return msgspec.structs.replace(result, findings=(finding,)), first


def out_of_reach(loaded: Loaded, end: int) -> list[CaseResult]:
    """A skip for the positions below `end` that the audit cannot put a token at, if any."""
    if loaded.reach is None or loaded.reach >= end:
        return []
    reason = "the KV cache for these positions would not fit in memory"
    return [_unchecked_from(loaded.reach, reason)]


def _unchecked_from(first: int, reason: str) -> CaseResult:
    return unchecked(f"positions from {first}", reason, scope_flags=f"--max-position {first}")


def _first_refused_position(engine: Engine, call: Batch) -> int | None:
    def is_refused(position: int) -> bool:
        try:
            engine.alone(np.array([0, position], np.int64), call.length)
        except PortFailure as failure:
            if failure.kind != "raised":
                raise
            return True
        return False

    last = int(call.positions.max())
    if is_refused(1) or not is_refused(last):
        return None
    return first_refused(range(2, last + 1), is_refused)


def _stated_context(spec: RopeSpec) -> int:
    """A config does not say whether these two scalings extend its context, and engines differ."""
    if isinstance(spec.scaling, Linear):
        return int(context(spec) / max(spec.scaling.factor, 1))
    if isinstance(spec.scaling, DynamicNTK):
        return spec.scaling.original_max_position
    return context(spec)
