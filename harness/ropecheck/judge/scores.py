"""Scoring one tensor: in C, or by the definition where a norm or a query scale is fused."""

from decimal import Decimal
from functools import lru_cache
from typing import Any

import numpy as np

from ropecheck import oracle
from ropecheck._native import ffi, lib
from ropecheck.cases.observation import Observation
from ropecheck.core.abi import DTYPE_CODES
from ropecheck.core.arrays import Array
from ropecheck.core.profile import Profile
from ropecheck.core.spec import RopeSpec
from ropecheck.judge.channels import is_fused
from ropecheck.judge.definition import score_by_definition
from ropecheck.judge.heatmap import Rows
from ropecheck.judge.stored import before_storing
from ropecheck.judge.yardstick import UNCHECKED, Scores, Yardstick
from ropecheck.oracle.frequencies import PRECISION, precise_frequencies
from ropecheck.reference.batched import BEST_ISA, pointer, usable_isa

_METRIC_CODES = {
    "budget": lib.ORACLE_BUDGET,
    "shared": lib.ORACLE_SHARED,
    "pair-ulp": lib.ORACLE_PAIR_ULP,
    "ulp": lib.ORACLE_ULP,
}
_TAU = Decimal("6.283185307179586476925286766559005768394")
# With a position's 32 bits, these fill a double's 53.
_HEAD_BITS = 21


def score_tensor(
    observation: Observation,
    name: str,
    yardstick: Yardstick,
    rows: Rows | None = None,
    isa: int | None = BEST_ISA,
) -> Scores:
    """`rows` group the tokens for the cells; without them there is one row.

    With `isa` None the definition does it.
    """
    observation = before_storing(observation, name, yardstick.target, yardstick.budget_profile)
    if rows is None:
        of_tokens, row_count = np.zeros(observation.tokens, np.int32), 1
    else:
        of_tokens, row_count = rows.of_tokens, len(rows.spans)
    if isa is None or is_fused(observation.spec, name):
        with np.errstate(all="ignore"):
            return score_by_definition(observation, name, yardstick, of_tokens, row_count)

    spec, x = observation.spec, observation.before[name]
    by_token = np.full(observation.tokens, UNCHECKED)
    cells = np.full((row_count, spec.pairs), UNCHECKED)
    rounding = yardstick.rounding(observation)
    # This dict keeps every buffer alive until the call returns.
    job = {
        **_describe_rotation(spec, yardstick.profile, yardstick.metric == "shared"),
        "metric": _METRIC_CODES[yardstick.metric],
        "dtype": DTYPE_CODES[observation.dtype],
        "tokens": observation.tokens,
        "heads": x.shape[1],
        "x": pointer(x),
        "values": pointer(observation.after[name]),
        "target": ffi.NULL if yardstick.target is None else pointer(yardstick.target),
        "positions": pointer(observation.positions.astype(np.float64), "double"),
        "of_length": rounding.length,
        "of_value": rounding.value,
        "floor": rounding.floor,
        "limit": yardstick.limit,
        "rows": pointer(of_tokens, "int32_t"),
        "cells": pointer(cells, "double"),
        "by_token": pointer(by_token, "double"),
    }
    if observation.tables is not None:
        cos, sin = observation.tables
        # A backward kernel is handed the forward rotation's tables.
        job["cos"] = pointer(cos, "float")
        job["sin"] = pointer(-sin if spec.op == "backward" else sin, "float")
    counts = lib.oracle_score(usable_isa(isa), ffi.new("oracle_job *", job))
    any_checked = counts.checked > 0 or yardstick.metric in ("ulp", "pair-ulp")
    return Scores(
        yardstick, by_token, cells, counts.over, counts.unchecked, any_checked, counts.pair_ulp
    )


@lru_cache(maxsize=256)
def _describe_rotation(spec: RopeSpec, profile: Profile, shared: bool) -> dict[str, Any]:
    """The fields of C's `oracle_job` that no tensor changes."""
    rotation = spec.as_rotation()
    frequency, drift = oracle.angle_drift(spec, profile, shared)
    head, tail = _split_turns(spec)
    return {
        "head_dim": spec.head_dim,
        "pairs": spec.pairs,
        "from": _describe_channels(*rotation.channels()),
        "to": _describe_channels(*rotation.channels(output=True)),
        "axes": ffi.NULL if spec.axes is None else ffi.new("int32_t[]", spec.axes),
        "turns_head": pointer(head * rotation.direction, "double"),
        "turns_tail": pointer(tail * rotation.direction, "double"),
        "magnitude": oracle.magnitude(spec),
        "frequency": pointer(frequency, "double"),
        "drift": pointer(drift, "double"),
    }


def _describe_channels(first: slice, second: slice) -> dict[str, int]:
    return {"first": first.start, "second": second.start, "step": first.step or 1}


@lru_cache(maxsize=256)
def _split_turns(spec: RopeSpec) -> tuple[Array, Array]:
    """Each pair's turns per position: a head whose product with a position is exact, and a tail."""
    turns = [PRECISION.divide(frequency, _TAU) for frequency in precise_frequencies(spec)]
    fraction, exponent = np.frexp([float(value) for value in turns])
    head = np.ldexp(np.round(np.ldexp(fraction, _HEAD_BITS)), exponent - _HEAD_BITS)
    tail = [
        float(PRECISION.subtract(value, Decimal(part)))
        for value, part in zip(turns, head.tolist(), strict=True)
    ]
    return head, np.array(tail)
