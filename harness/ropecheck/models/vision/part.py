"""`VisionPart`: one rotation in a vision tower, or in an image or video generator."""

from dataclasses import dataclass

from ropecheck.core.spec import RopeSpec
from ropecheck.models.vision.grid import Grid

VISION = "vision"


@dataclass(frozen=True, kw_only=True)
class VisionPart:
    """`spec` is None where the rotation is not understood, and `problem` then says why.

    `rotates` is False for a generator that is understood and has no rotation. `grid` is None
    where the tokens lie along one axis, as those of text do.
    """

    name: str = VISION
    spec: RopeSpec | None = None
    problem: str = ""
    rotates: bool = True
    q_heads: int = 1
    kv_heads: int = 1
    grid: Grid | None = None
    warnings: tuple[str, ...] = ()
