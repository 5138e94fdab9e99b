"""A config being read: its text model, its architecture, and which keys have been understood."""

import re
from collections.abc import Iterator, Mapping
from functools import reduce
from operator import getitem
from typing import Any, NamedTuple

import msgspec

from ropecheck.core.errors import InputError
from ropecheck.models.config.architectures import (
    Architecture,
    LayerRules,
    architecture_of_class,
    find_architecture,
    unknown_architecture,
)
from ropecheck.models.config.dialects import restate
from ropecheck.models.config.found import Found, KeyPath, shown
from ropecheck.models.config.params_json import whose_params
from ropecheck.models.config.restated import Restated

__all__ = ["ROPE_KEY", "TABLES", "Config", "Document", "Found", "KeyPath", "Layout", "shown"]

TABLES = ("rope_scaling", "rope_parameters")
ROPE_KEY = re.compile(r"(?<![a-z])(m?rope|xdrope|rotary|ntk|yarn|xpos)", re.IGNORECASE)
_TEXT_MODELS = ("text_config", "llm_config", "llm_cfg", "language_config", "thinker_config")
_DECODERS = ("decoder", "decoder_config")


class Layout(NamedTuple):
    """Each layer type's rules, or None if it does not rotate; and each layer's type, likewise."""

    types: dict[str, LayerRules | None]
    order: tuple[str | None, ...]


class Document(msgspec.Struct, frozen=True):
    """A config and its source. A GGUF's also has its own architecture, key names and warnings.

    Attributes:
        start: leads from `root` to the config of the part that is read.
        layout: a GGUF's layers, which no key of `root` gives.
        engine_overrides: what makes the reading llama.cpp's, where that is not the file's.
    """

    name: str
    root: dict[str, Any]
    architecture: Architecture | None = None
    origins: Mapping[KeyPath, str] = {}
    warnings: tuple[str, ...] = ()
    start: KeyPath = ()
    layout: Layout | None = None
    engine_overrides: tuple[str, ...] = ()


class Config:
    """A document's text model. Every look-up is recorded, so that what is left can be refused."""

    def __init__(self, document: Document, overridden: frozenset[KeyPath] = frozenset()) -> None:
        self.document = document
        self.overridden = overridden
        self.consulted: set[KeyPath] = {("model_type",), ("architectures",)}
        self.warnings = list(document.warnings)
        self.base = document.start
        self.levels = [reduce(getitem, document.start, document.root)]
        while inner := _inner_model(self.levels[-1]):
            self.base += (inner,)
            self.levels.append(self.levels[-1][inner])
        self.stated = self.levels[-1]
        prefix = "".join(f"{name}." for name in self.base)
        restated = restate(document.architecture or self._identify(), self.stated, prefix)
        self.architecture = restated.architecture
        self.beyond_context = restated.beyond_context
        self.has_default_rope = bool(self.architecture.rope) and not any(
            self.stated.get(name) for name in TABLES
        )
        self.text = self.stated
        if self.has_default_rope:
            self.text = self.stated | {"rope_parameters": self.architecture.rope}
        self.restated_origins: dict[str, str] = {}
        self._adopt(restated)

    def _adopt(self, restated: Restated) -> None:
        """The keys that the model's own code reads win, unless the user set another."""
        self.warnings += restated.warnings
        for name, found in restated.values.items():
            value, stated = found.value, self.stated.get(name)
            is_overridden = any(path[0] == name for path in self.overridden)
            if is_overridden and isinstance(value, dict) and isinstance(stated, dict):
                value = value | stated
            elif is_overridden and stated is not None:
                continue
            elif stated not in (None, value) and name not in restated.superseding:
                self.warn(f"{name} is ignored: the model's code reads {found.origin}")
            self.text = self.text | {name: value}
            self.restated_origins[name] = found.origin
        for name in restated.consumed:
            self.accept(name)

    def _identify(self) -> Architecture:
        wrapper = str(self.levels[0].get("model_type"))
        for level in reversed(self.levels):
            if name := level.get("model_type"):
                return find_architecture(str(name), wrapper) or unknown_architecture(str(name))
            classes = level.get("architectures")
            if isinstance(classes, list) and classes:
                name = str(classes[0])
                own_text_model = find_architecture(f"{wrapper}_text")
                return architecture_of_class(name) or own_text_model or unknown_architecture(name)
        return find_architecture(whose_params(self.stated) or "") or unknown_architecture("")

    def warn(self, message: str) -> None:
        if message not in self.warnings:
            self.warnings.append(message)

    def label(self, path: KeyPath) -> str:
        """The key's full name, as --set takes it."""
        return self.document.origins.get(path, ".".join(self.base + path))

    def get(self, *path: str) -> Found | None:
        """The value at `path` in the text model. Null counts as missing."""
        self.consulted.add(path)
        value: Any = self.text
        for name in path:
            value = value.get(name) if isinstance(value, dict) else None
        if value is None:
            return None
        if self.has_default_rope and path[0] == "rope_parameters":
            return Found(value, self.default_origin, path)
        overridden = self.is_overridden(path)
        if overridden:
            return Found(value, f"--set {self.label(path)}", path, overridden=True)
        return Found(value, self.restated_origins.get(path[0], self.label(path)), path)

    def is_overridden(self, path: KeyPath) -> bool:
        return any(path[: depth + 1] in self.overridden for depth in range(len(path)))

    def is_null(self, name: str) -> bool:
        self.consulted.add((name,))
        return name in self.text and self.text[name] is None

    @property
    def default_origin(self) -> str:
        return f"default of {self.architecture.name}" if self.architecture.name else "default"

    def accept(self, *path: str) -> None:
        """Count a key, and all below it, as understood."""
        if (found := self.get(*path)) and isinstance(found.value, dict):
            for name in found.value:
                self.accept(*path, name)

    def rope_paths(self) -> Iterator[KeyPath]:
        """Every key of the text model that has a value and speaks of the rotation."""
        for name, value in self.text.items():
            if ROPE_KEY.search(name):
                yield from _leaves((name,), value)

    def speaks_of_rotation(self) -> bool:
        """Whether any key, or the kind of position embedding, suggests a rotation."""
        attention = self.text.get("attn_config")
        inner = attention.get("rope") if isinstance(attention, dict) else None
        kind = str(self.text.get("position_embedding_type"))
        return bool(inner or ROPE_KEY.search(kind) or any(self.rope_paths()))

    def refuse_unread(self) -> None:
        unread = [self.label(path) for path in self.rope_paths() if path not in self.consulted]
        if unread:
            raise InputError(
                f"{', '.join(unread[:4])}: not understood for this model, and may change the "
                "rotation. Look up its effect in the model's code, and state that in a copy of "
                "the config, in transformers' keys"
            )
        for level in self.levels[:-1]:
            for name, value in level.items():
                if ROPE_KEY.search(name) and value not in (None, self.stated.get(name)):
                    self.warn(f"{name} stands outside {'.'.join(self.base)}, and is ignored")


def _inner_model(level: dict[str, Any]) -> str | None:
    own = find_architecture(str(level.get("model_type")))
    stands_alone = own is not None and own.name == level["model_type"]
    names = _TEXT_MODELS if stands_alone else _TEXT_MODELS + _DECODERS
    return next((name for name in names if isinstance(level.get(name), dict)), None)


def _leaves(path: KeyPath, value: object) -> Iterator[KeyPath]:
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from _leaves((*path, name), inner)
    elif value is not None:
        yield path
