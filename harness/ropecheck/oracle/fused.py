"""The exact output of a whole operation, with its norm and query scale, and its error bound."""

import math
from typing import NamedTuple

import numpy as np

from ropecheck.core.arrays import FORMATS, Array, Floats, Positions
from ropecheck.core.profile import Profile
from ropecheck.core.spec import Norm, QueryScale, RopeSpec
from ropecheck.oracle.budget import narrowing, rounding_budget
from ropecheck.oracle.drift import EPS, angle_budget
from ropecheck.oracle.frequencies import magnitude
from ropecheck.oracle.rotation import Tables, exact_rotation

# Below this, float32 finds exactly how many whole lengths lie before a position.
_EXACT_QUOTIENTS = 2**23
# The count's rounding, a logarithm (2), beta, a product, a sum, and the product with q.
_OF_QUERY_SCALE = 7
# An element shows nothing once its bound is this share of its pair's length.
_LOST = 0.5
# The bound of a channel that must not change, so that an error can be divided by it.
_TINY = 1e-200


def exact_output(
    spec: RopeSpec, name: str, x: Array, positions: Positions, *, tables: Tables | None = None
) -> Floats:
    """What tensor `name`, "q" or "k", should become; float64 `[tokens, heads, head_dim]`.

    `tables` that a port was given count as exact.
    """
    norm = spec.norm
    with np.errstate(all="ignore"):
        y = x.astype(np.float64)
        if norm and norm.order == "before":
            y = y * _norm_scale(norm, y) * norm.weight(name)
        y = exact_rotation(spec, y, positions, tables)
        if norm and norm.order == "after":
            y = y * _norm_scale(norm, y) * norm.weight(name)
        if spec.query_scale and name == "q":
            y = y * query_factors(spec.query_scale, positions)[:, None, None]
    return y


def query_factors(scale: QueryScale, positions: Positions) -> Floats:
    """What q is multiplied by at each position; `[tokens]`."""
    counted = np.maximum(positions.astype(np.float64) + scale.offset, 0)
    factors: Floats = 1 + scale.beta * np.log1p(counted // scale.length)
    return factors


def _norm_scale(norm: Norm, x: Floats) -> Floats:
    scale: Floats = (np.mean(x * x, axis=-1, keepdims=True) + norm.eps) ** -0.5
    return scale


class _Stage(NamedTuple):
    """A tensor on its way: each field is `[tokens, heads, head_dim]`.

    `size` is the length of an element's pair, or its own size outside the rotated block. Of the
    two errors, `of_angle` turns a pair and so leaves a head's length alone; `error` is the rest.
    """

    value: Floats
    size: Floats
    error: Floats
    of_angle: Floats

    def times(self, factor: Floats) -> "_Stage":
        gain = np.abs(factor)
        return _Stage(self.value * factor, *(part * gain for part in self[1:]))


def output_bound(
    spec: RopeSpec,
    name: str,
    x: Array,
    positions: Positions,
    profile: Profile,
    shared: bool = False,
    *,
    tables: Tables | None = None,
) -> Floats:
    """How far each element may be from `exact_output`; always above 0, and of the shape of `x`.

    It is infinite where nothing can be checked. With `shared` it is the distance from another
    evaluation that has the same unscaled frequencies.
    """
    dtype, norm = x.dtype.name, spec.norm
    scale = spec.query_scale if name == "q" else None
    angles = angle_budget(spec, positions, profile, shared)
    if tables is not None:
        angles = np.zeros_like(angles)
    with np.errstate(all="ignore"):
        value = x.astype(np.float64)
        stage = _Stage(value, np.abs(value), np.zeros_like(value), np.zeros_like(value))
        if norm and norm.order == "before":
            stage = _normalised(stage, norm, name, dtype, profile)
        turned = exact_rotation(spec, stage.value, positions, tables)
        stage = _rotated(stage, turned, spec, angles, dtype, profile)
        if norm and norm.order == "after":
            stage = _normalised(_handed_on(stage, dtype, profile), norm, name, dtype, profile)
        if scale:
            stage = _scaled(_handed_on(stage, dtype, profile), scale, positions, dtype, profile)

        stage = _stored(stage, dtype, profile)
        bound = stage.error * (2 if shared else 1) + stage.of_angle
        is_checked = (bound <= _LOST * stage.size) | ((stage.size == 0) & np.isfinite(bound))
    bound = np.where(is_checked, bound, np.inf)
    if norm is None and scale is None:
        bound[..., : spec.rotary_offset] = bound[..., spec.rotary_offset + spec.rotary_dim :] = 0
    return np.where(np.isfinite(stage.size), np.maximum(bound, _TINY), np.inf)


def _has_narrow_steps(dtype: str, profile: Profile) -> bool:
    return dtype != "float32" and profile.narrow in ("products", "mscale")


def _step(dtype: str, profile: Profile) -> tuple[float, float]:
    """What holding a value between two steps loses, beyond float32's own rounding."""
    held = dtype if _has_narrow_steps(dtype, profile) else "float32"
    return narrowing(held, profile).share, _underflow(held, profile)


def _underflow(dtype: str, profile: Profile) -> float:
    if profile.flush == "off":
        return narrowing(dtype, profile).outright
    return FORMATS[dtype].smallest_normal


def _handed_on(stage: _Stage, dtype: str, profile: Profile) -> _Stage:
    """A kernel that is not fused stores the result of each stage."""
    return _stored(stage, dtype, profile) if _has_narrow_steps(dtype, profile) else stage


def _stored(stage: _Stage, dtype: str, profile: Profile) -> _Stage:
    roundoff = narrowing(dtype, profile).share
    most = np.abs(stage.value) + stage.error + stage.of_angle
    error = stage.error + most * roundoff + _underflow(dtype, profile)
    may_overflow = ~(stage.size + 2 * error <= FORMATS[dtype].largest)
    return stage._replace(error=np.where(may_overflow, np.inf, error))


def _rotated(
    stage: _Stage, turned: Floats, spec: RopeSpec, angles: Floats, dtype: str, profile: Profile
) -> _Stage:
    m, layout = magnitude(spec), spec.as_rotation()
    rounding = rounding_budget(spec, dtype, profile)
    length, carried = m * _pair_lengths(stage.value, layout), m * _pair_lengths(stage.error, layout)
    error = carried + (length + carried) * rounding.length + rounding.floor
    result = _Stage(turned, *(part.copy() for part in stage[1:]))
    for channels in layout.channels(output=True):
        result.size[..., channels] = length
        result.error[..., channels] = error
        result.of_angle[..., channels] = (length + carried) * angles[:, None]
    return result


def _pair_lengths(x: Floats, layout: RopeSpec) -> Floats:
    # These squares fit float64, so they need none of hypot's slow care.
    x0, x1 = (x[..., channels] for channels in layout.channels())
    lengths: Floats = np.sqrt(x0 * x0 + x1 * x1)
    return lengths


def _normalised(stage: _Stage, norm: Norm, name: str, dtype: str, profile: Profile) -> _Stage:
    head_dim = stage.value.shape[-1]
    roundoff, underflow = _step(dtype, profile)
    scale, weight = _norm_scale(norm, stage.value), np.array(norm.weight(name))
    # The input can be flushed, and the mean square takes that on with every earlier error.
    earlier = stage.error + (0 if profile.flush == "off" else _underflow(dtype, profile))
    moved = np.sqrt(np.mean(earlier * earlier, axis=-1, keepdims=True)) * scale
    # Under the root, which halves them: the squares and their sum in any order (head_dim), the
    # mean (2) and eps (2). Then the reciprocal root (4) and two products (2).
    share = ((head_dim + 4) / 2 + 6) * EPS + 2 * roundoff + moved / (1 - moved)
    squares = np.sum(stage.value * stage.value, axis=-1, keepdims=True)
    is_sound = (moved < _LOST) & (2 * squares < FORMATS["float32"].largest)

    result = stage._replace(error=earlier).times(scale * weight)
    most = np.abs(result.value) + result.error + result.of_angle
    # Either product can come first and underflow, and the other then multiplies what was lost.
    floor = underflow * (1 + np.maximum(scale, np.abs(weight)))
    error = result.error + most * share * (1 + 3 * roundoff) + floor
    return result._replace(error=np.where(is_sound, error, np.inf))


def _scaled(
    stage: _Stage, scale: QueryScale, positions: Positions, dtype: str, profile: Profile
) -> _Stage:
    factors = query_factors(scale, positions)
    # Far out, three roundings can carry a position over the end of a length.
    at = positions.astype(np.float64)
    slack = np.where(at >= _EXACT_QUOTIENTS, 3 * EPS * at, 0)
    doubt = query_factors(scale, at + slack) - query_factors(scale, at - slack)
    share = _OF_QUERY_SCALE * EPS + doubt / factors
    if profile.narrow != "result":
        share += narrowing(dtype, profile).share  # the factor is held as the tables are
    result = stage.times(factors[:, None, None])
    # The factor may come before the rotation, where its product's error acts on the whole pair.
    roundoff, underflow = _step(dtype, profile)
    most = result.size + result.error + result.of_angle
    error = result.error + most * (share[:, None, None] + roundoff) + math.sqrt(2) * underflow
    return result._replace(error=error)
