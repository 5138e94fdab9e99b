"""`Grid`: where the tokens of an image or a video lie."""

import math
from collections.abc import Iterable, Mapping

import msgspec


class Grid(msgspec.Struct, frozen=True):
    """The name of each axis and the coordinates on it, in the order of the rows of `positions`.

    A token has one coordinate from each axis. Fractional coordinates are exact in float32.
    """

    coordinates: tuple[tuple[float, ...], ...]
    names: tuple[str, ...]

    @classmethod
    def of(cls, axes: Mapping[str, Iterable[float]]) -> "Grid":
        return cls(tuple(map(tuple, axes.values())), tuple(axes))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.coordinates))

    @property
    def tokens(self) -> int:
        return math.prod(self.shape)

    @property
    def reach(self) -> int:
        """The whole number just above every coordinate: the rows that a table would need."""
        return math.floor(max(map(max, self.coordinates))) + 1

    def describe(self) -> str:
        sizes = " × ".join(map(str, self.shape))
        ranges = [
            f"{name} {min(axis):.4g} to {max(axis):.4g}"
            for name, axis in zip(self.names, self.coordinates, strict=True)
        ]
        return f"{sizes}: {', '.join(ranges)}"
