"""The in-place interface: one token, half pairing."""

from rope_ports.arguments import require_base, require_float32, require_width
from rope_ports.core import F32, cos_sin, periods, turn
from ropecheck.core.arrays import Array
from ropecheck.interface_errors import KLength, NegativePosition, QLength, TableLength, XMultiple


def apply_rotary_emb(
    pos: int,
    q: Array,
    k: Array,
    num_heads: int,
    num_kv_heads: int,
    head_dim: int,
    rotary_dim: int,
    theta: float,
) -> None:
    """Rotate the first `rotary_dim` channels of each head of flat float32 q and k."""
    require_float32(q, k, in_place=True)
    if pos < 0:
        raise NegativePosition(pos)
    if q.size != num_heads * head_dim:
        raise QLength(q.size, num_heads * head_dim)
    if k.size != num_kv_heads * head_dim:
        raise KLength(k.size, num_kv_heads * head_dim)
    require_width(rotary_dim, head_dim)
    require_base(theta)
    inv_freq = 1 / periods(theta, rotary_dim)
    for x in (q, k):
        _turn_heads(x.reshape(-1, head_dim), pos, inv_freq, 1.0)


def apply_rotary_emb_yarn(
    pos: int, x: Array, rotary_dim: int, inv_freq: Array, mscale: float
) -> None:
    """Rotate float32 `[heads, rotary_dim]`, with the given frequencies and magnitude."""
    require_float32(x, in_place=True)
    require_float32(inv_freq)
    if pos < 0:
        raise NegativePosition(pos)
    require_width(rotary_dim)
    if x.size % rotary_dim:
        raise XMultiple(x.size, rotary_dim)
    if inv_freq.size != rotary_dim // 2:
        raise TableLength(inv_freq.size, rotary_dim // 2)
    _turn_heads(x.reshape(-1, rotary_dim), pos, inv_freq.ravel(), mscale)


def _turn_heads(heads: Array, pos: int, inv_freq: Array, mscale: float) -> None:
    x0, x1 = heads[:, : inv_freq.size], heads[:, inv_freq.size : 2 * inv_freq.size]
    x0[:], x1[:] = turn(x0, x1, *cos_sin(F32(pos) * inv_freq, mscale))
