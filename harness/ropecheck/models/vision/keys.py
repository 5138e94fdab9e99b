"""`Keys`: one level of a config, and which of its keys have been understood."""

from collections.abc import Mapping
from typing import Annotated, Any, TypeVar

import msgspec

from ropecheck.core.errors import InputError
from ropecheck.models.config.document import ROPE_KEY, Found, shown

T = TypeVar("T")
# Far above any model's, and low enough that nothing built from a size can exhaust memory.
_MAX_SIZE = 2**16
_Size = Annotated[int, msgspec.Meta(ge=1, le=_MAX_SIZE)]


class Keys:
    """A key that is absent or null has its default. `prefix` is the path to this level."""

    def __init__(self, level: Mapping[str, Any], prefix: str = "") -> None:
        self._level, self._prefix = level, prefix
        self._understood: set[str] = set()

    def get(self, kind: Any, default: T, *names: str) -> T:
        """The value of the first of `names` that is given."""
        self._understood.update(names)
        for name in names:
            if self._level.get(name) is not None:
                value: T = Found(self._level[name], self._prefix + name).to(kind)
                return value
        return default

    def size(self, default: int, *names: str) -> int:
        return self.get(_Size, default, *names)

    def sizes(self, default: tuple[int, ...], name: str) -> tuple[int, ...]:
        return self.get(Annotated[tuple[_Size, ...], msgspec.Meta(min_length=1)], default, name)

    def height_and_width(self, default: int, name: str) -> tuple[int, int]:
        """A size that is one number for a square, or else two."""
        if isinstance(self._level.get(name), list):
            return self.get(tuple[_Size, _Size], (default, default), name)
        side = self.size(default, name)
        return side, side

    def table(self, *names: str) -> "Keys":
        """The level below the first of `names` that is given. It may be empty."""
        name = next((name for name in names if self._level.get(name)), names[0])
        self.ignore(*names)
        return Keys(self.get(dict[str, Any], {}, name), f"{self._prefix}{name}.")

    def expect(self, name: str, *values: object) -> None:
        """Refuse any value but these, which leave the rotation as it is read here."""
        self._understood.add(name)
        if self._level.get(name) not in (None, *values):
            raise InputError(
                f"{self._prefix}{name} is {shown(self._level[name])}; "
                f"only {' or '.join(map(shown, values))} is understood"
            )

    def ignore(self, *names: str) -> None:
        self._understood.update(names)

    def require_understood(self, *, every_key: bool = False) -> None:
        """Refuse a key that was not read and may change the rotation."""
        for name, value in self._level.items():
            may_matter = every_key or ROPE_KEY.search(name)
            if may_matter and name not in self._understood and value is not None:
                raise InputError(
                    f"{self._prefix}{name} = {shown(value)} may change the rotation, "
                    "and is not understood"
                )
