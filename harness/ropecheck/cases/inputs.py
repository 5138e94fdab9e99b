"""Input values that are the same bits on every machine and with every numpy.

They are computed from PCG64's raw stream, which numpy promises never to change, using only integer
arithmetic and correctly rounded operations. numpy makes no such promise for its distributions.
"""

import hashlib
import math
from collections.abc import Callable
from typing import Literal

import numpy as np

from ropecheck.core.arrays import FORMATS, Array, Floats, Positions, numpy_dtype
from ropecheck.core.spec import RopeSpec
from ropecheck.reference import Plan

InputKind = Literal["normal", "wide", "basis", "cancel", "small", "subnormal", "nonfinite"]
Shape = tuple[int, int, int]
# Larger arrays repeat. A prime period keeps any two heads and nearby tokens different.
PERIOD = 262_139


class Stream:
    """Random numbers from a text seed."""

    def __init__(self, seed: str) -> None:
        self._bits = np.random.PCG64(int.from_bytes(hashlib.sha256(seed.encode()).digest()))

    def _raw(self, count: int) -> Array:
        return np.asarray(self._bits.random_raw(count))

    def integers(self, low: int, high: int, shape: tuple[int, ...]) -> Positions:
        """From `low` up to, but not including, `high`."""
        drawn = self._raw(math.prod(shape)) % np.uint64(high - low)
        return drawn.astype(np.int64).reshape(shape) + low

    def shuffled(self, values: Positions) -> Positions:
        return values[np.argsort(self._raw(len(values)), kind="stable")]

    def normal(self, shape: tuple[int, ...]) -> Array:
        """float32, close to standard normal: the sum of twelve uniform numbers."""
        count = min(math.prod(shape), PERIOD)
        total = sum(self._raw(count) >> np.uint64(16) for _ in range(12))
        values = np.ldexp(np.asarray(total, np.float64), -48) - 6
        return np.resize(values.astype(np.float32), shape)


def _normal(stream: Stream, shape: Shape, *_: object) -> Array:
    return stream.normal(shape)


def _scaled(stream: Stream, shape: Shape, lowest: int, highest: int) -> Floats:
    exponents = stream.integers(lowest, highest + 1, shape).astype(np.int32)
    scaled: Floats = np.ldexp(stream.normal(shape).astype(np.float64), exponents)
    return scaled


def _wide(stream: Stream, shape: Shape, dtype: str, *_: object) -> Array:
    reach = FORMATS[dtype].max_exponent * 3 // 4
    return _scaled(stream, shape, -reach, reach)


def _small(stream: Stream, shape: Shape, *_: object) -> Array:
    """Heads whose mean square is from 6e-8 to 2e-4, around the usual eps of a norm."""
    exponents = stream.integers(-12, -5, (*shape[:2], 1)).astype(np.int32)
    return np.asarray(np.ldexp(stream.normal(shape), exponents))


def _subnormal(stream: Stream, shape: Shape, dtype: str, *_: object) -> Array:
    form = FORMATS[dtype]
    return _scaled(stream, shape, form.min_exponent - form.precision, form.min_exponent + 2)


def _basis(stream: Stream, shape: Shape, *_: object) -> Array:
    """One channel of each head is 1. Consecutive heads go through all the channels."""
    tokens, heads, head_dim = shape
    channels = np.resize(stream.shuffled(np.arange(head_dim)), (tokens, heads, 1))
    return np.asarray(channels == np.arange(head_dim), np.float32)


def _cancel(stream: Stream, shape: Shape, _: str, spec: RopeSpec, positions: Positions) -> Array:
    """Pairs that rotate onto an axis: one output should be 0, so it is pure rounding error."""
    values, rotation = stream.normal(shape), spec.as_rotation()
    cos, sin = (table[:, None, :] for table in Plan(rotation).tables(positions))
    first, second = rotation.channels()
    length, cancels_y0 = values[..., first].copy(), values[..., second] > 0
    values[..., first] = length * np.where(cancels_y0, sin, cos)
    values[..., second] = length * np.where(cancels_y0, cos, -sin)
    return values


def _nonfinite(stream: Stream, shape: Shape, dtype: str, *_: object) -> Array:
    largest = FORMATS[dtype].largest
    special = np.array([np.nan, np.inf, -np.inf, 0.0, -0.0, largest, -largest], np.float32)
    choice = stream.integers(0, 4 * len(special), shape)
    return np.where(choice < len(special), special[choice % len(special)], stream.normal(shape))


_KINDS: dict[InputKind, Callable[[Stream, Shape, str, RopeSpec, Positions], Array]] = {
    "normal": _normal,
    "wide": _wide,
    "basis": _basis,
    "cancel": _cancel,
    "small": _small,
    "subnormal": _subnormal,
    "nonfinite": _nonfinite,
}


def make_input(
    kind: InputKind, stream: Stream, spec: RopeSpec, positions: Positions, heads: int, dtype: str
) -> Array:
    """`[tokens, heads, head_dim]` of `dtype`."""
    shape = (positions.shape[-1], heads, spec.head_dim)
    values = _KINDS[kind](stream, shape, dtype, spec, positions).astype(np.float32, copy=False)
    with np.errstate(over="ignore"):
        return values.astype(numpy_dtype(dtype), copy=False)
