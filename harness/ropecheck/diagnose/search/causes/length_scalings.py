"""Causes in the scalings that depend on the sequence length: dynamic NTK and LongRoPE."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from ropecheck.core.scalings import DynamicNTK, Llama3, LongRope, Scaling, Yarn
from ropecheck.core.spec import RopeSpec
from ropecheck.diagnose.findings.scalings import (
    DYNAMIC_BELOW_TRAINED,
    DYNAMIC_LENGTH,
    LONGROPE_ONE_TABLE,
    LONGROPE_SWAPPED,
    LONGROPE_SWITCH,
)
from ropecheck.diagnose.hypothesis.behaviour import Behaviour, Beyond
from ropecheck.diagnose.hypothesis.guess import Cause, Modification, cause
from ropecheck.diagnose.search.causes.frequency import on_scaling
from ropecheck.oracle.frequencies import is_extended

_CONFIGURED = "If the engine fixes the length when it loads the model: --set length=configured"


def stretched_length(scaling: Yarn | Llama3 | DynamicNTK, _: RopeSpec) -> int:
    return round(scaling.original_max_position * scaling.factor)


def _shrunk_base(first_pair: float, behaviour: Behaviour) -> Behaviour:
    spec, scaling = behaviour.spec, behaviour.spec.scaling
    if not isinstance(scaling, DynamicNTK) or is_extended(spec) or spec.pairs == 1:
        return behaviour
    stretch = 1 + scaling.factor * ((spec.seq_len or 0) / scaling.original_max_position - 1)
    if stretch <= 0:
        return behaviour.replace(multiples=(first_pair, *[math.nan] * (spec.pairs - 1)))
    multiples = stretch ** -(np.arange(spec.pairs) / (spec.pairs - 1))
    return behaviour.replace(multiples=tuple(multiples.tolist()))


def _at_length(kind: type[Scaling], length: Callable[[Any, RopeSpec], int]) -> Modification:
    """A scaling of this kind sees another length than the call's."""

    def change(behaviour: Behaviour) -> Behaviour:
        spec = behaviour.spec
        if not isinstance(spec.scaling, kind):
            return behaviour
        return behaviour.on(seq_len=max(length(spec.scaling, spec), 1))

    return change


def _declared(scaling: DynamicNTK, spec: RopeSpec) -> int:
    return spec.max_position or scaling.original_max_position


def propose_dynamic(spec: RopeSpec, scaling: DynamicNTK) -> Iterator[Cause]:
    trained, length = scaling.original_max_position, spec.seq_len or 0
    # A negative base gives NaN, except that pow(NaN, 0) is 1.
    for first_pair in (1, math.nan):
        yield cause(
            DYNAMIC_BELOW_TRAINED,
            f"applies dynamic NTK at length {length}, which is below the trained {trained}",
            partial(_shrunk_base, first_pair),
            fix=f"Leave theta as it is up to length {trained}.",
        )
    for whole in (_declared, stretched_length):
        yield cause(
            DYNAMIC_LENGTH,
            f"stretches theta for the whole context of {whole(scaling, spec)}; the call's is "
            f"{length}",
            _at_length(DynamicNTK, whole),
            1.15,
            fix=f"Take the length as the largest position plus 1. {_CONFIGURED}",
        )
    yield cause(
        DYNAMIC_LENGTH,
        f"stretches theta for length {length - 1}; the call's is {length}",
        _at_length(DynamicNTK, lambda _, at: (at.seq_len or 0) - 1),
        1.15,
    ).only_like(spec, lambda other: other.seq_len)


def propose_longrope(spec: RopeSpec, scaling: LongRope) -> Iterator[Cause]:
    original, length, is_long = scaling.original_max_position, spec.seq_len or 0, is_extended(spec)
    fix = f"Use short_factor up to length {original}, and long_factor from {original + 1} on."
    past_switch = 0 if is_long else 1
    yield cause(
        LONGROPE_ONE_TABLE,
        f"uses LongRoPE's {'short' if is_long else 'long'} factors whatever the length",
        _at_length(LongRope, lambda now, _: now.original_max_position + past_switch),
        fix=fix if is_long else f"{fix} {_CONFIGURED}",
    )
    yield cause(
        LONGROPE_SWAPPED,
        "swaps LongRoPE's tables: it has the long factors in short calls, and the short factors "
        "in long ones",
        on_scaling(
            LongRope,
            lambda now, _: {"short_factor": now.long_factor, "long_factor": now.short_factor},
        ),
        1.1,
        fix=fix,
    )
    yield cause(
        LONGROPE_SWITCH,
        f"uses LongRoPE's {'short' if is_long else 'long'} factors at length {length}; the model "
        f"changes to the long ones after {original}",
        _at_length(LongRope, lambda now, _: now.original_max_position + past_switch),
        1.16,
        fix=fix,
    ).only_like(spec, lambda other: (other.scaling, other.seq_len))
    if length in (original, original + 1):
        step = -1 if is_long else 1
        yield cause(
            LONGROPE_SWITCH,
            f"switches to LongRoPE's long factors a token {'late' if is_long else 'early'}: it "
            f"has the wrong table at length {length}",
            _at_length(LongRope, lambda _, at: (at.seq_len or 0) + step),
            # It claims less than one table at every length does, so it is preferred.
            0.99,
            fix=fix,
        )
    if length != original + 1:
        return
    # Where the long table is stored behind the short one, its row 0 comes next.
    past_end: dict[Beyond, str] = {"unrotated": "is left unrotated", "wrapped": "gets row 0"}
    for beyond, what in past_end.items():
        yield cause(
            LONGROPE_SWITCH,
            f"switches to LongRoPE's long factors a token late: at length {length} it has the "
            f"short table, and position {original}, which lies past its end, {what}",
            partial(_past_short_table, beyond),
            1.06,
            fix=fix,
        )


def _past_short_table(beyond: Beyond, behaviour: Behaviour) -> Behaviour:
    spec = behaviour.spec
    if not isinstance(spec.scaling, LongRope):
        return behaviour
    original = spec.scaling.original_max_position
    if spec.seq_len != original + 1:
        return behaviour
    return behaviour.on(seq_len=original).replace(rows=original, beyond=beyond)
