"""Reads a part that rotates over a grid, with the user's overrides and conventions."""

import json
from itertools import groupby
from typing import Any

from ropecheck.core.errors import InputError
from ropecheck.core.spec import RopeSpec
from ropecheck.models.config.conventions import CHOICES, Conventions, declare, with_pairing
from ropecheck.models.config.overrides import parse_override
from ropecheck.models.document import Document
from ropecheck.models.keys import format_value
from ropecheck.models.model import DoesNotRotate, FieldSource, Layer, Model
from ropecheck.models.read_options import ReadOptions
from ropecheck.models.vision import VisionPart, vision_parts
from ropecheck.models.vision.grid import Grid

_LAYOUT = ("pairing", "output_pairing", "direction")
_ORIGIN = "config or default"


def read_grid_part(document: Document, options: ReadOptions, name: str) -> Model:
    if options.layer_type is not None:
        raise InputError(f"no layer type is called {options.layer_type} in the {name} part")
    conventions = Conventions()
    for key, value in map(parse_override, options.overrides):
        if key in CHOICES:
            conventions = declare(conventions, key, value)
        else:
            _write(document.root, name, key, value)
    conventions = with_pairing(conventions, options.pairing)
    part = _find(document.root, name)
    if not part.rotates:
        raise DoesNotRotate(part.problem)
    if part.spec is None:
        raise InputError(f"the {name} part cannot be checked: {part.problem}")
    declared = {key: getattr(conventions, key) for key in _LAYOUT if getattr(conventions, key)}
    spec = part.spec.replace(config=json.dumps(document.root), **declared)
    return Model(
        name=document.name,
        layer_types=(Layer(None, spec, _sources(spec, part.grid, declared)),),
        q_heads=part.q_heads,
        kv_heads=part.kv_heads,
        grid=part.grid,
        warnings=(*document.warnings, *part.warnings),
    )


def _find(root: dict[str, Any], name: str) -> VisionPart:
    for part in vision_parts(root):
        if part.name == name:
            return part
    raise InputError(f"with these overrides the model has no {name} part")


def _write(root: dict[str, Any], name: str, key: str, value: Any) -> None:
    """Apply an override. A plain key goes into vision_config, if there is one."""
    before = _find(root, name)
    *path, last = key.split(".")
    if not path and isinstance(root.get("vision_config"), dict):
        path = ["vision_config"]
    level = root
    for step in path:
        level = level.setdefault(step, {})
        if not isinstance(level, dict):
            raise InputError(f"--set {key}: {step} holds no keys")
    inner = level.get("rope_parameters")
    if isinstance(inner, dict) and last in inner:
        level = inner
    is_unchanged = last in level and level[last] == value
    if value is None:
        level.pop(last, None)
    else:
        level[last] = value
    if not is_unchanged and _find(root, name) == before:
        raise InputError(f"--set {key} has no effect on the {name} part")


def _sources(
    spec: RopeSpec, grid: Grid | None, declared: dict[str, Any]
) -> tuple[FieldSource, ...]:
    fields = ("head_dim", "rotary_dim", "pairing", *declared, "theta")
    values = {field: format_value(getattr(spec, field)).strip('"') for field in fields}
    if spec.axes and grid:
        values["axes"] = _bands([grid.names[axis] for axis in spec.axes])
    return tuple(
        FieldSource(field, value, f"--set {field}" if field in declared else _ORIGIN)
        for field, value in values.items()
    )


def _bands(names: list[str]) -> str:
    """`names` has each pair's axis."""
    runs = [(name, len(list(pairs))) for name, pairs in groupby(names)]
    if len(runs) > len(set(names)):
        return f"{', '.join(dict.fromkeys(names))} in turn"
    return f"{', '.join(f'{count} {name}' for name, count in runs)} pairs"
