"""`TextConfig`: finds a document's text model and its architecture, and reads its keys."""

from functools import reduce
from operator import getitem
from typing import Any

from ropecheck.models.config.architectures import (
    Architecture,
    architecture_of_class,
    find_architecture,
    unknown_architecture,
)
from ropecheck.models.config.dialect_keys import DialectKeys
from ropecheck.models.config.dialects import translate_dialect
from ropecheck.models.config.native_formats import MLC_MODEL, native_format, translate_mlc
from ropecheck.models.config.own_code import own_classes
from ropecheck.models.document import Document
from ropecheck.models.keys import ROPE_KEY, TRANSFORMERS, KeyPath, KeyReader, KeyValue

ROPE_TABLES = ("rope_scaling", "rope_parameters")
_TEXT_MODELS = ("text_config", "llm_config", "llm_cfg", "language_config", "thinker_config")
_DECODERS = ("decoder", "decoder_config")


class TextConfig(KeyReader):
    """The keys of a document's text model. Paths start at that model.

    Attributes:
        overridden: the keys that --set wrote.
        base, levels: the path from the document's root to the text model, and the dicts on it.
        stated: the text model's keys as the file has them. `values` adds to these the keys that
            its dialect translates, and the architecture's default rope table.
    """

    def __init__(self, document: Document, overridden: frozenset[KeyPath] = frozenset()) -> None:
        self.document = document
        self.overridden = overridden
        self.warnings = list(document.warnings)
        self.base = document.start
        self.levels = [reduce(getitem, document.start, document.root)]
        while inner := _inner_model(self.levels[-1]):
            self.base += (inner,)
            self.levels.append(self.levels[-1][inner])
        self.stated = self.levels[-1]
        super().__init__(self.stated, "".join(f"{name}." for name in self.base))
        self.read_paths |= {("model_type",), ("architectures",), ("auto_map",)}

        dialect = DialectKeys(document.architecture or self._identify(), self.stated, self.prefix)
        translate_dialect(dialect)
        if MLC_MODEL in self.base:
            translate_mlc(dialect, self.levels[:-1])
        self.architecture = dialect.architecture
        self.beyond_context = dialect.beyond_context
        self.unchecked = [*document.unchecked, *dialect.unchecked]
        self.undecided = dialect.undecided
        self.has_default_rope = self._takes_default_rope()
        if self.has_default_rope:
            self.values = self.stated | {"rope_parameters": self.architecture.rope}
        self._translated_origins: dict[str, str] = {}
        self._merge(dialect)

    def _takes_default_rope(self) -> bool:
        """A null rope_scaling means no scaling in transformers 4, and the default one in 5."""
        default = self.architecture.rope
        if not default or any(self.stated.get(name) for name in ROPE_TABLES):
            return False
        kind = default.get("rope_type", "default")
        if kind == "default" or not self.is_null("rope_scaling"):
            return True
        versions = (str(level.get("transformers_version")) for level in self.levels)
        if any(version.startswith("4.") for version in versions):
            self.warn(
                "rope_scaling is null, so there is no scaling, as in transformers 4, which wrote "
                f"this file. {TRANSFORMERS} applies the default {kind}"
            )
            return False
        self.warn(
            f"rope_scaling is null, so the default {kind} applies, as in {TRANSFORMERS}. "
            "transformers 4 applies none: --set rope_scaling=null takes that reading"
        )
        return True

    def _merge(self, dialect: DialectKeys) -> None:
        """The keys that the model's own code reads win, unless the user set another."""
        self.warnings += dialect.warnings
        self.read_paths |= dialect.read_paths
        for name, found in dialect.translated.items():
            value, stated = found.value, self.stated.get(name)
            is_overridden = any(path[0] == name for path in self.overridden)
            if is_overridden and isinstance(value, dict) and isinstance(stated, dict):
                value = value | stated
            elif is_overridden and stated is not None:
                continue
            elif stated not in (None, value) and name not in dialect.replacing:
                self.warn(f"{name} is ignored: the model's code reads {found.origin}")
            self.values = self.values | {name: value}
            self._translated_origins[name] = found.origin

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
        return find_architecture(native_format(self.stated) or "") or unknown_architecture("")

    def warn(self, message: str) -> None:
        if message not in self.warnings:
            self.warnings.append(message)

    def label(self, *path: str) -> str:
        return self.document.origins.get(path) or super().label(*path)

    def find(self, *path: str) -> KeyValue | None:
        found = super().find(*path)
        if found is None:
            return None
        if self.has_default_rope and path[0] == "rope_parameters":
            return found._replace(origin=self.default_origin)
        if self.is_overridden(path):
            return found._replace(origin=f"--set {found.origin}", overridden=True)
        return found._replace(origin=self._translated_origins.get(path[0], found.origin))

    def is_overridden(self, path: KeyPath) -> bool:
        return any(path[: depth + 1] in self.overridden for depth in range(len(path)))

    @property
    def default_origin(self) -> str:
        return f"default of {self.architecture.name}" if self.architecture.name else "default"

    @property
    def own_code(self) -> str | None:
        """The class that auto_map puts in place of transformers' own model, if any."""
        if not self.architecture.in_transformers or self.is_overridden(("model_type",)):
            return None
        return next(iter(own_classes(self.stated)), None)

    def mentions_rotation(self) -> bool:
        """Whether any key, or the kind of position embedding, suggests a rotation."""
        attention = self.values.get("attn_config")
        inner = attention.get("rope") if isinstance(attention, dict) else None
        kind = str(self.values.get("position_embedding_type"))
        return bool(inner or ROPE_KEY.search(kind) or any(self.rope_paths()))

    def warn_of_outer_keys(self) -> None:
        """A multimodal config may have rope keys outside its text model, which nothing reads."""
        for level in self.levels[:-1]:
            for name, value in level.items():
                if ROPE_KEY.search(name) and value not in (None, self.stated.get(name)):
                    self.warn(f"{name} stands outside {'.'.join(self.base)}, and is ignored")


def _inner_model(level: dict[str, Any]) -> str | None:
    if isinstance(level.get(MLC_MODEL), dict) and "hidden_size" not in level:
        return MLC_MODEL
    own = find_architecture(str(level.get("model_type")))
    stands_alone = own is not None and own.name == level["model_type"]
    names = _TEXT_MODELS if stands_alone else _TEXT_MODELS + _DECODERS
    return next((name for name in names if isinstance(level.get(name), dict)), None)
