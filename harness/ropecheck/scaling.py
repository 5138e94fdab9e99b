"""The frequency scalings that a `RopeSpec` can have, under the name that ports import them by."""

from ropecheck.core.scalings import (
    DynamicNTK,
    Linear,
    Llama3,
    LongRope,
    Proportional,
    Scaling,
    Yarn,
)

__all__ = ["DynamicNTK", "Linear", "Llama3", "LongRope", "Proportional", "Scaling", "Yarn"]
