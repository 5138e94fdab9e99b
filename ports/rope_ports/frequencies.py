"""A spec's frequencies and magnitude, in float32."""

import numpy as np

from rope_ports.core import F32, TAU, exponents, log, power
from rope_ports.yarn import compute_yarn_inv_freq, yarn_get_mscale, yarn_get_mscale_full
from ropecheck.core.arrays import Array
from ropecheck.core.scalings import DynamicNTK, Linear, Llama3, LongRope, Proportional, Yarn
from ropecheck.core.spec import RopeSpec


def inv_freq(spec: RopeSpec) -> Array:
    """Radians per position, `[pairs]`."""
    unscaled = power(effective_base(spec), pair_exponents(spec))
    plain = 1 / unscaled
    match scaling := spec.scaling:
        case Linear():
            return plain / F32(scaling.factor)
        case Proportional():
            plain[scaling.turning_pairs(spec.rotary_dim) :] = 0
            return plain / F32(scaling.factor)
        case Llama3():
            return _llama3(scaling, plain)
        case LongRope():
            table = scaling.long_factor if _is_long(spec, scaling) else scaling.short_factor
            return np.reciprocal(np.array(table, F32) * unscaled)
        case Yarn():
            return compute_yarn_inv_freq(
                *(spec.rotary_dim, spec.theta, scaling.factor, scaling.original_max_position),
                *(scaling.beta_fast, scaling.beta_slow),
                formula=scaling.formula,
                truncate=scaling.truncate,
            )
    return plain


def pair_exponents(spec: RopeSpec) -> Array:
    """The powers of 1 / theta that are the plain frequencies, `[pairs]`."""
    return exponents(spec.rotary_dim) if spec.exponents is None else np.array(spec.exponents, F32)


def mscale(spec: RopeSpec) -> np.float32:
    if spec.op == "shift":
        return F32(1)
    match scaling := spec.scaling:
        case Yarn(attention_factor=None) if scaling.mscale and scaling.mscale_all_dim:
            return yarn_get_mscale_full(scaling.factor, scaling.mscale, scaling.mscale_all_dim)
        case Yarn():
            return F32(scaling.attention_factor or yarn_get_mscale(scaling.factor, 1))
        case LongRope():
            of_table = scaling.long_mscale if _is_long(spec, scaling) else scaling.short_mscale
            if stated := of_table or scaling.attention_factor:
                return F32(stated)
            growth = log(F32(max(scaling.factor, 1))) / log(F32(scaling.original_max_position))
            return F32(np.sqrt(1 + growth))
    return F32(1)


def _is_long(spec: RopeSpec, scaling: DynamicNTK | LongRope) -> bool:
    return spec.seq_len is not None and spec.seq_len > scaling.original_max_position


def effective_base(spec: RopeSpec) -> np.float32:
    scaling, dim = spec.scaling, spec.rotary_dim
    if not (isinstance(scaling, DynamicNTK) and _is_long(spec, scaling) and dim > 2):
        return F32(spec.theta)
    factor = F32(scaling.factor)
    stretch = factor * F32(spec.seq_len) / F32(scaling.original_max_position) - (factor - 1)
    return F32(F32(spec.theta) * power(stretch, F32(dim) / F32(dim - 2)))


def _llama3(scaling: Llama3, plain: Array) -> Array:
    original, factor = F32(scaling.original_max_position), F32(scaling.factor)
    low, high = F32(scaling.low_freq_factor), F32(scaling.high_freq_factor)
    wavelength = TAU / plain
    is_fast = wavelength < original / high
    result = np.where(is_fast, plain, plain / factor)
    between = ~is_fast & (wavelength < original / low)
    smooth = (original / wavelength[between] - low) / (high - low)
    result[between] = (1 - smooth) * plain[between] / factor + smooth * plain[between]
    return result
