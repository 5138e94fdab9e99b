"""`Translation`: a GGUF's keys on their way into a transformers-style config."""

from typing import Any

from ropecheck.models.config.found import Found, KeyPath
from ropecheck.models.gguf.families import LLAMA_CPP, Family, families
from ropecheck.models.gguf.header import Header


class Translation:
    """Keys move from `left` into `root`, and `origins` remembers what each was called."""

    def __init__(self, name: str, header: Header) -> None:
        self.name = name
        self.family = families().get(name, Family())
        self.tensors = header.tensors
        self.left = {
            key.removeprefix(f"{name}."): value
            for key, value in header.metadata.items()
            if key.startswith(f"{name}.")
        }
        self.scaling: dict[str, Any] = {}
        self.root: dict[str, Any] = {"rope_scaling": self.scaling}
        self.origins: dict[KeyPath, str] = {}
        self.warnings: list[str] = []
        self.engine_overrides: list[str] = []

    def label(self, key: str) -> str:
        return f"{self.name}.{key}"

    def peek(self, key: str, kind: Any) -> Any:
        """The value as `kind`, or None."""
        return Found(self.left.get(key), self.label(key)).to(kind | None)

    def take(self, key: str, kind: Any) -> Any:
        value = self.peek(key, kind)
        self.left.pop(key, None)
        return value

    def move(self, key: str, *path: str) -> None:
        if (value := self.left.pop(key, None)) is not None:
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
        return Found(self.root.get(name, default), self.origin(name)).to(float)

    def origin(self, name: str) -> str:
        return self.origins.get((name,), name)

    def warn_of_llama_cpp(self, taken: str, theirs: str, override: str | None = None) -> None:
        """The file is taken at its word where llama.cpp is not, so that the fault shows."""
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
