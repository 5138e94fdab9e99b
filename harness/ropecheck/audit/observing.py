"""From one layer's keys to an observation, with how well the rotation's input is known.

The first token is at position 0, and stands for the input of all. Two things show whether the
others really had that input. Their values are not rotated, and so are equal if it was. And a
rotation keeps the length of each pair, so any change in those lengths is the noise itself.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ropecheck import oracle
from ropecheck.audit.engine import Attended
from ropecheck.cases.observation import Observation
from ropecheck.core.arrays import FORMATS, Array, Floats, numpy_dtype
from ropecheck.core.spec import RopeSpec

# The key at position 0 was itself rounded: with the magnitude, in a product and in the cache.
_ROUNDINGS = 3
# Noise is as large across a pair as along it. This allows for the worst being across.
_NOISE_MARGIN = 3
# Keys and values are sums over the same hidden state, so their noise is alike within this factor.
_KEYS_TO_VALUES = 50
# What another order of float32 sums can do to a key though no value shows it, as a share.
_SUMMATION_NOISE = 2.0**-22
# With more noise than this share of a typical pair's length, few pairs would be checked at all.
_MOST_NOISE = 0.25
# These apply a norm with weights after the rotation, which rightly changes the pairs' lengths.
NORM_AFTER_ROTATION = ("hunyuan",)


class Sighting(NamedTuple):
    """
    Attributes:
        observation: with the allowance for the noise in its input.
        noise: how much of that allowance is beyond rounding, as a share of a typical pair's length.
    """

    observation: Observation
    noise: float

    @property
    def is_known(self) -> bool:
        return self.noise <= _MOST_NOISE

    @property
    def is_exact(self) -> bool:
        return self.noise <= _SUMMATION_NOISE

    def taken_as_exact(self) -> "Sighting":
        floor = self.observation.input_noise * _SUMMATION_NOISE / self.noise
        return Sighting(replace(self.observation, input_noise=floor), _SUMMATION_NOISE)


def observe(
    attended: Attended, spec: RopeSpec, positions: Array, *, keeps_lengths: bool = True
) -> Sighting | None:
    """None if the first token is all zero or not finite, and so shows no input.

    `keeps_lengths`: nothing but the rotation comes between the layer's input and its cache.
    """
    after = {"k": attended.k} if attended.q is None else {"q": attended.q, "k": attended.k}
    after = _narrowed(after)
    if not all(np.isfinite(x[0].astype(np.float32)).all() and x[0].any() for x in after.values()):
        return None
    rounding = _ROUNDINGS * FORMATS[after["k"].dtype.name].roundoff
    change = _change_of_values(attended) if keeps_lengths else None
    least, most = (0, math.inf) if change is None else (change, _KEYS_TO_VALUES * change)
    shares, sizes = [], []
    for name, x in after.items():
        exact = x.astype(np.float64)
        if name == "q" and spec.query_scale:
            exact /= oracle.query_factors(spec.query_scale, positions)[:, None, None]
        typical = math.sqrt(2 * np.mean(exact[0] ** 2))
        seen = _NOISE_MARGIN * _change_of_lengths(exact, spec, rounding, typical) / typical
        shares.append(max(min(seen, most), least, _SUMMATION_NOISE))
        sizes.append(shares[-1] * typical)
    observation = Observation(
        spec=spec,
        positions=positions,
        before={name: np.repeat(x[:1], len(x), axis=0) for name, x in after.items()},
        after=after,
        input_error=rounding,
        input_noise=max(sizes),
    )
    return Sighting(observation, max(shares))


def _narrowed(tensors: dict[str, Array]) -> dict[str, Array]:
    """In one type: the narrowest that holds them, since numpy makes float32 of bfloat16."""
    with np.errstate(over="ignore", invalid="ignore"):
        for name in ("bfloat16", "float16"):
            narrow = {key: x.astype(numpy_dtype(name)) for key, x in tensors.items()}
            if any(np.array_equal(narrow[key], x, equal_nan=True) for key, x in tensors.items()):
                return {key: np.ascontiguousarray(x) for key, x in narrow.items()}
    return {key: np.ascontiguousarray(x, np.float32) for key, x in tensors.items()}


def _change_of_values(attended: Attended) -> float | None:
    """How far any token's values are from the first one's, as a share; None if they cannot tell."""
    # DeepSeek-V4's values are its keys.
    if attended.v is None or not attended.v[0].any() or np.array_equal(attended.v, attended.k):
        return None
    values = attended.v.reshape(len(attended.v), -1).astype(np.float64)
    changes = np.linalg.norm(values - values[0], axis=1) / np.linalg.norm(values[0])
    return float(changes.max()) if np.isfinite(changes).all() else None


def _change_of_lengths(x: Floats, spec: RopeSpec, rounding: float, typical: float) -> float:
    """The most that a pair's length changes beyond its rounding.

    An engine that pairs the wrong channels keeps the lengths of its own pairs. That is a fault and
    no noise, so where the change is large the other usual pairings are tried as well.
    """
    x = x[np.isfinite(x).all(axis=(1, 2))]
    change = _change_under(x, spec, rounding)
    if _NOISE_MARGIN * change <= _MOST_NOISE * typical / 2:
        return change
    others = (
        RopeSpec(head_dim=spec.head_dim, rotary_dim=width, rotary_offset=offset, pairing=pairing)
        for width in {spec.rotary_dim, *_usual_widths(spec.head_dim)}
        for offset in {0, spec.head_dim - width}
        for pairing in ("half", "interleaved")
    )
    return min(change, *(_change_under(x, other, rounding) for other in others))


def _usual_widths(head_dim: int) -> set[int]:
    widths = {head_dim * eighths // 8 for eighths in (1, 2, 4, 6, 8)}
    return {width for width in widths if width and width % 2 == 0}


def _change_under(x: Floats, spec: RopeSpec, rounding: float) -> float:
    first, second = spec.channels()
    lengths = np.hypot(x[..., first], x[..., second])
    of_pairs = np.abs(lengths - lengths[0]) - rounding * lengths[0]
    rest = np.delete(x, np.s_[spec.rotary_offset : spec.rotary_offset + spec.rotary_dim], axis=-1)
    of_rest = np.abs(rest - rest[0]) - rounding * np.abs(rest[0])
    return float(max(of_pairs.max(initial=0), of_rest.max(initial=0)))
