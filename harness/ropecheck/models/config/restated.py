"""`Restated`: what a model's own keys come to in transformers' keys."""

from dataclasses import dataclass, field
from typing import Any, TypeVar

from msgspec.structs import replace

from ropecheck.models.config.architectures import Architecture
from ropecheck.models.config.found import Found, Source

T = TypeVar("T")


@dataclass
class Restated:
    """One level of a config, as its dialect reads it.

    Attributes:
        stated, prefix: the config as it stands, and the path to it in labels.
        values: the keys that follow from it.
        consumed: the stated keys that they follow from.
        superseding: those of `values` that rightly differ from a stated key of their name.
        beyond_context: as in `Model`.
    """

    architecture: Architecture
    stated: dict[str, Any]
    prefix: str
    values: dict[str, Found] = field(default_factory=dict)
    consumed: set[str] = field(default_factory=set)
    superseding: set[str] = field(default_factory=set)
    beyond_context: Source | None = None
    warnings: list[str] = field(default_factory=list)

    def read(self, key: str, kind: type[T], default: T) -> T:
        self.consumed.add(key)
        value = self.stated.get(key)
        return default if value is None else Found(value, self.prefix + key).to(kind)

    def put(self, name: str, value: Any, origin: str, *, quietly: bool = False) -> None:
        self.values[name] = Found(value, self.prefix + origin)
        if quietly:
            self.superseding.add(name)

    def rename(self, key: str, name: str) -> None:
        self.consumed.add(key)
        if self.stated.get(key) is not None:
            self.put(name, self.stated[key], key)

    def amend(self, **traits: Any) -> None:
        self.architecture = replace(self.architecture, **traits)
