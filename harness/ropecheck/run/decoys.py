"""Calls for other models, made before a model's own, so that a cache with a poor key shows.

Their outputs are not judged: a port may be built for one model alone.
"""

from collections.abc import Iterator
from contextlib import suppress

import msgspec
import numpy as np

from ropecheck.cases.case import Case
from ropecheck.cases.positions import on_every_axis, with_anchor
from ropecheck.core.errors import InputError
from ropecheck.core.scalings import LongRope
from ropecheck.core.spec import RopeSpec


def decoys(like: Case) -> Iterator[Case]:
    """With another theta, and with another width, in the heads and the type of `like`."""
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
