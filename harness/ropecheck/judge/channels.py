"""The channels outside the rotated block, which must come back as they went in."""

import numpy as np
from numpy.typing import NDArray

from ropecheck.cases.observation import Observation
from ropecheck.core.arrays import bits, same_bits
from ropecheck.core.spec import RopeSpec
from ropecheck.judge.stored import before_storing


def unrotated_channels(spec: RopeSpec) -> list[slice]:
    parts = (
        slice(0, spec.rotary_offset),
        slice(spec.rotary_offset + spec.rotary_dim, spec.head_dim),
    )
    return [part for part in parts if part.start < part.stop]


def is_fused(spec: RopeSpec, name: str) -> bool:
    """Whether a norm or a query scale acts on this tensor, and so on all of its channels."""
    return spec.norm is not None or (spec.query_scale is not None and name == "q")


def damaged_elements(observation: Observation, name: str) -> NDArray[np.bool_] | None:
    """Where an unrotated channel changed, `[tokens, heads, head_dim]`; None if none did."""
    parts = [] if is_fused(observation.spec, name) else unrotated_channels(observation.spec)
    if not parts:
        return None
    x, y = observation.before[name], before_storing(observation, name).after[name]
    if all(same_bits(x[..., part], y[..., part]) for part in parts):
        return None
    damaged = np.zeros(x.shape, bool)
    for part in parts:
        damaged[..., part] = bits(x[..., part]) != bits(y[..., part])
    if not observation.has_exact_input:
        given, got = x.astype(np.float64), y.astype(np.float64)
        allowed = observation.input_noise + observation.input_error * np.abs(given)
        damaged &= ~(np.abs(got - given) <= allowed)
    return damaged if damaged.any() else None
