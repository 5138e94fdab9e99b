"""A scaling's formula with one model's numbers, for somebody who has to implement it."""

import math

from ropecheck import oracle
from ropecheck.core.scalings import DynamicNTK, Linear, Llama3, LongRope, Proportional, Yarn
from ropecheck.core.spec import RopeSpec
from ropecheck.oracle.frequencies import ramp_ends

# The width that YaRN gives a ramp whose ends are equal.
STEP_WIDTH = 0.001


def yarn_ramp(spec: RopeSpec, yarn: Yarn) -> tuple[float, float]:
    """The pairs at which YaRN's ramp starts and ends, after rounding and clamping."""
    low, high = map(float, ramp_ends(spec, yarn))
    if yarn.truncate:
        low, high = math.floor(low), math.ceil(high)
    low, high = (min(max(end, 0), spec.rotary_dim - 1) for end in (low, high))
    return low, (high + STEP_WIDTH if low == high else high)


def scaling_formula(spec: RopeSpec) -> str:
    """Whole sentences that give the frequency of pair i, and the magnitude unless it is 1."""
    exponent = "exponents[i]" if spec.exponents else f"2i/{spec.rotary_dim}"
    plain = f"{spec.theta:.10g}^(−{exponent})"
    formula = f"With f = {plain}, pair i has the frequency {_frequency(spec, exponent)}."
    if (m := oracle.magnitude(spec)) != 1:
        formula += f" Multiply cos and sin by {m:.8g}."
    return formula


def _frequency(spec: RopeSpec, exponent: str) -> str:
    match scaling := spec.scaling:
        case None:
            return "f"
        case Linear():
            return f"f / {scaling.factor:.8g}"
        case Proportional():
            slowed = "f" if scaling.factor == 1 else f"f / {scaling.factor:.8g}"
            return f"{slowed} if i < {scaling.turning_pairs(spec.rotary_dim)}, and else 0"
        case Llama3():
            low, high = scaling.low_freq_factor, scaling.high_freq_factor
            turns = f"{scaling.original_max_position}·f / 2π"
            if low == high:
                return f"f if {turns} > {low:g}, and else f / {scaling.factor:.8g}"
            return (
                f"s·f + (1 − s)·f / {scaling.factor:.8g}, where "
                f"s = clamp(({turns} − {low:g}) / {high - low:g}, 0, 1)"
            )
        case Yarn():
            low, high = yarn_ramp(spec, scaling)
            slow = f"f / {scaling.factor:.8g}"
            if scaling.formula == "scaled-base":
                slow = f"{spec.theta * scaling.factor:.10g}^(−{exponent})"
            return (
                f"(1 − r)·f + r·{slow}, where r = clamp((i − {low:.8g}) / {high - low:.8g}, 0, 1)"
            )
        case DynamicNTK():
            length, dim = scaling.original_max_position, spec.rotary_dim
            return (
                f"f in a sequence of up to {length} tokens. For a longer one of L tokens, first "
                f"multiply theta by ({scaling.factor:g}·L / {length} − {scaling.factor - 1:g})"
                f"^({dim}/{dim - 2})"
            )
        case LongRope():
            return (
                f"f / short_factor[i] in a sequence of up to {scaling.original_max_position} "
                "tokens, and f / long_factor[i] for every token of a longer one"
            )
