"""The rotations of vision towers, and of image and video generators."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from ropecheck.core.errors import InputError
from ropecheck.models.keys import KeyReader
from ropecheck.models.vision.diffusers import read_generator
from ropecheck.models.vision.grid import Grid
from ropecheck.models.vision.part import VISION, VisionPart
from ropecheck.models.vision.tower_reader import read_tower
from ropecheck.models.vision.tower_search import TowerLocation, find_towers, model_type

__all__ = ["Grid", "VisionPart", "is_vision_only", "vision_parts"]


def vision_parts(config: dict[str, Any]) -> list[VisionPart]:
    """The rotations beside text in a whole config, as transformers or diffusers writes it."""
    if _is_from_diffusers(config):
        return [
            _part(VISION, partial(read_generator, str(config["_class_name"]), KeyReader(config)))
        ]
    places = list(find_towers(config))
    parts: dict[str, VisionPart] = {}
    for place in places:
        name = _name(place, places)
        if name in parts:
            name = ".".join(place.path)
        keys = KeyReader(place.level, "".join(f"{key}." for key in place.path))
        parts[name] = _part(name, partial(read_tower, place.tower, keys))
    return list(parts.values())


def is_vision_only(config: dict[str, Any]) -> bool:
    """Whether the config has no text model that rotates, so that none should be read from it."""
    if _is_from_diffusers(config):
        return True
    # SAM 3's text encoder is CLIP, which has learned positions.
    is_sam3 = (model_type(config) or "").startswith("sam3")
    return any(
        is_sam3 or (place.path in ((), ("backbone_config",)) and _is_whole_model(place))
        for place in find_towers(config)
    )


def _is_whole_model(place: TowerLocation) -> bool:
    return bool(place.tower.types) and place.tower.kind != "grounding"


def _is_from_diffusers(config: dict[str, Any]) -> bool:
    return "_class_name" in config and ("_diffusers_version" in config or not model_type(config))


def _name(place: TowerLocation, places: list[TowerLocation]) -> str:
    """SAM 3 has a memory beside its tower. A model's only such part is always `vision`."""
    return "memory" if place.tower.kind == "memory" and len(places) > 1 else VISION


def _part(name: str, read: Callable[[], VisionPart]) -> VisionPart:
    try:
        part = read()
    except InputError as error:
        return VisionPart(name=name, problem=str(error))
    spec = part.spec and part.spec.replace(part=name)
    if spec and part.grid:
        spec = spec.replace(max_position=part.grid.reach)
    return replace(part, name=name, spec=spec)
