"""YaRN's helpers, in float32."""

import numpy as np

from rope_ports.core import F32, TAU, log, periods
from ropecheck.core.arrays import Array
from ropecheck.core.scalings import Formula


def yarn_find_correction_dim(
    num_rotations: float, dim: int, base: float, max_position_embeddings: float
) -> np.float32:
    """The pair, as a fraction, that turns `num_rotations` times in the context."""
    period = F32(max_position_embeddings) / (TAU * F32(num_rotations))
    return F32(dim) * log(period) / (F32(2) * log(F32(base)))


def yarn_find_correction_range(
    beta_fast: float,
    beta_slow: float,
    dim: int,
    base: float,
    max_position_embeddings: float,
    *,
    truncate: bool = True,
) -> tuple[np.float32, np.float32]:
    low, high = (
        yarn_find_correction_dim(beta, dim, base, max_position_embeddings)
        for beta in (beta_fast, beta_slow)
    )
    if truncate:
        low, high = np.floor(low), np.ceil(high)
    return F32(np.clip(low, 0, dim - 1)), F32(np.clip(high, 0, dim - 1))


def yarn_linear_ramp_mask(min: float | np.float32, max: float | np.float32, dim: int) -> Array:
    """0 up to `min`, 1 from `max`, and a straight line between; `[dim]`."""
    start, end = F32(min), F32(max)
    if start == end:
        end += F32(0.001)
    return np.clip((np.arange(dim, dtype=F32) - start) / (end - start), 0, 1)


def yarn_get_mscale(scale: float, mscale: float) -> np.float32:
    if F32(scale) <= 1:
        return F32(1)
    return F32(0.1) * F32(mscale) * log(F32(scale)) + F32(1)


def yarn_get_mscale_full(scale: float, mscale: float, mscale_all_dim: float) -> np.float32:
    return yarn_get_mscale(scale, mscale) / yarn_get_mscale(scale, mscale_all_dim)


def compute_yarn_inv_freq(
    dim: int,
    base: float,
    factor: float,
    original_max_position: float,
    beta_fast: float = 32.0,
    beta_slow: float = 1.0,
    *,
    formula: Formula = "published",
    truncate: bool = True,
) -> Array:
    """float32 `[dim / 2]`. `scaled-base` puts the factor inside the power."""
    unscaled = periods(base, dim)
    if formula == "published":
        slow = 1 / (F32(factor) * unscaled)
    elif formula == "scaled-base":
        slow = 1 / periods(F32(factor) * F32(base), dim)
    else:
        raise ValueError(f"formula must be published or scaled-base, got {formula!r}")
    ends = yarn_find_correction_range(
        beta_fast, beta_slow, dim, base, original_max_position, truncate=truncate
    )
    ramp = yarn_linear_ramp_mask(*ends, dim // 2)
    blended: Array = slow * ramp + (1 / unscaled) * (1 - ramp)
    return blended
