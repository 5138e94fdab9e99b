"""The pairs that a bias is fitted to, as complex numbers, and the `Bias` that comes of it."""

import math
from typing import Literal, NamedTuple

import numpy as np

from ropecheck import oracle
from ropecheck.cases.observation import Observation
from ropecheck.core.arrays import FORMATS, Array, Floats, bits, numpy_dtype
from ropecheck.core.profile import ROUNDED, Profile
from ropecheck.core.spec import RopeSpec
from ropecheck.oracle.budget import sine_error

# Standard errors that a mean may be off by chance. A normal mean gets that far once in 4e11.
CHANCE = 7
# With fewer independent samples a standard error is itself too uncertain, and nothing is claimed.
FEWEST_SAMPLES = 64
# Rounding has a small bias of its own where cos is next to 1.
GAIN_SLACK = 0.1
# A table's rounding depends on the angle alone, so all pairs at one angle are one sample.
ANGLE_BINS = 256
# What sets the floor of a pair's error, and the error of its float32 angle.
WIDEST = Profile(math="fast-sine", frequency="iterated", flush="on", narrow="mscale")


class Bias(NamedTuple):
    """
    Attributes:
        kind: `gain` is on the length of every pair, `pair-gain` on that of `pair`, and
            `token-gain` on all of `token`. `drift` is on the frequency of `pair`. `scatter` is
            more noise in `pair` or `token` than storage can make.
        size: as a share, so 0.002 is 0.2% too large. For `scatter`, the same as `score`.
        score: its excess over what rounding explains, as a multiple of what chance does.
    """

    kind: Literal["gain", "pair-gain", "token-gain", "drift", "scatter"]
    size: float
    score: float
    pair: int | None = None
    token: int | None = None


class Sample(NamedTuple):
    """Each is `[heads of all tokens, pairs]`. `floor` is a share of the pair's length."""

    x: Array
    table: Array
    got: Array
    floor: Floats
    usable: Array

    def error(self, got: Array | None = None) -> Array:
        relative = (self.got if got is None else got) / (self.x * self.table) - 1
        return np.where(self.usable, relative, 0)


def truncated_to(values: Array, dtype: str) -> Array:
    spare_bits = FORMATS["float32"].precision - FORMATS[dtype].precision
    return (bits(values.astype(np.float32)) >> spare_bits << spare_bits).view(np.float32)


def stored_in(values: Array, dtype: str) -> Array:
    return values.astype(np.float32).astype(numpy_dtype(dtype)).astype(np.float32)


def angle_bins(table: Array) -> Array:
    """Which of `ANGLE_BINS` parts of a quarter turn each entry's angle lies in."""
    quarters = np.nan_to_num(np.angle(table)) / (math.pi / 2)
    return np.asarray(np.floor(quarters * ANGLE_BINS).astype(np.int64) % ANGLE_BINS)


def sample_pairs(
    observation: Observation, name: str, pairs: Array, profile: Profile = ROUNDED
) -> Sample:
    spec, dtype = observation.spec, observation.dtype
    x = as_complex(observation.before[name], spec, pairs, output=False)
    got = as_complex(observation.after[name], spec, pairs, output=True)
    if observation.tables is None:
        # A float64 angle is good to far less than v at any position that the budget can check.
        steps = oracle.pair_positions(spec, observation.positions) * spec.direction
        angle = (steps * oracle.frequencies(spec))[:, pairs]
        cos, sin = (oracle.magnitude(spec) * part(angle) for part in (np.cos, np.sin))
    else:
        cos, sin = (table[:, pairs] for table in observation.tables)
    table = cos - 1j * sin if spec.op == "backward" else cos + 1j * sin
    table = np.repeat(table, observation.before[name].shape[1], axis=0)

    form, length = FORMATS[dtype], np.abs(x * table)
    floor = oracle.rounding_budget(spec, dtype, WIDEST).floor / length
    usable = np.isfinite(got) & (floor <= form.roundoff) & (2 * length <= form.largest)
    # An angle that is off by a shortens a pair's projection by a²/2, which must not count.
    lost = oracle.angle_budget(spec, observation.positions, WIDEST)[:, pairs]
    is_sharp = lost * lost / 2 <= GAIN_SLACK * form.roundoff / 4
    usable &= np.repeat(is_sharp, observation.before[name].shape[1], axis=0)
    return Sample(x, table, got, floor + sine_error(profile), usable)


def as_complex(tensor: Array, spec: RopeSpec, pairs: Array, *, output: bool) -> Array:
    first, second = (
        tensor[..., channels][..., pairs].reshape(-1, len(pairs))
        for channels in spec.as_rotation().channels(output=output)
    )
    result = np.empty(first.shape, np.complex128)
    result.real, result.imag = first.astype(np.float32), second.astype(np.float32)
    return result
