"""`KeyReader`: typed reading of a config's keys, with a record of which have been read.

Every format is read through it: transformers' configs, makers' own, vision towers and GGUF headers.
The record lets a reader refuse a rope key that it did not understand, rather than ignore it.
"""

import json
import re
from collections.abc import Iterator
from typing import Annotated, Any, NamedTuple, TypeVar

import msgspec

from ropecheck.core.errors import InputError

T = TypeVar("T")
KeyPath = tuple[str, ...]

ROPE_KEY = re.compile(
    r"(?<![a-z])(m?rope|xdrope|rotary|ntk|yarn|xpos|theta|position_embedding_base)", re.IGNORECASE
)
# The releases that the warnings about other engines are true of.
TRANSFORMERS, VLLM = "transformers 5.27", "vLLM 0.35"
# Far above any model's, and low enough that nothing built from a size can exhaust memory.
_Size = Annotated[int, msgspec.Meta(ge=1, le=2**16)]


class KeyValue(NamedTuple):
    """A value, and the key or default that it came from. `path` is empty for a default."""

    value: Any
    origin: str
    path: KeyPath = ()
    overridden: bool = False

    def to(self, kind: type[T]) -> T:
        try:
            return msgspec.convert(self.value, kind, strict=False)
        except msgspec.ValidationError as error:
            raise InputError(f"{self.origin} is {format_value(self.value)}: {error}") from None


class KeyReader:
    """Reads one level of a config. A null value counts as missing.

    Attributes:
        prefix: the path to this level, as messages print it, such as "text_config.".
        read_paths: the keys that have been looked up.
    """

    def __init__(self, values: dict[str, Any], prefix: str = "") -> None:
        self.values = values
        self.prefix = prefix
        self.read_paths: set[KeyPath] = set()

    def label(self, *path: str) -> str:
        """The key's full name, as --set takes it."""
        return self.prefix + ".".join(path)

    def find(self, *path: str) -> KeyValue | None:
        """The value at `path`. If it is a table, the keys inside it still have to be read."""
        self.read_paths.add(path)
        value: Any = self.values
        for name in path:
            value = value.get(name) if isinstance(value, dict) else None
        return None if value is None else KeyValue(value, self.label(*path), path)

    def get(self, kind: Any, default: T, *names: str) -> T:
        """The value of the first of `names` that is present, converted to `kind`."""
        for name in names:
            self.accept(name)
        found = next(filter(None, map(self.find, names)), None)
        return default if found is None else found.to(kind)

    def size(self, default: int, *names: str) -> int:
        return self.get(_Size, default, *names)

    def sizes(self, default: tuple[int, ...], name: str) -> tuple[int, ...]:
        return self.get(Annotated[tuple[_Size, ...], msgspec.Meta(min_length=1)], default, name)

    def height_and_width(self, default: int, name: str) -> tuple[int, int]:
        """A size that is given as one number for a square, or else as two."""
        if isinstance(self.values.get(name), list):
            return self.get(tuple[_Size, _Size], (default, default), name)
        side = self.size(default, name)
        return side, side

    def table(self, *names: str) -> "KeyReader":
        """A reader of the first of the tables `names` that is not empty."""
        for name in names:
            self.accept(name)
        present = [name for name in names if self.values.get(name)] or names
        return KeyReader(self.get(dict[str, Any], {}, *present), f"{self.label(present[0])}.")

    def is_null(self, name: str) -> bool:
        self.read_paths.add((name,))
        return name in self.values and self.values[name] is None

    def refuse_null(self, name: str) -> None:
        """The libraries pass a null on to their code, so it does not stand for the default."""
        if self.is_null(name):
            raise InputError(
                f"{self.label(name)} is null, which does not mean its default; pass --set {name}=N"
            )

    def accept(self, *path: str) -> None:
        """Count a key, and every key inside it, as understood."""
        if (found := self.find(*path)) and isinstance(found.value, dict):
            for name in found.value:
                self.accept(*path, name)

    def expect(self, name: str, *allowed: object) -> None:
        """Refuse any value but these, which leave the rotation as the caller reads it."""
        if (found := self.find(name)) and found.value not in allowed:
            raise InputError(
                f"{found.origin} is {format_value(found.value)}; "
                f"only {' or '.join(map(format_value, allowed))} is understood"
            )

    def rope_paths(self, *, every_key: bool = False) -> Iterator[KeyPath]:
        """Every key that has a value and whose name suggests that it affects the rotation."""
        for name, value in self.values.items():
            if every_key or ROPE_KEY.search(name):
                yield from _leaves((name,), value)

    def refuse_unread(self, *, every_key: bool = False) -> None:
        """Raise an `InputError` if a key that may change the rotation was never read."""
        paths = self.rope_paths(every_key=every_key)
        if unread := [self.label(*path) for path in paths if path not in self.read_paths]:
            raise InputError(
                f"{', '.join(unread[:4])}: not understood for this model, and may change the "
                "rotation. Look up its effect in the model's code, and state that in a copy of "
                "the config, in transformers' keys"
            )


def format_value(value: object) -> str:
    """A value as a config or --set spells it, cut short if it is long."""
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e15:
        value = int(value)
    text = json.dumps(value, separators=(",", ":"))
    return text if len(text) <= 40 else f"{text[:37]}..."


def _leaves(path: KeyPath, value: object) -> Iterator[KeyPath]:
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from _leaves((*path, name), inner)
    elif value is not None:
        yield path
