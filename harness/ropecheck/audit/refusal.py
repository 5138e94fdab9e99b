"""Calls that gave nothing: from where on the engine refuses, and whether that is wrong."""

from bisect import bisect_left

import msgspec
import numpy as np

from ropecheck.audit.engine import Engine, Loaded
from ropecheck.audit.opening import one_line
from ropecheck.audit.plan import Call, longest_context
from ropecheck.audit.results import crashed, unchecked
from ropecheck.cases.positions import context
from ropecheck.core.calls import PortFailure
from ropecheck.core.scalings import DynamicNTK, Linear
from ropecheck.core.spec import RopeSpec
from ropecheck.models import Model
from ropecheck.results import CaseResult, Finding


def explain_failure(
    engine: Engine, model: Model, call: Call, failure: PortFailure
) -> tuple[CaseResult, int | None]:
    """The case, and the first position that the engine refuses, if it takes all before that."""
    name = call.label or "all layers"
    try:
        first = _first_refused(engine, call) if failure.kind == "raised" else None
    except PortFailure as worse:
        return crashed(name, worse), None
    if first is None:
        return crashed(name, failure), None
    name = f"positions from {first}"
    if first >= max(map(_stated_context, model.specs)):
        return unchecked(name, one_line(failure)), first
    finding = Finding(
        id="table-short",
        message=f"fails from position {first:,} on; the context is {longest_context(model):,}",
        fix="Build its tables, and allow positions, for the whole context.",
    )
    return msgspec.structs.replace(crashed(name, failure), findings=(finding,)), first


def out_of_reach(loaded: Loaded, model: Model) -> list[CaseResult]:
    """A case for the positions that the audit cannot put a token at, if there are any."""
    if loaded.reach is None or loaded.reach >= longest_context(model):
        return []
    return [unchecked(f"positions from {loaded.reach}", "their past would not fit in memory")]


def _first_refused(engine: Engine, call: Call) -> int | None:
    def refuses(position: int) -> bool:
        try:
            engine.alone(np.array([0, position], np.int64), call.length)
        except PortFailure as failure:
            if failure.kind != "raised":
                raise
            return True
        return False

    last = int(call.positions.max())
    if refuses(1) or not refuses(last):
        return None
    return bisect_left(range(last), True, lo=2, key=refuses)


def _stated_context(spec: RopeSpec) -> int:
    """A config does not say whether these two scalings extend its context, and engines differ."""
    if isinstance(spec.scaling, Linear):
        return int(context(spec) / max(spec.scaling.factor, 1))
    if isinstance(spec.scaling, DynamicNTK):
        return spec.scaling.original_max_position
    return context(spec)
