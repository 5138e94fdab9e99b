"""Checking one rotation once.

Models with one rotation still differ in their configs and head counts, which a port may depend on
without saying so. So a later model's shortest cases are run, and only the rest are shared.
"""

import msgspec

from ropecheck.models import Model
from ropecheck.ports.declare.traits import Traits
from ropecheck.results import CaseResult, Run


def is_copy(one: Model, other: Model) -> bool:
    """Whether a port could not tell them apart."""
    heads = {(model.q_heads, model.kv_heads) for model in (one, other)}
    return one.specs == other.specs and len(heads) == 1


def may_share(one: Model, other: Model, traits: Traits) -> bool:
    """For two models with one rotation: whether their longer cases are the same to this port."""
    if traits.reads_config:
        return False
    if traits.heads and (one.q_heads, one.kv_heads) != (other.q_heads, other.kv_heads):
        return False
    return not traits.norm or one.norm_eps == other.norm_eps


def renamed(run: Run, name: str, model: Model) -> Run:
    return msgspec.structs.replace(run, model=name, warnings=model.warnings)


def with_short_cases(earlier: Run, short: Run) -> Run | None:
    """`earlier` with another model's short cases, or None if they show that the two differ."""
    own = {case.name: case for case in short.cases if case.status != "skip"}
    cases = tuple(_shared(case, own.get(case.name, case)) for case in earlier.cases)
    if not own or None in cases:
        return None
    return msgspec.structs.replace(earlier, cases=cases).settled()


def _shared(earlier: CaseResult, own: CaseResult) -> CaseResult | None:
    if own.id == earlier.id:
        is_alike = (own.status, own.score) == (earlier.status, earlier.score)
        return earlier if is_alike else None
    return own if own.status == earlier.status == "pass" else None
