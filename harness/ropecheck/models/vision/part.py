"""`VisionPart`: one rotation over an image or a video."""

from dataclasses import dataclass

from ropecheck.models.vision.grid import Grid
from ropecheck.spec import RopeSpec


@dataclass(frozen=True, kw_only=True)
class VisionPart:
    """`spec` is None where the rotation is not understood, and `problem` then says why."""

    name: str
    spec: RopeSpec | None = None
    problem: str = ""
    q_heads: int = 1
    kv_heads: int = 1
    grid: Grid | None = None
    warnings: tuple[str, ...] = ()
