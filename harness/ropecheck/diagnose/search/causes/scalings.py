"""Causes that belong to one scaling: YaRN, dynamic NTK or LongRoPE."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import msgspec
import numpy as np

from ropecheck.core.scalings import MAX_LENGTH, DynamicNTK, Llama3, LongRope, Scaling, Yarn
from ropecheck.core.spec import RopeSpec
from ropecheck.diagnose.describe.formulas import yarn_ramp
from ropecheck.diagnose.findings import FindingKind
from ropecheck.diagnose.findings.scalings import (
    DYNAMIC_BELOW_TRAINED,
    DYNAMIC_LENGTH,
    LLAMA3_RAMP_LENGTH,
    LONGROPE_ONE_TABLE,
    LONGROPE_SWAPPED,
    LONGROPE_SWITCH,
)
from ropecheck.diagnose.findings.yarn import (
    YARN_BETAS_DEFAULT,
    YARN_BETAS_SWAPPED,
    YARN_FACTOR_RATIO,
    YARN_FORMULA,
    YARN_RAMP_CLAMPED,
    YARN_RAMP_LENGTH,
    YARN_RAMP_REVERSED,
    YARN_TRUNCATE,
)
from ropecheck.diagnose.hypothesis.behaviour import Behaviour, Beyond
from ropecheck.diagnose.hypothesis.guess import Cause, Modification, cause
from ropecheck.diagnose.search.causes.frequency import on_scaling
from ropecheck.oracle.frequencies import is_extended

_CONFIGURED = "If the engine fixes the length when it loads the model: --set length=configured"
_USUAL_LENGTHS = (2048, 4096, 8192, 32768)


def propose_scalings(spec: RopeSpec) -> Iterator[Cause]:
    match scaling := spec.scaling:
        case Yarn():
            yield from _propose_yarn(spec, scaling)
            yield from _propose_ramp_lengths(spec, scaling)
        case Llama3():
            yield from _propose_ramp_lengths(spec, scaling)
        case DynamicNTK():
            yield from _propose_dynamic(spec, scaling)
        case LongRope():
            yield from _propose_longrope(spec, scaling)


def _extended(scaling: Yarn | Llama3, spec: RopeSpec) -> int:
    """The length that a port finds in the config, which need not be the original times factor."""
    config = spec.to_config()
    text = next((config[key] for key in ("text_config", "llm_config") if key in config), config)
    stated = text.get("max_position_embeddings") if isinstance(text, dict) else None
    derived = spec.max_position or round(scaling.original_max_position * scaling.factor)
    return stated if isinstance(stated, int) else derived


def with_ramp_ends(move: Callable[[float, float, int], tuple[float, float]]) -> Modification:
    """Any ramp is an untruncated one with the betas that put its ends there."""

    def betas(yarn: Yarn, spec: RopeSpec) -> dict[str, Any]:
        ends = yarn_ramp(spec, yarn)
        if (moved := move(*ends, spec.pairs)) == ends:
            return {}
        turns = yarn.original_max_position / math.tau
        fast, slow = (turns * spec.theta ** (-end / spec.pairs) for end in moved)
        return {"beta_fast": fast, "beta_slow": slow, "truncate": False}

    return on_scaling(Yarn, betas)


def _propose_yarn(spec: RopeSpec, yarn: Yarn) -> Iterator[Cause]:
    low, high = yarn_ramp(spec, yarn)
    inside, outside = "1 / (factor · theta)^(2i/d)", "1 / (factor · theta^(2i/d))"
    published = yarn.formula == "published"
    yield cause(
        YARN_FORMULA,
        f"puts YaRN's factor {'inside' if published else 'outside'} the power: its slow "
        f"frequencies are {inside if published else outside}",
        on_scaling(Yarn, lambda *_: {"formula": "scaled-base" if published else "published"}),
        fix=f"Use {outside if published else inside}.",
    )
    yield cause(
        YARN_TRUNCATE,
        "does not round the ends of YaRN's ramp"
        if yarn.truncate
        else "ignores truncate: false, and rounds the ends of YaRN's ramp",
        on_scaling(Yarn, lambda *_: {"truncate": not yarn.truncate}),
        fix=f"Run the ramp from pair {low:.5g} to {high:.5g}.",
    )
    yield cause(
        YARN_RAMP_CLAMPED,
        f"clamps the end of YaRN's ramp to the last pair, {spec.pairs - 1}; it is at {high:.5g}",
        with_ramp_ends(lambda low, high, pairs: (low, min(high, pairs - 1))),
        fix=f"Clamp the ends to rotary_dim − 1, which is {spec.rotary_dim - 1}.",
    )
    yield cause(
        YARN_BETAS_SWAPPED,
        "swaps YaRN's beta_fast and beta_slow",
        on_scaling(Yarn, lambda now, _: {"beta_fast": now.beta_slow, "beta_slow": now.beta_fast}),
        1.01,
        fix=f"beta_fast ({yarn.beta_fast:g}) places the start of the ramp, and beta_slow "
        f"({yarn.beta_slow:g}) its end.",
    )
    yield cause(
        YARN_RAMP_REVERSED,
        "runs YaRN's ramp in reverse: it slows the fast pairs, and keeps the slow ones",
        with_ramp_ends(lambda low, high, _: (high, low)),
    )
    yield cause(
        YARN_BETAS_DEFAULT,
        f"uses the default betas 32 and 1; the model has {yarn.beta_fast:g} and {yarn.beta_slow:g}",
        on_scaling(Yarn, lambda *_: {"beta_fast": 32.0, "beta_slow": 1.0}),
    )
    original, extended = yarn.original_max_position, _extended(yarn, spec)
    # With equal lengths the ratio is 1, which looks like no scaling at all.
    longer = spec.replace(max_position=min(3 * original, MAX_LENGTH), config=None)
    yield cause(
        YARN_FACTOR_RATIO,
        f"takes YaRN's factor as the ratio of the two lengths, {extended} / {original}; the config "
        f"states {yarn.factor:g}",
        on_scaling(
            Yarn, lambda now, at: {"factor": _extended(now, at) / now.original_max_position}
        ),
        0.95,
    )._replace(confirm=longer if extended == original else None)


def _propose_ramp_lengths(spec: RopeSpec, scaling: Yarn | Llama3) -> Iterator[Cause]:
    kind: FindingKind = YARN_RAMP_LENGTH if isinstance(scaling, Yarn) else LLAMA3_RAMP_LENGTH

    def placed(which: str, length: Callable[[Any, RopeSpec], int], cost: float) -> Cause:
        return cause(
            kind,
            f"places the ramp from {which}, {length(scaling, spec)}; the original length is "
            f"{scaling.original_max_position}",
            on_scaling(type(scaling), lambda now, at: {"original_max_position": length(now, at)}),
            cost,
            fix="Place the ramp from original_max_position_embeddings.",
        )

    def fixed(length: int) -> Cause:
        return placed("a fixed length", lambda *_: length, 1.4)

    def is_informative(length: int) -> bool:
        """A ramp that lies outside the head would come from many another slip too."""
        if not isinstance(scaling, Yarn):
            return True
        moved = msgspec.structs.replace(scaling, original_max_position=length)
        return 0 < yarn_ramp(spec, moved)[0] < spec.pairs - 1

    for extended, cost in ((_extended, 1), (_stretched, 1.01)):
        length = extended(scaling, spec)
        if length > scaling.original_max_position and is_informative(length):
            yield placed("the extended length", extended, cost)
    yield from map(fixed, filter(is_informative, _USUAL_LENGTHS))


def _stretched(scaling: Yarn | Llama3 | DynamicNTK, _: RopeSpec) -> int:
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


def _propose_dynamic(spec: RopeSpec, scaling: DynamicNTK) -> Iterator[Cause]:
    trained, length = scaling.original_max_position, spec.seq_len or 0
    # A negative base gives NaN, except that pow(NaN, 0) is 1.
    for first_pair in (1, math.nan):
        yield cause(
            DYNAMIC_BELOW_TRAINED,
            f"applies dynamic NTK at length {length}, which is below the trained {trained}",
            partial(_shrunk_base, first_pair),
            fix=f"Leave theta as it is up to length {trained}.",
        )
    for whole in (_declared, _stretched):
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
    )


def _propose_longrope(spec: RopeSpec, scaling: LongRope) -> Iterator[Cause]:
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
            1.05,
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
