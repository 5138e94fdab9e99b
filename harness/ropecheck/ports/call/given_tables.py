"""What the reference computes for a port that takes tables or frequencies.

This runs in ropecheck's process, so that a worker never loads the reference.
"""

from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np

from ropecheck.cases.case import Case
from ropecheck.cases.positions import on_every_axis, spec_of_tables
from ropecheck.core.arrays import Array, numpy_dtype
from ropecheck.core.errors import Unsupported
from ropecheck.core.profile import Profile
from ropecheck.core.spec import Operation, RopeSpec
from ropecheck.ports.call.caches import cache_rows
from ropecheck.ports.declare.signature import CACHES
from ropecheck.ports.declare.traits import Traits
from ropecheck.ports.protocol import Call
from ropecheck.reference import Plan

_CACHE_STEP = 1 << 16


def call_for(case: Case, traits: Traits, profile: Profile, **fields: Any) -> Call:
    """The call of a port with these traits. `fields` are the name, the id and `thorough`."""
    spec, signature = case.spec, traits.signature
    table_type = case.dtype if traits.narrow_tables else "float32"
    if traits.tables:
        cos, sin = Plan(spec, profile).tables(case.positions)
        fields["tables"] = _rounded(cos, table_type), _rounded(sin, table_type)
    if signature.has(*CACHES):
        with suppress(Unsupported):  # the runner declines the call, and says why
            rows = cache_rows(spec, case.positions)
            fields["cache"] = _cache(spec_of_tables(spec), profile, table_type, rows)
    if signature.has("inv_freq", "mscale"):
        plan = Plan(spec, profile)
        fields.update(inv_freq=plan.inv_freq, mscale=plan.mscale)
    return Call(spec=spec, q=case.q, k=case.k, positions=case.positions, **fields)


def _rounded(table: Array, dtype: str) -> Array:
    """The values that the port gets, as float32. The port is not blamed for their rounding."""
    return table.astype(numpy_dtype(dtype), copy=False).astype(np.float32, copy=False)


@lru_cache(maxsize=1)
def _cache(spec: RopeSpec, profile: Profile, dtype: str, rows: int) -> Array:
    plan, cache = Plan(spec, profile), np.empty((rows, spec.rotary_dim), numpy_dtype(dtype))
    for start in range(0, rows, _CACHE_STEP):
        positions = np.arange(start, min(start + _CACHE_STEP, rows))
        part = cache[start : start + _CACHE_STEP]
        part[:, : spec.pairs], part[:, spec.pairs :] = plan.tables(on_every_axis(positions, spec))
    return cache


def notes_on(traits: Traits, op: Operation | None) -> list[str]:
    """What a reader of the verdict should know about how the port was called."""
    notes = []
    if traits.tables:
        notes.append(
            "The port was given its cos and sin tables, so only the rotation was checked: "
            "no frequency was tested."
        )
    elif traits.takes_frequencies:
        notes.append(
            "The port was given inv_freq, so its angles and its rotation were checked, but "
            "no frequency was tested."
        )
    if traits.autograd and op == "backward":
        notes.append(
            "The port was taken for a forward function, and its gradient found by autograd. For a "
            "backward kernel, write grad_q,grad_k (or grad) in --args, in place of q,k (or x)."
        )
    if traits.one_head:
        notes.append(
            "The function takes no head count, so it was given one head a call. If it has the "
            "model's counts built in, add --heads model."
        )
    if traits.unreadable:
        notes.append(f"These files cannot be read as outputs: {', '.join(traits.unreadable)}")
    return notes
