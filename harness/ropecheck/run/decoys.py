"""Calls for other models, made before a model's own, to expose a cache with an incomplete key.

Their outputs are not judged: a port may be built for one model alone.
"""

from collections.abc import Iterator
from contextlib import suppress

import msgspec
import numpy as np

from ropecheck.cases.case import Case
from ropecheck.cases.limits import PositionLimits
from ropecheck.cases.positions import on_every_axis, with_anchor
from ropecheck.core.errors import InputError
from ropecheck.core.scalings import LongRope
from ropecheck.core.spec import RopeSpec


def decoys(like: Case, limits: PositionLimits | None = None) -> Iterator[Case]:
    """A call with another theta and one with another width, with the heads and dtype of `like`."""
    for case in _uncut(like):
        kept = (limits or PositionLimits()).in_range(case.positions, case.spec)
        yield case.take(kept)


def _uncut(like: Case) -> Iterator[Case]:
    spec = like.spec.replace(config=None, layer_index=None)
    with suppress(InputError):
        yield _decoy("other-theta", spec.replace(theta=3 * spec.theta), like)
    # A narrower block in the same head, which no buffer that fits the model can be too small for.
    with suppress(InputError):
        yield _decoy("other-width", _with_pairs(spec, spec.pairs // 2), like)


def _with_pairs(spec: RopeSpec, pairs: int) -> RopeSpec:
    scaling = spec.scaling
    if isinstance(scaling, LongRope):
        short, long = scaling.short_factor[:pairs], scaling.long_factor[:pairs]
        scaling = msgspec.structs.replace(scaling, short_factor=short, long_factor=long)
    return spec.replace(
        rotary_dim=2 * pairs,
        scaling=scaling,
        # The last pairs, so that the last axis is still read.
        axes=spec.axes and spec.axes[-pairs:],
        exponents=spec.exponents and spec.exponents[-pairs:],
    )


def _decoy(name: str, spec: RopeSpec, like: Case) -> Case:
    positions = with_anchor(on_every_axis(np.arange(2, dtype=np.int64), spec), spec)
    tokens = np.zeros(positions.shape[-1], np.int64)
    return Case(name, spec, like.q[tokens], like.k[tokens], positions)
