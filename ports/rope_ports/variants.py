"""Correct ports that round differently from the reference, as real kernels do.

Try one: `ropecheck run --port rope_ports.variants:exp_log`. Each computes the unscaled frequencies
in its own way, and takes a scaling as a float32 divisor for each pair, as a GGUF file gives it.
"""

import math

import numpy as np

from rope_ports.core import F32, TAU, cos_sin, log, power
from rope_ports.frequencies import effective_base, inv_freq, mscale, pair_exponents
from rope_ports.fusions import with_fusions
from rope_ports.numpy_port import apply_tables, signed_positions
from ropecheck.core.arrays import FORMATS, Array, Positions, bits
from ropecheck.core.errors import Unsupported
from ropecheck.core.spec import RopeSpec

Pair = tuple[Array, Array]


def _divisors(spec: RopeSpec) -> Array:
    with np.errstate(divide="ignore"):
        divisors: Array = 1 / power(effective_base(spec), pair_exponents(spec)) / inv_freq(spec)
    return divisors


def _angles(positions: Positions, spec: RopeSpec, plain: Array) -> Array:
    steps = signed_positions(positions, spec).astype(plain.dtype)
    angles: Array = steps * (plain / _divisors(spec))
    return angles


def _tables(positions: Positions, spec: RopeSpec) -> Pair:
    return cos_sin(signed_positions(positions, spec).astype(F32) * inv_freq(spec), mscale(spec))


def _applied(q: Array, k: Array, positions: Positions, tables: Pair, spec: RopeSpec) -> Pair:
    return with_fusions(q, k, positions, spec, lambda x: apply_tables(x, *tables, spec))


def _ratio(spec: RopeSpec) -> Array:
    """The ratio of neighbouring pairs' plain frequencies."""
    if spec.exponents is not None:
        raise Unsupported("it has one ladder of frequencies")
    return power(effective_base(spec), F32(-2) / F32(spec.rotary_dim))


def plain_float32(q: Array, k: Array, positions: Positions, spec: RopeSpec) -> Pair:
    """numpy's own float32 power, cos and sin."""
    angles = _angles(positions, spec, 1 / effective_base(spec) ** pair_exponents(spec))
    return _applied(
        q, k, positions, (np.cos(angles) * mscale(spec), np.sin(angles) * mscale(spec)), spec
    )


def neg_pow(q: Array, k: Array, positions: Positions, spec: RopeSpec) -> Pair:
    plain = power(effective_base(spec), -pair_exponents(spec))
    return _applied(q, k, positions, cos_sin(_angles(positions, spec, plain), mscale(spec)), spec)


def exp_log(q: Array, k: Array, positions: Positions, spec: RopeSpec) -> Pair:
    plain = np.exp(-pair_exponents(spec) * log(effective_base(spec)))
    return _applied(q, k, positions, cos_sin(_angles(positions, spec, plain), mscale(spec)), spec)


def iterated(q: Array, k: Array, positions: Positions, spec: RopeSpec) -> Pair:
    """Each pair's angle is the previous pair's times a ratio, as in ggml."""
    ratio = _ratio(spec)
    starts = signed_positions(positions, spec).astype(F32)
    angles = np.broadcast_to(starts, (len(starts), spec.pairs)).copy()
    for pair in range(1, spec.pairs):
        angles[:, pair:] *= ratio
    return _applied(q, k, positions, cos_sin(angles / _divisors(spec), mscale(spec)), spec)


def pow_ratio(q: Array, k: Array, positions: Positions, spec: RopeSpec) -> Pair:
    """Frequencies as pow(ratio, i), as in ggml's GPU kernels."""
    plain = power(_ratio(spec), np.arange(spec.pairs))
    return _applied(q, k, positions, cos_sin(_angles(positions, spec, plain), mscale(spec)), spec)


def fast_sine(q: Array, k: Array, positions: Positions, spec: RopeSpec) -> Pair:
    """Whole turns are taken off in float32, as a GPU's fast sine does."""
    turns = signed_positions(positions, spec).astype(F32) * inv_freq(spec) * F32(1 / math.tau)
    return _applied(q, k, positions, cos_sin((turns - np.floor(turns)) * TAU, mscale(spec)), spec)


def float64(q: Array, k: Array, positions: Positions, spec: RopeSpec) -> Pair:
    exponents = np.array(spec.exponents or np.arange(spec.pairs) / spec.pairs)
    plain = float(effective_base(spec)) ** -exponents
    angles = _angles(positions, spec, plain)
    return _applied(
        q, k, positions, (np.cos(angles) * mscale(spec), np.sin(angles) * mscale(spec)), spec
    )


def narrow(q: Array, k: Array, positions: Positions, spec: RopeSpec) -> Pair:
    """Tables and products in the data's own type, as in transformers."""
    cos, sin = _tables(positions, spec)
    return _applied(q, k, positions, (cos.astype(q.dtype), sin.astype(q.dtype)), spec)


def narrow_mscale(q: Array, k: Array, positions: Positions, spec: RopeSpec) -> Pair:
    """The input times a magnitude in the data's own type, and then `narrow`, as in mlx-lm."""
    angles = signed_positions(positions, spec).astype(F32) * inv_freq(spec)
    cos, sin = (table.astype(q.dtype) for table in cos_sin(angles))

    def rotate(x: Array) -> Array:
        scaled = x.astype(q.dtype)
        scaled[..., spec.rotary_offset :][..., : spec.rotary_dim] *= mscale(spec).astype(q.dtype)
        return apply_tables(scaled, cos, sin, spec).astype(x.dtype, copy=False)

    return with_fusions(q, k, positions, spec, rotate)


def truncating(q: Array, k: Array, positions: Positions, spec: RopeSpec) -> Pair:
    """float32 inside, and 16-bit results cut off towards zero."""

    def stored(wide: Array) -> Array:
        nearest = wide.astype(q.dtype)
        bits(nearest)[np.abs(nearest.astype(F32)) > np.abs(wide)] -= 1
        return nearest

    with np.errstate(all="ignore"):
        wide = _applied(q.astype(F32), k.astype(F32), positions, _tables(positions, spec), spec)
        return stored(wide[0]), stored(wide[1])


def flushing(q: Array, k: Array, positions: Positions, spec: RopeSpec) -> Pair:
    """Results that are subnormal in the data's own type become zero."""
    out = _applied(q, k, positions, _tables(positions, spec), spec)
    for x in out:
        block = x[..., spec.rotary_offset :][..., : spec.rotary_dim]
        block[np.abs(block.astype(F32)) < FORMATS[x.dtype.name].smallest_normal] = 0
    return out


def torch_float32(q: Array, k: Array, positions: Positions, spec: RopeSpec) -> Pair:
    """torch's float32 pow, cos and sin."""
    import torch

    plain = 1 / float(effective_base(spec)) ** torch.from_numpy(pair_exponents(spec))
    angles = torch.from_numpy(_angles(positions, spec, plain.numpy()))
    cos, sin = (table.numpy() * mscale(spec) for table in (angles.cos(), angles.sin()))
    return _applied(q, k, positions, (cos, sin), spec)
