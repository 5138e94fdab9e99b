"""Causes that belong to one scaling: YaRN, dynamic NTK or LongRoPE."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ropecheck.diagnose.behaviour import Behaviour
from ropecheck.diagnose.causes.frequency import on_scaling, on_spec
from ropecheck.diagnose.guess import Cause, Change, cause
from ropecheck.oracle.frequencies import is_extended, ramp_ends
from ropecheck.scaling import DynamicNTK, Llama3, LongRope, Yarn
from ropecheck.spec import RopeSpec

_CONFIGURED = "If the engine fixes the length when it loads the model: --set length=configured"


def of_kind(spec: RopeSpec) -> Iterator[Cause]:
    match scaling := spec.scaling:
        case Yarn():
            yield from _of_yarn(spec, scaling)
            yield from _of_original_length(spec, scaling)
        case Llama3():
            yield from _of_original_length(spec, scaling)
        case DynamicNTK():
            yield from _of_dynamic(spec, scaling)
        case LongRope():
            yield from _of_longrope(spec, scaling)


def _extended(scaling: Yarn | Llama3, spec: RopeSpec) -> int:
    """The length that a port finds in the config, which need not be the original times factor."""
    config = spec.to_config()
    text = next((config[key] for key in ("text_config", "llm_config") if key in config), config)
    stated = text.get("max_position_embeddings") if isinstance(text, dict) else None
    derived = spec.max_position or round(scaling.original_max_position * scaling.factor)
    return stated if isinstance(stated, int) else derived


def _ends(spec: RopeSpec, yarn: Yarn) -> tuple[float, float]:
    low, high = map(float, ramp_ends(spec, yarn))
    if yarn.truncate:
        low, high = math.floor(low), math.ceil(high)
    low, high = (min(max(end, 0), spec.rotary_dim - 1) for end in (low, high))
    return low, high + 0.001 * (low == high)


def _with_ends(move: Callable[[float, float, int], tuple[float, float]]) -> Change:
    """Any ramp is an untruncated one with the betas that put its ends there."""

    def betas(yarn: Yarn, spec: RopeSpec) -> dict[str, Any]:
        ends = _ends(spec, yarn)
        if (moved := move(*ends, spec.pairs)) == ends:
            return {}
        turns = yarn.original_max_position / math.tau
        fast, slow = (turns * spec.theta ** (-end / spec.pairs) for end in moved)
        return {"beta_fast": fast, "beta_slow": slow, "truncate": False}

    return on_scaling(Yarn, betas)


def _of_yarn(spec: RopeSpec, yarn: Yarn) -> Iterator[Cause]:
    low, high = _ends(spec, yarn)
    inside, outside = "1 / (factor · theta)^(2i/d)", "1 / (factor · theta^(2i/d))"
    published = yarn.formula == "published"
    yield cause(
        "yarn-formula",
        f"puts YaRN's factor {'inside' if published else 'outside'} the power: its slow "
        f"frequencies are {inside if published else outside}",
        f"Use {outside if published else inside}.",
        on_scaling(Yarn, lambda *_: {"formula": "scaled-base" if published else "published"}),
    )
    yield cause(
        "yarn-truncate",
        "does not round the ends of YaRN's ramp"
        if yarn.truncate
        else "ignores truncate: false, and rounds the ends of YaRN's ramp",
        f"Run the ramp from pair {low:.5g} to {high:.5g}.",
        on_scaling(Yarn, lambda *_: {"truncate": not yarn.truncate}),
    )
    yield cause(
        "yarn-ramp-clamped",
        f"clamps the end of YaRN's ramp to the last pair, {spec.pairs - 1}; it is at {high:.5g}",
        f"Clamp the ends to rotary_dim − 1, which is {spec.rotary_dim - 1}.",
        _with_ends(lambda low, high, pairs: (low, min(high, pairs - 1))),
    )
    yield cause(
        "yarn-betas-swapped",
        "swaps YaRN's beta_fast and beta_slow",
        f"beta_fast ({yarn.beta_fast:g}) places the start of the ramp, and beta_slow "
        f"({yarn.beta_slow:g}) its end.",
        on_scaling(Yarn, lambda now, _: {"beta_fast": now.beta_slow, "beta_slow": now.beta_fast}),
        1.01,
    )
    yield cause(
        "yarn-ramp-reversed",
        "runs YaRN's ramp in reverse: it slows the fast pairs, and keeps the slow ones",
        "Blend as slow · ramp + plain · (1 − ramp).",
        _with_ends(lambda low, high, _: (high, low)),
    )
    yield cause(
        "yarn-betas-default",
        f"uses the default betas 32 and 1; the model has {yarn.beta_fast:g} and {yarn.beta_slow:g}",
        "Read beta_fast and beta_slow from the config.",
        on_scaling(Yarn, lambda *_: {"beta_fast": 32.0, "beta_slow": 1.0}),
    )
    original, extended = yarn.original_max_position, _extended(yarn, spec)
    # With equal lengths the ratio is 1, which looks like no scaling at all.
    longer = spec.replace(max_position=min(3 * original, 2**31), config=None)
    yield cause(
        "yarn-factor-ratio",
        f"takes YaRN's factor as the ratio of the two lengths, {extended} / {original}; the config "
        f"states {yarn.factor:g}",
        "Use the stated factor, and the ratio only where none is stated.",
        on_scaling(
            Yarn, lambda now, at: {"factor": _extended(now, at) / now.original_max_position}
        ),
        0.95,
        longer if extended == original else None,
    )


def _of_original_length(spec: RopeSpec, scaling: Yarn | Llama3) -> Iterator[Cause]:
    original, extended = scaling.original_max_position, _extended(scaling, spec)

    def placed(length: int, which: str, cost: float) -> Cause:
        return cause(
            f"{scaling.kind}-ramp-length",
            f"places the ramp from {which}, {length}; the original length is {original}",
            "Place the ramp from original_max_position_embeddings.",
            on_scaling(type(scaling), lambda *_: {"original_max_position": length}),
            cost,
        )

    yield placed(extended, "the extended length", 1)
    yield placed(round(original * scaling.factor), "the extended length", 1.01)
    for length in (2048, 4096, 8192, 32768):
        yield placed(length, "a fixed length", 1.4)


def _shrunk_base(first_pair: float, behaviour: Behaviour) -> Behaviour:
    spec, scaling = behaviour.spec, behaviour.spec.scaling
    if not isinstance(scaling, DynamicNTK) or is_extended(spec) or spec.pairs == 1:
        return behaviour
    stretch = 1 + scaling.factor * ((spec.seq_len or 0) / scaling.original_max_position - 1)
    if stretch <= 0:
        return behaviour.replace(multiples=(first_pair, *[math.nan] * (spec.pairs - 1)))
    multiples = stretch ** -(np.arange(spec.pairs) / (spec.pairs - 1))
    return behaviour.replace(multiples=tuple(multiples.tolist()))


def _of_dynamic(spec: RopeSpec, scaling: DynamicNTK) -> Iterator[Cause]:
    trained = scaling.original_max_position
    # A negative base gives NaN, except that pow(NaN, 0) is 1.
    for change in (lambda b: _shrunk_base(1, b), lambda b: _shrunk_base(math.nan, b)):
        yield cause(
            "dynamic-below-trained",
            f"applies dynamic NTK at length {spec.seq_len}, which is below the trained {trained}",
            f"Leave theta as it is up to length {trained}.",
            change,
        )
    for length in {spec.max_position or trained, round(trained * scaling.factor)}:
        yield cause(
            "dynamic-length",
            f"stretches theta for the whole context of {length}; the call's is {spec.seq_len}",
            f"Take the length as the largest position plus 1. {_CONFIGURED}",
            on_spec(seq_len=length),
            1.15,
        )
    yield cause(
        "dynamic-length",
        f"stretches theta for length {(spec.seq_len or 0) - 1}; the call's is {spec.seq_len}",
        "Take the length as the largest position plus 1.",
        lambda behaviour: behaviour.on(seq_len=(behaviour.spec.seq_len or 2) - 1),
        1.15,
    )


def _of_longrope(spec: RopeSpec, scaling: LongRope) -> Iterator[Cause]:
    original, length, long = scaling.original_max_position, spec.seq_len or 0, is_extended(spec)
    fix = f"Use short_factor up to length {original}, and long_factor from {original + 1} on."
    at_switch = length in (original, original + 1)
    far = min(2 * original, 2**31) if long else max(original // 2, 1)
    yield cause(
        "longrope-one-table",
        f"uses LongRoPE's {'short' if long else 'long'} factors whatever the length",
        fix if long else f"{fix} {_CONFIGURED}",
        on_spec(seq_len=original + (not long)),
        confirm=spec.replace(seq_len=far) if at_switch else None,
    )
    if at_switch:
        step = -1 if long else 1
        yield cause(
            "longrope-switch",
            f"switches to LongRoPE's long factors a token {'late' if long else 'early'}: it has "
            f"the wrong table at length {length}",
            fix,
            lambda behaviour: behaviour.on(seq_len=(behaviour.spec.seq_len or 2) + step),
            1.05,
        )
