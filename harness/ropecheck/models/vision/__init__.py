"""The rotations of vision towers, and of image and video generators."""

from typing import Any

from ropecheck.models.vision.grid import Grid
from ropecheck.models.vision.part import VisionPart

__all__ = ["Grid", "VisionPart", "is_vision_only", "vision_parts"]


def vision_parts(config: dict[str, Any]) -> list[VisionPart]:
    """The rotations over a grid in a whole config, as transformers or diffusers writes it."""
    if is_vision_only(config):
        return [VisionPart(name="vision", problem="its rotation over a grid is not understood")]
    return []


def is_vision_only(config: dict[str, Any]) -> bool:
    """Whether the config has no text model to read."""
    return "_class_name" in config or config.get("model_type") in ("pixtral", "dinov3_vit")
