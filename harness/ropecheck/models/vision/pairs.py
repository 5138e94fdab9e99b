"""How a head's pairs are shared among the axes, and which frequency each pair gets."""

from collections.abc import Sequence
from typing import NamedTuple

from ropecheck.core.errors import InputError
from ropecheck.core.spec import Pairing, RopeSpec


class Pair(NamedTuple):
    """A pair of channels, which turns by theta ** -exponent for each step along `axis`."""

    axis: int
    exponent: float


def axis_pairs(axis: int, channels: int) -> list[Pair]:
    """The pairs of a one-dimensional rotation of this width."""
    if channels <= 0 or channels % 2:
        raise InputError(f"an axis would rotate {channels} channels, which are not whole pairs")
    return [Pair(axis, channel / channels) for channel in range(0, channels, 2)]


def in_bands(widths: Sequence[int]) -> list[Pair]:
    """One axis after another, each rotated on its own over that many channels."""
    return [pair for axis, channels in enumerate(widths) for pair in axis_pairs(axis, channels)]


def alternating(*axes: list[Pair]) -> list[Pair]:
    """The first pair of each axis, then the second of each, and so on."""
    return [pair for group in zip(*axes, strict=True) for pair in group]


def even_then_odd(channels: int) -> list[Pair]:
    """As Pixtral: axis 0 has the whole head's even frequencies, and axis 1 the odd ones."""
    return axis_pairs(0, channels)[0::2] + axis_pairs(1, channels)[1::2]


def grid_spec(head_dim: int, pairs: Sequence[Pair], theta: float, pairing: Pairing) -> RopeSpec:
    return RopeSpec(
        head_dim=head_dim,
        rotary_dim=2 * len(pairs),
        pairing=pairing,
        theta=theta,
        axes=tuple(pair.axis for pair in pairs),
        exponents=tuple(pair.exponent for pair in pairs),
    )
