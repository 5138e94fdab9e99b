"""`Grid`: where the tokens of an image or a video lie."""

import math

import msgspec


class Grid(msgspec.Struct, frozen=True):
    """The coordinates on each axis, in the order of the rows of `positions`.

    A token has one coordinate from each axis. Fractional coordinates are exact in float32.
    """

    coordinates: tuple[tuple[float, ...], ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.coordinates))

    @property
    def tokens(self) -> int:
        return math.prod(self.shape)

    @property
    def fractional(self) -> bool:
        return any(value != int(value) for axis in self.coordinates for value in axis)

    def describe(self) -> str:
        sizes = " × ".join(map(str, self.shape))
        ranges = ", ".join(f"{min(axis):.6g} to {max(axis):.6g}" for axis in self.coordinates)
        return f"{sizes} ({ranges})"
