"""The usual mistakes in each scaling. Those of YaRN and Llama 3's ramp are here."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import msgspec

from ropecheck.core.scalings import MAX_LENGTH, DynamicNTK, Llama3, LongRope, Yarn
from ropecheck.core.spec import RopeSpec
from ropecheck.diagnose.describe.formulas import yarn_ramp
from ropecheck.diagnose.findings import FindingKind
from ropecheck.diagnose.findings.scalings import (
    LLAMA3_RAMP_LENGTH,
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
from ropecheck.diagnose.hypothesis.guess import Cause, Modification, cause
from ropecheck.diagnose.search.causes.frequency import on_scaling
from ropecheck.diagnose.search.causes.length_scalings import (
    propose_dynamic,
    propose_longrope,
    stretched_length,
)

_USUAL_LENGTHS = (2048, 4096, 8192, 32768)


def propose_scalings(spec: RopeSpec) -> Iterator[Cause]:
    match scaling := spec.scaling:
        case Yarn():
            yield from _propose_yarn(spec, scaling)
            yield from _propose_ramp_lengths(spec, scaling)
        case Llama3():
            yield from _propose_ramp_lengths(spec, scaling)
        case DynamicNTK():
            yield from propose_dynamic(spec, scaling)
        case LongRope():
            yield from propose_longrope(spec, scaling)


def _extended(scaling: Yarn | Llama3, spec: RopeSpec) -> int:
    """The length that a port finds in the config, which need not be the original times factor."""
    config = spec.to_config()
    text = next((config[key] for key in ("text_config", "llm_config") if key in config), config)
    stated = text.get("max_position_embeddings") if isinstance(text, dict) else None
    derived = spec.max_position or round(scaling.original_max_position * scaling.factor)
    return stated if isinstance(stated, int) else derived


def with_ramp_ends(move: Callable[[float, float, int], tuple[float, float]]) -> Modification:
    """A modification that moves the ends of YaRN's ramp, by choosing betas to suit."""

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
        """False for a ramp outside the head, which many other mistakes would give too."""
        if not isinstance(scaling, Yarn):
            return True
        moved = msgspec.structs.replace(scaling, original_max_position=length)
        return 0 < yarn_ramp(spec, moved)[0] < spec.pairs - 1

    for extended, cost in ((_extended, 1), (stretched_length, 1.01)):
        length = extended(scaling, spec)
        if length > scaling.original_max_position and is_informative(length):
            yield placed("the extended length", extended, cost)
    yield from map(fixed, filter(is_informative, _USUAL_LENGTHS))
