"""Finding the vision towers in a config, at any depth."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from msgspec.structs import replace

from ropecheck.models.keys import ROPE_KEY, KeyPath
from ropecheck.models.vision.towers import Tower, find_tower, tower_table

_VISION_KEY = re.compile(r"vision|visual|(?<![a-z])vit(?![a-z])")
_VISION_CONFIG = "vision_config"
_MAX_DEPTH = 4


class TowerLocation(NamedTuple):
    """A tower, and the level of the config at `path` that describes it."""

    path: KeyPath
    level: dict[str, Any]
    tower: Tower


def model_type(level: dict[str, Any]) -> str | None:
    stated = level.get("model_type")
    return stated if isinstance(stated, str) and stated else None


def find_towers(root: dict[str, Any]) -> Iterator[TowerLocation]:
    tower = find_tower(model_type(root))
    # Alone, the config of a text model that serves as a tower is read as text.
    if tower and tower.kind != "sequence":
        yield TowerLocation((), root, tower)
    yield from _towers_below(root, ())


def _towers_below(level: dict[str, Any], path: KeyPath) -> Iterator[TowerLocation]:
    required = find_tower(tower_table().fixed_towers.get(model_type(level) or ""))
    if required and not required.refusal and _VISION_CONFIG not in level and not _in_tower(path):
        yield TowerLocation(path, level, _refused(f"the config has no {_VISION_CONFIG}"))
    for key, inner in level.items():
        if not isinstance(inner, dict) or len(path) == _MAX_DEPTH:
            continue
        if tower := _tower_at(level, key):
            yield TowerLocation((*path, key), inner, tower)
        yield from _towers_below(inner, (*path, key))


def _in_tower(path: KeyPath) -> bool:
    return any(map(_VISION_KEY.search, path))


def _refused(why: str) -> Tower:
    return Tower(types=(), refusal=why)


def _tower_at(parent: dict[str, Any], key: str) -> Tower | None:
    inner, owner = parent[key], model_type(parent) or ""
    stated = model_type(inner)
    if key == _VISION_CONFIG:
        fixed, defaults = tower_table().fixed_towers, tower_table().default_towers
        # Many published configs repeat their model's type here, in place of the tower's.
        stated = fixed.get(owner) or fixed.get(stated or "") or stated or defaults.get(owner)
    if tower := find_tower(stated):
        return replace(tower, permuted=True) if owner == "mistral_large4" else tower
    if key == "vision_encoder" and not owner and "rope_theta" in inner:
        # Mistral's own params.json. Its code pairs neighbours, and its conversion permutes them.
        pixtral = find_tower("pixtral")
        return pixtral and replace(pixtral, pairing="interleaved")
    rope_keys = [name for name, value in inner.items() if ROPE_KEY.search(name) and value]
    if _VISION_KEY.search(key) and rope_keys:
        return _refused(f"{key} has {rope_keys[0]}, but its model_type ({stated}) is not known")
    return None
