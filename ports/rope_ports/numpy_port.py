"""The batched entry of the numpy port: the one that `ropecheck run` checks by default."""

import numpy as np

from rope_ports.core import F32, cos_sin, turn
from rope_ports.frequencies import inv_freq, mscale
from rope_ports.fusions import with_fusions
from ropecheck.core.arrays import Array, Positions
from ropecheck.core.spec import RopeSpec


def port(q: Array, k: Array, positions: Positions, spec: RopeSpec) -> tuple[Array, Array]:
    """Rotate `[tokens, heads, head_dim]` arrays into new ones: float32 inside, rounded once."""
    cos, sin = cos_sin(signed_positions(positions, spec).astype(F32) * inv_freq(spec), mscale(spec))
    return with_fusions(q, k, positions, spec, lambda x: apply_tables(x, cos, sin, spec))


def signed_positions(positions: Positions, spec: RopeSpec) -> Positions:
    """What each frequency is multiplied by: `[tokens, pairs]`, or `[tokens, 1]` without axes."""
    rows = positions[None] if spec.axes is None else positions.take(spec.axes, axis=0)
    # The subtraction leaves position 0 a positive zero.
    return rows.T if spec.direction == 1 else 0 - rows.T


def apply_tables(x: Array, cos: Array, sin: Array, spec: RopeSpec) -> Array:
    """Rotate `x` with the forward rotation's `[tokens, pairs]` tables, in the tables' type."""
    is_backward = spec.op == "backward"
    read = spec.channels(output=spec.op != "forward")
    first, second = spec.channels(output=not is_backward)
    if is_backward:
        sin = -sin
    x0, x1 = (x[..., channels].astype(cos.dtype, copy=False) for channels in read)
    out = np.empty_like(x) if spec.rotary_dim == spec.head_dim else x.copy()
    with np.errstate(all="ignore"):
        out[..., first], out[..., second] = turn(x0, x1, cos[..., None, :], sin[..., None, :])
    return out
