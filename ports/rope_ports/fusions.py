"""The norm and the query scale that a spec can fuse with the rotation, in float32."""

from collections.abc import Callable

import numpy as np

from rope_ports.core import F32
from ropecheck.core.arrays import Array, Positions
from ropecheck.core.spec import QueryScale, RopeSpec


def rms_norm(x: Array, weight: tuple[float, ...], eps: float) -> Array:
    """Over the last axis of float32 `x`. The squares are added one by one, first to last."""
    mean = np.add.accumulate(x * x, axis=-1)[..., -1:] / F32(x.shape[-1])
    normed: Array = x * (1 / np.sqrt(mean + F32(eps))) * np.array(weight, F32)
    return normed


def query_factors(scale: QueryScale, positions: Positions) -> Array:
    """What q is multiplied by at each position."""
    lengths = np.floor((positions.astype(np.float64) + scale.offset).clip(0) / scale.length) + 1
    logarithm = np.log(lengths.astype(F32), dtype=np.float64).astype(F32)
    factors: Array = F32(scale.beta) * logarithm + 1
    return factors


def with_fusions(
    q: Array, k: Array, positions: Positions, spec: RopeSpec, rotate: Callable[[Array], Array]
) -> tuple[Array, Array]:
    """Apply `rotate` to q and to k, with the spec's norm and query scale around it."""

    def fused(name: str, x: Array) -> Array:
        norm, scale = spec.norm, spec.query_scale if name == "q" else None
        if norm is None and scale is None:
            return rotate(x)
        y = x.astype(F32)
        if norm and norm.order == "before":
            y = rms_norm(y, norm.weight(name), norm.eps)
        y = rotate(y)
        if norm and norm.order == "after":
            y = rms_norm(y, norm.weight(name), norm.eps)
        if scale:
            y = y * query_factors(scale, positions)[..., None, None]
        return y.astype(x.dtype)

    with np.errstate(all="ignore"):
        return fused("q", q), fused("k", k)
