"""`Found`: a config's value, and where it came from."""

import json
from typing import Any, NamedTuple, TypeVar

import msgspec

from ropecheck.core.errors import InputError

T = TypeVar("T")
KeyPath = tuple[str, ...]
# The releases that the warnings about other engines are true of.
TRANSFORMERS, VLLM = "transformers 5.27", "vLLM 0.35"


class Found(NamedTuple):
    """A value and its origin. `path` starts at the text model, and is empty for a default."""

    value: Any
    origin: str
    path: KeyPath = ()
    overridden: bool = False

    def to(self, kind: type[T]) -> T:
        try:
            return msgspec.convert(self.value, kind, strict=False)
        except msgspec.ValidationError as error:
            raise InputError(f"{self.origin} is {shown(self.value)}: {error}") from None


class Source(msgspec.Struct, frozen=True):
    """One value of a spec, and where it came from."""

    field: str
    value: str
    origin: str


def shown(value: object) -> str:
    """A value as a config or --set spells it, cut short if it is long."""
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e15:
        value = int(value)
    text = json.dumps(value, separators=(",", ":"))
    return text if len(text) <= 40 else f"{text[:37]}..."
