"""`GgufKeys`: reads a GGUF's keys, and writes a config in transformers' style."""

from typing import Any

from ropecheck.models.gguf.families import LLAMA_CPP, GgufFamily, families
from ropecheck.models.gguf.header import GgufHeader
from ropecheck.models.keys import KeyPath, KeyReader, KeyValue


class GgufKeys(KeyReader):
    """The keys of a GGUF's architecture, without its name in front.

    Attributes:
        values: the keys that have not been translated yet.
        root, scaling: the config that is being written, and its rope_scaling.
        origins: the GGUF's name for each key of `root`.
    """

    def __init__(self, name: str, header: GgufHeader) -> None:
        prefix = f"{name}."
        own = {key: value for key, value in header.metadata.items() if key.startswith(prefix)}
        super().__init__({key.removeprefix(prefix): value for key, value in own.items()}, prefix)
        self.name = name
        self.family = families().get(name, GgufFamily())
        self.tensors = header.tensors
        self.scaling: dict[str, Any] = {}
        self.root: dict[str, Any] = {"rope_scaling": self.scaling}
        self.origins: dict[KeyPath, str] = {}
        self.warnings: list[str] = []
        self.unchecked: list[str] = []
        self.engine_overrides: list[str] = []

    def peek(self, key: str, kind: Any) -> Any:
        """The value as `kind`, or None. The key is left to be translated."""
        return self.get(kind, None, key)

    def take(self, key: str, kind: Any) -> Any:
        """As `peek`, but the key counts as translated."""
        value = self.peek(key, kind)
        self.values.pop(key, None)
        return value

    def move(self, key: str, *path: str) -> None:
        """Translate a key by writing its value at `path` in the config."""
        if (value := self.take(key, Any)) is not None:
            self.put(path, value, self.label(key))

    def put(self, path: KeyPath, value: Any, origin: str) -> None:
        level = self.root
        for name in path[:-1]:
            level = level.setdefault(name, {})
        level[path[-1]] = value
        self.origins[path] = origin

    def scale(self, origin: str, **values: Any) -> None:
        for name, value in values.items():
            self.put(("rope_scaling", name), value, origin)

    def number(self, name: str, default: float) -> float:
        return KeyValue(self.root.get(name, default), self.origin(name)).to(float)

    def origin(self, name: str) -> str:
        return self.origins.get((name,), name)

    def warn_of_llama_cpp(self, taken: str, theirs: str, override: str | None = None) -> None:
        """Where llama.cpp ignores a key, the file is followed, so that an audit shows the fault."""
        if not self.family.pairing:
            return
        advice = f" --set {override} takes that reading" if override else ""
        self.warnings.append(f"{taken}; {LLAMA_CPP} {theirs}.{advice}")
        if override:
            self.engine_overrides.append(override)

    @property
    def head_dim(self) -> int:
        heads = self.number("num_attention_heads", 1) or 1
        return int(self.number("head_dim", self.number("hidden_size", 0) // heads))

    @property
    def rotary_dim(self) -> int:
        return int(self.number("qk_rope_head_dim", self.number("rotary_dim", self.head_dim)))
