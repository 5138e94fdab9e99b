"""The orders in which engines store the tokens, heads and channels of q and k.

ropecheck's own is `thd`: `[tokens, heads, head_dim]`. `bthd` and `bhtd` put a batch axis first, and
`flat` is `[tokens, heads · head_dim]`.
"""

from typing import get_args

from ropecheck.core.arrays import Array
from ropecheck.core.choices import Layout as Layout
from ropecheck.core.errors import InputError

LAYOUTS: tuple[Layout, ...] = get_args(Layout)
BATCHED_LAYOUTS: tuple[Layout, ...] = ("bthd", "bhtd")
_AXES = {
    "thd": "[tokens, heads, {}]",
    "bthd": "[batch, tokens, heads, {}]",
    "bhtd": "[batch, heads, tokens, {}]",
    "flat": "[tokens, heads·{}]",
}


def require_layout(name: str) -> None:
    if name not in LAYOUTS:
        raise InputError(f"layout must be one of {', '.join(LAYOUTS)}, got {name!r}")


def to_layout(x: Array, layout: Layout) -> Array:
    """`x` in `layout`, as a view where that can be.

    `x` is `[tokens, heads, head_dim]`, which becomes one row if the layout has a batch axis, or
    `[batch, tokens, heads, head_dim]`.
    """
    require_layout(layout)
    if layout in BATCHED_LAYOUTS and x.ndim == 3:
        x = x[None]
    if layout == "bhtd":
        return x.swapaxes(1, 2)
    if layout == "flat":
        return x.reshape(*x.shape[:-2], -1)
    return x


def from_layout(x: Array, layout: Layout, head_dim: int) -> Array:
    """`x` as `[tokens, heads, head_dim]`. The rows of a batch follow one another.

    A `flat` array may also be one token alone, or have a batch axis.
    """
    require_layout(layout)
    if not _fits(x, layout, head_dim):
        expected = _AXES[layout].format(head_dim)
        raise InputError(f"the shape {list(x.shape)} is not {layout}, which is {expected}")
    if layout == "bhtd":
        x = x.swapaxes(1, 2)
    heads = x.shape[-1] // head_dim if layout == "flat" else x.shape[-2]
    return x.reshape(-1, heads, head_dim)


def _fits(x: Array, layout: Layout, head_dim: int) -> bool:
    if not x.size:
        return False
    if layout == "flat":
        return 1 <= x.ndim <= 3 and x.shape[-1] % head_dim == 0
    return x.ndim == len(layout) and x.shape[-1] == head_dim
