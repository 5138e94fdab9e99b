"""`--set KEY=VALUE`: each override is written where transformers would read it."""

import copy
import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from ropecheck.core.errors import InputError
from ropecheck.models.config.conventions import CHOICES, Conventions, declare
from ropecheck.models.config.layer_keys import SPELLINGS, LayerKeys
from ropecheck.models.config.layer_types import is_nested, split_layers
from ropecheck.models.config.scalings import ORIGINAL, SCALING_KEYS
from ropecheck.models.config.text_config import ROPE_TABLES, TextConfig
from ropecheck.models.document import Document
from ropecheck.models.keys import KeyPath

_LAYER_KEYS = ("rope_theta", "partial_rotary_factor")
_AXIS_KEYS = ("mrope_section", "mrope_interleaved")
_WORDS = {"true": True, "false": False, "null": None, "none": None}


class Override(NamedTuple):
    """One edit. `paths` start at the text model; `removed_rope` says that a rope key went."""

    key: str
    value: Any
    paths: frozenset[KeyPath]
    removed_rope: bool = False


def apply_overrides(
    document: Document, texts: Sequence[str], layer_type: str | None
) -> tuple[Conventions, list[Override]]:
    """Edit `document.root` in place."""
    conventions, done = Conventions(), []
    # Removals go first, since they may be what makes the config readable. `truncate` goes last,
    # since it is written only where there is YaRN.
    pairs = dict(map(parse_override, texts)).items()
    for key, value in sorted(pairs, key=lambda kv: (kv[1] is not None, kv[0] == "truncate")):
        if key in CHOICES:
            conventions = declare(conventions, key, value)
            continue
        config = TextConfig(document, frozenset((name,) for name in ROPE_TABLES))
        if value is None:
            rope_paths = set(config.rope_paths())
            paths = _remove(config, key)
            removed = any(
                path[: len(removed_path)] == removed_path
                for removed_path in paths
                for path in rope_paths
            )
            done.append(Override(key, value, frozenset(paths), removed))
        else:
            done.append(Override(key, value, frozenset(_set(config, key, value, layer_type))))
    return conventions, done


def parse_override(text: str) -> tuple[str, Any]:
    key, _, value = (part.strip() for part in text.partition("="))
    if not key or not value:
        raise InputError(f"--set takes KEY=VALUE, got {text!r}")
    try:
        return key, _WORDS[value.lower()] if value.lower() in _WORDS else json.loads(value)
    except json.JSONDecodeError:
        return key, value


def _explicit_path(config: TextConfig, key: str) -> KeyPath | None:
    """The path of a key that says where it is: a dotted one, or a GGUF's own name."""
    for path, name in config.document.origins.items():
        if name == key:
            return path
    if "." not in key or key in config.stated:
        return None
    path = tuple(key.split("."))
    if path[: len(config.base)] == config.base:
        path = path[len(config.base) :]
    if path and path[0] in ROPE_TABLES and not config.values.get(path[0]):
        return (next((name for name in ROPE_TABLES if config.values.get(name)), path[0]), *path[1:])
    return path


def _write_default_rope(config: TextConfig) -> None:
    if config.has_default_rope:
        config.stated["rope_parameters"] = copy.deepcopy(config.architecture.rope)


def _parent_table(config: TextConfig, path: KeyPath) -> dict[str, Any]:
    """The dict that holds the last key of `path`, made if need be."""
    level = config.stated
    for name in path[:-1]:
        if level.get(name) is None:
            level[name] = {}
        level = level[name]
        if not isinstance(level, dict):
            raise InputError(f"--set {config.label(*path)}: {name} holds no keys")
    return level


def _occurrences(config: TextConfig, name: str) -> list[KeyPath]:
    names = {name, *SPELLINGS.get(name, ()), *(["type"] if name == "rope_type" else [])}
    inside = [path for path in config.rope_paths() if path[0] in ROPE_TABLES and path[-1] in names]
    return [*((name,) for name in names if name in config.values), *inside]


def _remove(config: TextConfig, key: str) -> list[KeyPath]:
    if key == "rope_scaling":
        return _replace_scaling(config, {})
    path = _explicit_path(config, key)
    paths = [p for p in ([path] if path else _occurrences(config, key)) if config.find(*p)]
    if any(path[0] in ROPE_TABLES for path in paths):
        _write_default_rope(config)
    for path in paths:
        _parent_table(config, path).pop(path[-1], None)
    return paths


def _replace_scaling(config: TextConfig, scaling: dict[str, Any]) -> list[KeyPath]:
    """Swap the scaling for another or for none, in whichever layout the config has."""
    paths: list[KeyPath] = [("rope_scaling",)] if "rope_scaling" in config.stated else []
    config.stated.pop("rope_scaling", None)
    config = TextConfig(config.document)
    _write_default_rope(config)
    outer = config.stated.get("rope_parameters")
    if not isinstance(outer, dict) or not outer or (scaling and is_nested(outer)):
        if scaling:
            config.stated["rope_scaling"] = scaling
        return [("rope_scaling",)] if scaling else paths
    nested: dict[KeyPath, Any] = {("rope_parameters", name): table for name, table in outer.items()}
    for path, table in (nested if is_nested(outer) else {("rope_parameters",): outer}).items():
        # Proportional rotation is the shape of a model, not an extension to be taken off it.
        if isinstance(table, dict) and (scaling or table.get("rope_type") != "proportional"):
            for name in table.keys() & SCALING_KEYS:
                del table[name]
            table.update(scaling or {"rope_type": "default"})
            paths += [(*path, name) for name in scaling or ["rope_type"]]
    return paths


def _set(config: TextConfig, key: str, value: Any, layer_type: str | None) -> list[KeyPath]:
    if key == "rope_scaling" and isinstance(value, dict):
        return _replace_scaling(config, value)
    path = _explicit_path(config, key)
    in_table = key in (*SCALING_KEYS, *_AXIS_KEYS, *_LAYER_KEYS)
    if in_table or (path and path[0] in ROPE_TABLES):
        _write_default_rope(config)
        config = TextConfig(config.document, config.overridden)
    if path:
        paths = [path]
    elif in_table:
        layers = [layer for layer in split_layers(config) if layer.rotates]
        picked = [layer for layer in layers if layer.layer_type == layer_type]
        if key in _LAYER_KEYS:
            paths = _layer_targets(config, key, picked or _layers_reading(layers, key), value)
        else:
            paths = _scaling_targets(config, key, picked or layers)
    else:
        paths = [(config.architecture.keys.get(key) or key,)]
    for path in paths:
        _parent_table(config, path)[path[-1]] = value
    return paths


def _layers_reading(layers: list[LayerKeys], key: str) -> list[LayerKeys]:
    """Gemma 3's rope_theta is that of its full layers: the sliding ones have a key of their own."""
    return [layer for layer in layers if key not in layer.rules.keys] or layers


def _layer_targets(
    config: TextConfig, key: str, layers: list[LayerKeys], value: Any
) -> list[KeyPath]:
    paths: list[KeyPath] = []
    for layer in layers:
        read, ignored = layer.candidates(key)
        paths += [found.path for found in read + ignored]
        if layer.own_table:
            paths.append((*layer.own_table, key))
        elif not read:
            own = layer.top_name(key)
            paths.append((own,) if own == key or key == "rope_theta" else _in_table(layer, key))
    mask = config.architecture.mask_key
    if key == "rope_theta" and mask == "layer_rope_theta" and (found := config.find(mask)):
        config.stated[mask] = [theta and value for theta in found.to(list[float])]
    return paths


def _in_table(layer: LayerKeys, key: str) -> KeyPath:
    return (*(layer.tables[0] if layer.tables else ("rope_scaling",)), key)


def _scaling_targets(config: TextConfig, key: str, layers: list[LayerKeys]) -> list[KeyPath]:
    def kind(layer: LayerKeys) -> str:
        found = layer.scaling_key("rope_type") or layer.scaling_key("type")
        return str(found.value) if found else "default"

    if key == "truncate":
        layers = [layer for layer in layers if kind(layer).endswith("yarn")]
    elif key not in _AXIS_KEYS:
        scalable = [layer for layer in layers if layer.rules.scaled]
        layers = [layer for layer in layers if kind(layer) != "default"] or scalable or layers
    is_type = key in ("rope_type", "type")
    paths = [_in_table(layer, "rope_type" if is_type else key) for layer in layers]
    if is_type:
        paths += [found.path for layer in layers if (found := layer.scaling_key("type"))]
    if key == ORIGINAL and (config.find(key) or key in config.architecture.defaults):
        paths = [(key,), *(path for path in paths if config.find(*path))]
    return paths
