"""`DialectKeys`: reads keys that only a model's own code knows, and writes transformers' keys."""

from typing import Any, Literal

from msgspec.structs import replace

from ropecheck.models.config.architectures import Architecture
from ropecheck.models.keys import KeyReader, KeyValue
from ropecheck.models.model import FieldSource


class DialectKeys(KeyReader):
    """One level of a config, while a dialect translates it.

    Attributes:
        translated: the keys in transformers' style that the dialect has written.
        replacing: those of them that are expected to differ from a stated key of the same name.
        beyond_context, unchecked: as in `Model`.
        undecided: each setting that the user must give, and the refusal if they do not.
    """

    def __init__(self, architecture: Architecture, values: dict[str, Any], prefix: str) -> None:
        super().__init__(values, prefix)
        self.architecture = architecture
        self.translated: dict[str, KeyValue] = {}
        self.replacing: set[str] = set()
        self.beyond_context: FieldSource | None = None
        self.warnings: list[str] = []
        self.unchecked: list[str] = []
        self.undecided: dict[Literal["factor", "pairing"], str] = {}

    def put(self, name: str, value: Any, origin: str, *, replacing: bool = False) -> None:
        self.translated[name] = KeyValue(value, self.label(origin))
        if replacing:
            self.replacing.add(name)

    def rename(self, key: str, name: str) -> None:
        if found := self.find(key):
            self.put(name, found.value, key)

    def set_traits(self, **traits: Any) -> None:
        """Change fields of the architecture, for this config alone."""
        self.architecture = replace(self.architecture, **traits)
