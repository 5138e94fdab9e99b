"""Drawn rotations that reach the corners of every scaling, and small cases of them."""

import math
from random import Random

from mutation import port
from ropecheck.cases.case import Case
from ropecheck.cases.recipe import Recipe, Span
from ropecheck.core.arrays import DType
from ropecheck.core.scalings import (
    DynamicNTK,
    Linear,
    Llama3,
    LongRope,
    Proportional,
    Scaling,
    Yarn,
)
from ropecheck.core.spec import RopeSpec, section_axes

KINDS = ("plain", "linear", "proportional", "dynamic", "llama3", "longrope", "yarn", "yarn")
_CONTEXT = 131_072


def _scaling(draw: Random, kind: str, pairs: int) -> Scaling | None:
    factor = draw.choice((0.5, 1, 1.005, 1.5, 2, 4, 8, 40))
    original = draw.choice((2048, 4096, 8192, 32768))
    stated = draw.choice((None, None, None, 1.25))
    match kind:
        case "linear":
            return Linear(factor)
        case "proportional":
            return Proportional(draw.choice((0.25, 0.3, 0.5, 0.99, 1)), draw.choice((1, factor)))
        case "dynamic":
            return DynamicNTK(max(factor, 1), original)
        case "llama3":
            return Llama3(factor, original, *draw.choice(((1, 4), (1, 1), (2, 2), (2, 16))))
        case "longrope":
            short, long = (
                tuple(sorted(round(math.exp(draw.uniform(0, top)), 2) for _ in range(pairs)))
                for top in (1, 4)
            )
            mscales = draw.choice(((None, None), (None, None), (1.1, 1.3)))
            return LongRope(short, long, original, factor, stated, *mscales)
        case "yarn":
            length = draw.choice((original, original, 4, 6, 64, 2**24))
            beta_fast, beta_slow = draw.choice(((32, 1), (32, 1), (16, 2), (4, 4)))
            mscale, mscale_all_dim = draw.choice(
                ((None, None), (1, 1), (1, 0.707), (0.707, None), (None, 0.707))
            )
            return Yarn(
                factor,
                length,
                beta_fast,
                beta_slow,
                stated,
                mscale,
                mscale_all_dim,
                truncate=draw.random() < 0.6,
                formula=draw.choice(("published", "published", "scaled-base")),
            )
    return None


def drawn_spec(draw: Random, kind: str) -> RopeSpec:
    width = draw.choice((2, 4, 12, 16, 32, 32, 64))
    passed = draw.choice((0, 0, 16))
    pairs = width // 2
    sections = [pairs - 2 * (pairs // 3), pairs // 3, pairs // 3]
    has_axes = pairs > 2 and draw.random() < 0.2
    return RopeSpec(
        head_dim=width + passed,
        rotary_dim=width,
        rotary_offset=draw.choice((0, passed)),
        pairing=draw.choice(("half", "interleaved")),
        output_pairing=draw.choice((None, None, None, "half")),
        direction=draw.choice((1, 1, 1, -1)),
        theta=draw.choice((100, 1e4, 1e4, 1.5e5, 1e6)),
        scaling=_scaling(draw, kind, pairs),
        seq_len=_CONTEXT if kind in ("dynamic", "longrope") else None,
        max_position=_CONTEXT,
        axes=section_axes(sections, interleaved=draw.random() < 0.5) if has_axes else None,
    )


def is_ill_defined(spec: RopeSpec) -> bool:
    """Dynamic NTK on one pair, or a YaRN ramp that lies wholly outside the head.

    The published formula divides by zero on the first, and engines disagree on the second. No model
    has either, so no bundled case does.
    """
    if isinstance(spec.scaling, DynamicNTK):
        return spec.pairs == 1
    if not isinstance(yarn := spec.scaling, Yarn):
        return False
    low, high = (port.ramp_end(spec, yarn, beta) for beta in (yarn.beta_fast, yarn.beta_slow))
    return high < 0 or low > spec.rotary_dim - 1


def _case(name: str, spec: RopeSpec, length: int, dtype: DType, seed: int) -> Case:
    """Each seed gives other positions, values and head counts."""
    sized = spec.replace(seq_len=length) if spec.depends_on_length else spec
    near, far = Span(stop=min(length, 300), random=4), Span(stop=length, random=9)
    positions = (0, 1, near, far, length - 1)
    return Recipe(
        name=name,
        spec=sized,
        positions=positions,
        dtype=dtype,
        seed=seed,
        q_heads=2 * seed + 2,
        kv_heads=seed + 1,
    ).build()


def shown_cases(spec: RopeSpec, dtype: DType) -> list[Case]:
    """What a diagnosis is given: where the length matters, the end and both sides of the switch."""
    original = spec.original_length or _CONTEXT
    lengths = [_CONTEXT, original, original + 1] if spec.depends_on_length else [_CONTEXT]
    return [_case(f"shown-{length}", spec, length, dtype, 0) for length in lengths]


def unseen_cases(spec: RopeSpec, dtype: DType) -> list[Case]:
    """Other positions, values and head counts, at the lengths that were shown and at others."""
    original = spec.original_length if spec.depends_on_length else None
    around_switch = [original - 1, original, original + 1, original + 2] if original else []
    lengths = [77, 100_003, _CONTEXT, *around_switch, *([3 * original] if original else [])]
    return [_case(f"unseen-{length}", spec, length, dtype, 1) for length in lengths]
