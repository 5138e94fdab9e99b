"""Correct ports that round differently from the reference, as real kernels do.

Try one: `ropecheck run --port rope_ports.variants:exp_log`. Each computes the unscaled frequencies
in its own way, and takes a scaling as a float32 divisor for each pair, as a GGUF file gives it.
"""

import numpy as np

from rope_ports.core import F32, cos_sin, exponents, log, periods, power
from rope_ports.frequencies import effective_base, inv_freq, mscale
from rope_ports.numpy_port import apply_tables, signed_positions
from ropecheck.arrays import Array, Positions
from ropecheck.spec import RopeSpec

Pair = tuple[Array, Array]


def _divisors(spec: RopeSpec) -> Array:
    with np.errstate(divide="ignore"):
        divisors: Array = 1 / periods(effective_base(spec), spec.rotary_dim) / inv_freq(spec)
    return divisors


def _angles(positions: Positions, spec: RopeSpec, plain: Array) -> Array:
    steps = signed_positions(positions, spec).astype(plain.dtype)
    angles: Array = steps * (plain / _divisors(spec))
    return angles


def _tables(positions: Positions, spec: RopeSpec) -> Pair:
    return cos_sin(signed_positions(positions, spec).astype(F32) * inv_freq(spec), mscale(spec))


def _applied(q: Array, k: Array, tables: Pair, spec: RopeSpec) -> Pair:
    return apply_tables(q, *tables, spec), apply_tables(k, *tables, spec)


def plain_float32(q: Array, k: Array, positions: Positions, spec: RopeSpec) -> Pair:
    """numpy's own float32 power, cos and sin."""
    angles = _angles(positions, spec, 1 / effective_base(spec) ** exponents(spec.rotary_dim))
    return _applied(q, k, (np.cos(angles) * mscale(spec), np.sin(angles) * mscale(spec)), spec)


def neg_pow(q: Array, k: Array, positions: Positions, spec: RopeSpec) -> Pair:
    plain = power(effective_base(spec), -exponents(spec.rotary_dim))
    return _applied(q, k, cos_sin(_angles(positions, spec, plain), mscale(spec)), spec)


def exp_log(q: Array, k: Array, positions: Positions, spec: RopeSpec) -> Pair:
    plain = np.exp(-exponents(spec.rotary_dim) * log(effective_base(spec)))
    return _applied(q, k, cos_sin(_angles(positions, spec, plain), mscale(spec)), spec)


def iterated(q: Array, k: Array, positions: Positions, spec: RopeSpec) -> Pair:
    """Each pair's angle is the previous pair's times a ratio, as in ggml."""
    ratio = power(effective_base(spec), F32(-2) / F32(spec.rotary_dim))
    starts = signed_positions(positions, spec).astype(F32)
    angles = np.broadcast_to(starts, (len(starts), spec.pairs)).copy()
    for pair in range(1, spec.pairs):
        angles[:, pair:] *= ratio
    return _applied(q, k, cos_sin(angles / _divisors(spec), mscale(spec)), spec)


def float64(q: Array, k: Array, positions: Positions, spec: RopeSpec) -> Pair:
    plain = float(effective_base(spec)) ** -(np.arange(spec.pairs) / spec.pairs)
    angles = _angles(positions, spec, plain)
    return _applied(q, k, (np.cos(angles) * mscale(spec), np.sin(angles) * mscale(spec)), spec)


def narrow(q: Array, k: Array, positions: Positions, spec: RopeSpec) -> Pair:
    """Tables and products in the data's own type, as in transformers."""
    cos, sin = _tables(positions, spec)
    return _applied(q, k, (cos.astype(q.dtype), sin.astype(q.dtype)), spec)


def flushing(q: Array, k: Array, positions: Positions, spec: RopeSpec) -> Pair:
    """Subnormal results become zero."""
    out = _applied(q, k, _tables(positions, spec), spec)
    for x in out:
        block = x[..., spec.rotary_offset :][..., : spec.rotary_dim]
        block[np.abs(block.astype(F32)) < np.finfo(F32).smallest_normal] = 0
    return out


def torch_float32(q: Array, k: Array, positions: Positions, spec: RopeSpec) -> Pair:
    """torch's float32 pow, cos and sin."""
    import torch

    plain = 1 / float(effective_base(spec)) ** torch.from_numpy(exponents(spec.rotary_dim))
    angles = torch.from_numpy(_angles(positions, spec, plain.numpy()))
    cos, sin = (table.numpy() * mscale(spec) for table in (angles.cos(), angles.sin()))
    return _applied(q, k, (cos, sin), spec)
