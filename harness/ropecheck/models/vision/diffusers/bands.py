"""What most generators share: each axis of a position rotates one band of a head's channels."""

from collections.abc import Sequence

from ropecheck.core.errors import InputError
from ropecheck.core.spec import Pairing
from ropecheck.models.keys import KeyReader
from ropecheck.models.vision.grid import Grid
from ropecheck.models.vision.pairs import grid_spec, in_bands
from ropecheck.models.vision.part import VisionPart

THETA = 10000.0
USUAL_BANDS = (16, 56, 56)


def banded_part(
    head: tuple[int, int],
    bands: Sequence[int],
    theta: float,
    grid: Grid,
    pairing: Pairing = "interleaved",
    kv_heads: int | None = None,
) -> VisionPart:
    """`head` is the size of a head and the number of heads."""
    head_dim, heads = head
    if sum(bands) != head_dim:
        raise InputError(f"its axes rotate {list(bands)} channels, but a head has {head_dim}")
    if len(bands) != len(grid.names):
        raise InputError(f"it has {len(bands)} axes, but the model has {', '.join(grid.names)}")
    spec = grid_spec(head_dim, in_bands(bands), theta, pairing)
    return VisionPart(spec=spec, q_heads=heads, kv_heads=kv_heads or heads, grid=grid)


def read_head(keys: KeyReader, heads: int, head_dim: int = 128) -> tuple[int, int]:
    return keys.size(head_dim, "attention_head_dim"), keys.size(heads, "num_attention_heads")
