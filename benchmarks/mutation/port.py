"""The port that is mutated.

It is written from docs/explanation/rotation.md, and imports nothing of ropecheck.

`real` is the type of its arithmetic. In float64 a mutant shows what it changes, free of rounding.
"""

import math
from typing import Any

import numpy as np


def powers(base: float, dim: int) -> Any:
    exponents = 2 * np.arange(dim // 2) / dim
    return 1 / np.power(base, exponents)


def dynamic(spec: Any, scaling: Any) -> Any:
    dim, base = spec.rotary_dim, spec.theta
    if spec.seq_len > scaling.original_max_position and dim > 2:
        share = spec.seq_len / scaling.original_max_position
        stretch = scaling.factor * share - (scaling.factor - 1)
        base = base * stretch ** (dim / (dim - 2))
    return powers(base, dim)


def llama3(spec: Any, scaling: Any) -> Any:
    plain = powers(spec.theta, spec.rotary_dim)
    wavelength = 2 * math.pi / plain
    turns = scaling.original_max_position / wavelength
    low, high = scaling.low_freq_factor, scaling.high_freq_factor
    if high == low:
        return np.where(turns > low, plain, plain / scaling.factor)
    smooth = np.maximum(np.minimum((turns - low) / (high - low), 1), 0)
    return (1 - smooth) * plain / scaling.factor + smooth * plain


def ramp_end(spec: Any, scaling: Any, beta: float) -> float:
    turns = scaling.original_max_position / (2 * math.pi * beta)
    return float(spec.rotary_dim * math.log(turns) / (2 * math.log(spec.theta)))


def yarn(spec: Any, scaling: Any) -> Any:
    dim = spec.rotary_dim
    low = ramp_end(spec, scaling, scaling.beta_fast)
    high = ramp_end(spec, scaling, scaling.beta_slow)
    if scaling.truncate:
        low, high = math.floor(low), math.ceil(high)
    low, high = min(max(low, 0), dim - 1), min(max(high, 0), dim - 1)
    if low == high:
        high = high + 0.001
    ramp = np.maximum(np.minimum((np.arange(dim // 2) - low) / (high - low), 1), 0)
    plain = powers(spec.theta, dim)
    slow = plain / scaling.factor
    if scaling.formula == "scaled-base":
        slow = powers(spec.theta * scaling.factor, dim)
    return slow * ramp + plain * (1 - ramp)


def longrope(spec: Any, scaling: Any) -> Any:
    divisors = scaling.short_factor
    if spec.seq_len > scaling.original_max_position:
        divisors = scaling.long_factor
    return powers(spec.theta, spec.rotary_dim) / np.array(divisors)


def proportional(spec: Any, scaling: Any) -> Any:
    turning = math.floor(scaling.fraction * spec.rotary_dim / 2)
    slowed = powers(spec.theta, spec.rotary_dim) / scaling.factor
    return np.where(np.arange(spec.rotary_dim // 2) < turning, slowed, 0)


def linear(spec: Any, scaling: Any) -> Any:
    return powers(spec.theta, spec.rotary_dim) / scaling.factor


SCALINGS = {each.__name__: each for each in (dynamic, llama3, yarn, longrope, proportional, linear)}


def frequencies(spec: Any) -> Any:
    if spec.scaling is None:
        return powers(spec.theta, spec.rotary_dim)
    return SCALINGS[spec.scaling.kind](spec, spec.scaling)


def yarn_scale(factor: float, slope: float) -> float:
    if factor <= 1:
        return 1
    return 0.1 * slope * math.log(factor) + 1


def yarn_magnitude(scaling: Any) -> Any:
    if scaling.attention_factor is not None:
        return scaling.attention_factor
    if scaling.mscale and scaling.mscale_all_dim:
        above = yarn_scale(scaling.factor, scaling.mscale)
        return above / yarn_scale(scaling.factor, scaling.mscale_all_dim)
    return yarn_scale(scaling.factor, 1)


def longrope_magnitude(spec: Any, scaling: Any) -> Any:
    stated = scaling.short_mscale
    if spec.seq_len > scaling.original_max_position:
        stated = scaling.long_mscale
    if stated is not None:
        return stated
    if scaling.attention_factor is not None:
        return scaling.attention_factor
    growth = math.log(max(scaling.factor, 1)) / math.log(scaling.original_max_position)
    return math.sqrt(1 + growth)


def magnitude(spec: Any) -> Any:
    if spec.scaling is None:
        return 1
    if spec.scaling.kind == "yarn":
        return yarn_magnitude(spec.scaling)
    if spec.scaling.kind == "longrope":
        return longrope_magnitude(spec, spec.scaling)
    return 1


def members(spec: Any, pairing: str) -> Any:
    pair = np.arange(spec.rotary_dim // 2)
    if pairing == "half":
        return spec.rotary_offset + pair, spec.rotary_offset + pair + spec.rotary_dim // 2
    return spec.rotary_offset + 2 * pair, spec.rotary_offset + 2 * pair + 1


def turned(x: Any, cos: Any, sin: Any, spec: Any) -> Any:
    first, second = members(spec, spec.pairing)
    x0, x1 = x[..., first].astype(cos.dtype), x[..., second].astype(cos.dtype)
    first, second = members(spec, spec.output_pairing)
    y = x.copy()
    y[..., first] = x0 * cos - x1 * sin
    y[..., second] = x0 * sin + x1 * cos
    return y


def rotate(q: Any, k: Any, positions: Any, spec: Any, real: Any = np.float32) -> Any:
    steps = positions[:, None] if spec.axes is None else positions[list(spec.axes)].T
    angles = (steps * spec.direction).astype(real) * frequencies(spec).astype(real)
    m = real(magnitude(spec))
    cos, sin = (np.cos(angles) * m)[:, None], (np.sin(angles) * m)[:, None]
    return turned(q, cos, sin, spec), turned(k, cos, sin, spec)
