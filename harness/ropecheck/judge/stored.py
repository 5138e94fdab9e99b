"""The interval test for keys that were stored in 8 bits or fewer, and read back.

A stored key is right if some value within the budget of the exact result rounds to its code. So
each one is replaced by the value nearest to its target that has the same code, and that value is
scored as any output is.
"""

from dataclasses import replace

import numpy as np

from ropecheck import oracle
from ropecheck.cases.observation import Observation
from ropecheck.core.arrays import FORMATS, Array, Floats
from ropecheck.core.profile import Profile
from ropecheck.core.storage import BLOCK_STEPS, codes_of
from ropecheck.core.stored_range import StoredRange, may_be_stored, stored_range

# From about this error in radians, the budget checks only the length of a pair.
_LOST_ANGLE = 0.45
# A coarse grid lies on finer ones, so the coarsest is tried first.
_COARSEST_FIRST = ("q4_0", "e5m2", "e4m3", "e4m3fnuz", "q8_0", "int8")
# With fewer values, or fewer distinct ones, some scale may fit by chance.
_FEWEST_VALUES, _FEWEST_DISTINCT = 64, 8
# The grid is looked for in this many values at most.
_SAMPLE_VALUES = 1 << 14


def before_storing(
    observation: Observation, name: str, target: Array | None = None, profile: Profile | None = None
) -> Observation:
    """`observation` with the best outputs that could have been stored as those of tensor `name`.

    `target` is what they are compared with: by default, the exact result. With the `profile` of a
    budget, a pair whose angle that budget cannot check gets the best length instead.
    """
    if not observation.is_quantised(name):
        return observation
    got, bounds = observation.after[name], observation.stored_range
    if bounds is None:
        return replace(observation, stored_as=None)
    if target is None:
        x, positions, tables = observation.before[name], observation.positions, observation.tables
        target = oracle.exact_output(observation.spec, name, x, positions, tables=tables)
    with np.errstate(all="ignore"):
        due = target.astype(np.float64)
        # A value past the format's range may be cast to NaN or infinity.
        overflowed = np.where(np.abs(due) >= bounds.overflow, due, got)
        nearest = due.clip(bounds.low, bounds.high)
        if profile is not None and observation.tables is None:
            _fit_lengths(nearest, due, bounds, observation, profile)
        best = np.where(np.isfinite(got), nearest, overflowed)
        best = np.where(_cannot_be_stored(observation, due), due, best)
        outputs = best.astype(np.float32).astype(got.dtype)
    return replace(observation, after={**observation.after, name: outputs}, stored_as=None)


def _fit_lengths(
    best: Floats, due: Floats, bounds: StoredRange, observation: Observation, profile: Profile
) -> None:
    """Where the angle is lost, move each pair of `best` within its range to its due length."""
    spec = observation.spec.as_rotation()
    is_lost = oracle.angle_budget(spec, observation.positions, profile)[:, None] >= _LOST_ANGLE
    if not is_lost.any():
        return
    members = spec.channels(output=True)
    square = sum(due[..., each] ** 2 for each in members)
    ranges = [(bounds.low[..., each], bounds.high[..., each]) for each in members]
    least = [np.clip(0, low, high) ** 2 for low, high in ranges]
    most = [np.minimum(np.maximum(low**2, high**2), square) for low, high in ranges]
    share = np.nan_to_num((square - sum(least)) / (sum(most) - sum(least))).clip(0, 1)
    for each, low, high in zip(members, least, most, strict=True):
        fitted = np.copysign(np.sqrt(low + share * (high - low)), observation.after["k"][..., each])
        best[..., each] = np.where(is_lost, fitted, best[..., each])


def _cannot_be_stored(observation: Observation, due: Array) -> Array:
    """The tokens with a value that spoils the scale of its neighbours; `[tokens, 1, 1]`."""
    assert observation.stored_as is not None
    largest = FORMATS[observation.dtype].largest
    if observation.stored_as in BLOCK_STEPS:
        largest = FORMATS["float16"].largest * codes_of(observation.stored_as).largest
    return np.asarray(~(np.abs(due) <= largest).all(axis=(1, 2), keepdims=True))


def grid_formats(values: Array) -> list[str]:
    """The formats whose grid `values`, `[tokens, heads, head_dim]`, lie on; the coarsest first."""
    sample = values[:: 1 + values.size // _SAMPLE_VALUES]
    sample = sample[np.isfinite(sample).all(axis=(1, 2))]
    likely = [name for name in _COARSEST_FIRST if may_be_stored(sample, name)]
    if not likely:
        return []
    sizes = np.abs(sample[sample != 0].astype(np.float32))
    if sizes.size < _FEWEST_VALUES or len(np.unique(sizes)) < _FEWEST_DISTINCT:
        return []
    return [name for name in likely if stored_range(sample, name) is not None]
