"""`Document`: a model's config as it was loaded, before any rotation is read from it."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import msgspec

from ropecheck.models.config.architectures import Architecture, LayerRules
from ropecheck.models.files import Export
from ropecheck.models.keys import KeyPath


class LayerPlan(NamedTuple):
    """A GGUF's layers.

    Attributes:
        types: each layer type's rules, or None if that type does not rotate.
        order: each layer's type, or None if that layer does not rotate.
    """

    types: dict[str, LayerRules | None]
    order: tuple[str | None, ...]


class Document(msgspec.Struct, frozen=True):
    """A config in transformers' style. A GGUF's header is translated into one.

    Attributes:
        architecture, layer_plan: set for a GGUF, whose `root` has no keys for them.
        origins: for a GGUF, its own name for each key of `root`.
        start: the path from `root` to the config of the part that is being read.
        engine_overrides: the overrides that give llama.cpp's reading, where it ignores the file.
        has_weights: the source has weights as well as a config.
        unread_export: an exported model in the source's folder. Its rotation is built in, and
            need not match the config.
        unchecked: as in `Model`.
    """

    name: str
    root: dict[str, Any]
    architecture: Architecture | None = None
    origins: Mapping[KeyPath, str] = {}
    warnings: tuple[str, ...] = ()
    start: KeyPath = ()
    layer_plan: LayerPlan | None = None
    engine_overrides: tuple[str, ...] = ()
    has_weights: bool = False
    unread_export: Export | None = None
    unchecked: tuple[str, ...] = ()
