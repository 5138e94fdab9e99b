"""Each element's score, in numpy. This is the definition, which tests hold the C scorer to.

Use it under `np.errstate(all="ignore")`: input that is not finite is part of the job.
"""

import math
from typing import NamedTuple

import numpy as np

from ropecheck import oracle
from ropecheck.cases.observation import Observation
from ropecheck.core.arrays import FORMATS, Array, Floats
from ropecheck.judge.channels import is_fused
from ropecheck.judge.ulp import UNBOUNDED_ULP, ulp_distance
from ropecheck.judge.yardstick import UNCHECKED, Scores, Yardstick

# Small enough that a block's float64 temporaries stay in the cache.
_BLOCK_ELEMENTS = 1 << 15
# An angle that may be off by this many radians shows nothing.
_LOST_ANGLE = 0.5


class Elements(NamedTuple):
    """Each is `[tokens, heads, head_dim]`.

    Attributes:
        scores: never NaN. They are 0 in a channel that is passed through.
        checked: where the budget checks the value, and not only its pair's length.
        pair_ulps: the distance from what was due, in ULP of the pair's length.
    """

    scores: Floats
    checked: Array
    pair_ulps: Floats


def exact_output(observation: Observation, name: str) -> Floats:
    x, positions = observation.before[name], observation.positions
    return oracle.exact_output(observation.spec, name, x, positions, tables=observation.tables)


def score_elements(observation: Observation, name: str, yardstick: Yardstick) -> Elements:
    spec, stored = observation.spec, observation.after[name]
    got = stored.astype(np.float64)
    exact = exact_output(observation, name)
    due = exact if yardstick.target is None else yardstick.target.astype(np.float64)
    # For each output element, the length that its pair should have.
    if is_fused(spec, name):
        length = _pair_lengths(exact, observation, output=True)
    else:
        x = observation.before[name].astype(np.float64)
        length = _pair_lengths(x, observation, output=False) * oracle.magnitude(spec)
    pair_ulps = np.abs(got - due) / _spacing(length, observation.dtype)

    checked = np.ones(got.shape, bool)
    if yardstick.metric in ("ulp", "pair-ulp"):
        assert yardstick.target is not None
        ulps = ulp_distance(stored, yardstick.target)
        apart = ulps if yardstick.metric == "ulp" else np.where(ulps == 0, 0, pair_ulps)
        scores: Floats = np.where(ulps == UNBOUNDED_ULP, np.inf, apart)
    elif is_fused(spec, name):
        scores, checked = _against_fused_budget(observation, name, yardstick, due, length)
    else:
        scores, checked = _against_budget(observation, name, yardstick, due, length)
    scores = np.where(np.isnan(scores), np.inf, scores)
    if not is_fused(spec, name):
        rotated = np.zeros(spec.head_dim, bool)
        rotated[spec.rotary_offset : spec.rotary_offset + spec.rotary_dim] = True
        scores, checked = np.where(rotated, scores, 0), checked & rotated
    return Elements(scores, checked, np.where(np.isnan(pair_ulps), np.inf, pair_ulps))


def _against_budget(
    observation: Observation, name: str, yardstick: Yardstick, due: Floats, length: Floats
) -> tuple[Floats, Array]:
    spec, got = observation.spec, observation.after[name].astype(np.float64)
    shared, rounding = yardstick.metric == "shared", yardstick.rounding(observation)
    angle = np.zeros((observation.tokens, 1, spec.head_dim))
    if observation.tables is None:
        of_pairs = oracle.angle_budget(spec, observation.positions, yardstick.profile, shared)
        for channels in spec.as_rotation().channels(output=True):
            angle[:, 0, channels] = of_pairs
    sides = 2 if shared else 1
    steady = sides * (length * rounding.length + rounding.floor)
    bound = steady + length * angle * (1 + rounding.value)
    of_value = sides * rounding.value
    scores = np.abs(got - due) / (bound + of_value * np.abs(due))

    headroom = 1 + 2 * (rounding.length + rounding.value)
    in_range = length * headroom <= FORMATS[observation.dtype].largest
    # A zero pair stays zero at any angle, so it shows nothing where others show nothing.
    checked = in_range & (angle < _LOST_ANGLE) & ((bound <= length / 2) | (length == 0))

    # Where the angle is lost, a rotation still keeps the length, and cannot mend a NaN.
    got_length = _pair_lengths(got, observation, output=True)
    kept = np.abs(got_length - length) / (math.sqrt(2) * steady + of_value * length)
    mended = ~np.isfinite(length) & np.isfinite(got_length)
    otherwise = np.where(in_range, np.where(kept <= 1, 0, kept), np.where(mended, np.inf, 0))
    return np.where(checked, scores, otherwise), checked


def _against_fused_budget(
    observation: Observation, name: str, yardstick: Yardstick, due: Floats, length: Floats
) -> tuple[Floats, Array]:
    bound = oracle.output_bound(
        observation.spec,
        name,
        observation.before[name],
        observation.positions,
        yardstick.profile,
        shared=yardstick.metric == "shared",
        tables=observation.tables,
    )
    bound = bound + observation.input_error * length + observation.input_noise
    checked = np.isfinite(bound)
    error = np.abs(observation.after[name].astype(np.float64) - due)
    return np.where(checked, error / bound, 0), checked


def _pair_lengths(values: Floats, observation: Observation, *, output: bool) -> Floats:
    """Each pair's length, in both of its output channels. Other channels have their own size."""
    layout = observation.spec.as_rotation()
    first, second = (values[..., channels] for channels in layout.channels(output=output))
    lengths = np.abs(values)
    for channels in layout.channels(output=True):
        # Any float32 can be squared in float64, so this needs none of hypot's slow care.
        lengths[..., channels] = np.sqrt(first * first + second * second)
    return lengths


def _spacing(length: Floats, dtype: str) -> Floats:
    form = FORMATS[dtype]
    clipped = np.clip(np.nan_to_num(length), form.smallest_normal, form.largest)
    spacing: Floats = np.ldexp(1.0, np.frexp(clipped)[1] - form.precision)
    return spacing


def score_by_definition(
    observation: Observation, name: str, yardstick: Yardstick, rows: Array, row_count: int
) -> Scores:
    """`rows` is each token's row of the cells."""
    spec = observation.spec
    first, second = spec.as_rotation().channels(output=True)
    scored = slice(spec.rotary_offset, spec.rotary_offset + spec.rotary_dim)
    if is_fused(spec, name):
        scored = slice(None)
    by_token, cells = np.empty(observation.tokens), np.full((row_count, spec.pairs), UNCHECKED)
    over = unchecked = 0
    any_checked, pair_ulp = False, 0.0
    size = max(1, _BLOCK_ELEMENTS // observation.before[name][0].size)
    for start in range(0, observation.tokens, size):
        tokens = slice(start, start + size)
        found = score_elements(observation.take(tokens), name, yardstick.take(tokens))
        scores = np.where(~found.checked & (found.scores == 0), UNCHECKED, found.scores)
        by_token[tokens] = scores[..., scored].max(axis=(1, 2))
        by_pair = np.maximum(scores[..., first], scores[..., second]).max(axis=1)
        np.maximum.at(cells, rows[tokens], by_pair)
        over += int(np.count_nonzero(scores > yardstick.limit))
        unchecked += int(np.count_nonzero(scores[..., scored] == UNCHECKED))
        any_checked |= bool(found.checked.any())
        pair_ulp = max(pair_ulp, float(found.pair_ulps.max(where=found.checked, initial=0)))
    return Scores(yardstick, by_token, cells, over, unchecked, any_checked, pair_ulp)
