"""Faults in which channels turn, and where the results go."""

from collections.abc import Callable

import numpy as np

from rope_ports.core import F32, periods, turn
from rope_ports.faulty.stages import Pair, Port, Stages, resized
from rope_ports.frequencies import effective_base
from ropecheck.core.arrays import Array, Positions
from ropecheck.core.scalings import Linear, Proportional
from ropecheck.core.spec import RopeSpec

_OTHER = {"half": "interleaved", "interleaved": "half"}


def pairing_swapped(stages: Stages) -> None:
    stages.spec.append(lambda spec: spec.replace(pairing=_OTHER[spec.pairing]))


def evens_first(stages: Stages) -> None:
    stages.spec.append(lambda spec: spec.replace(output_pairing="half"))


def backwards(stages: Stages) -> None:
    stages.spec.append(lambda spec: spec.replace(direction=-spec.direction))


def applied_twice(stages: Stages) -> None:
    def wrap(inner: Port) -> Port:
        return lambda q, k, positions, spec: inner(*inner(q, k, positions, spec), positions, spec)

    stages.around.append(wrap)


def partial_lost(stages: Stages) -> None:
    stages.spec.append(lambda spec: resized(spec, spec.head_dim, rotary_offset=0))


def partial_twice(stages: Stages) -> None:
    stages.spec.append(lambda spec: resized(spec, spec.rotary_dim**2 // spec.head_dim))


def exponent_by_head_dim(stages: Stages) -> None:
    def bend(frequencies: Array, spec: RopeSpec) -> Array:
        base = effective_base(spec)
        wrong = periods(base, spec.head_dim)[: spec.pairs]
        return np.asarray(frequencies * (periods(base, spec.rotary_dim) / wrong))

    stages.frequencies.append(bend)


def proportional_as_partial(stages: Stages) -> None:
    def misread(spec: RopeSpec) -> RopeSpec:
        if not isinstance(spec.scaling, Proportional):
            return spec
        width = 2 * spec.scaling.turning_pairs(spec.rotary_dim)
        return resized(spec, width, scaling=Linear(spec.scaling.factor))

    stages.spec.append(misread)


def block_at_wrong_end(stages: Stages) -> None:
    def misread(spec: RopeSpec) -> RopeSpec:
        return spec.replace(rotary_offset=spec.head_dim - spec.rotary_dim - spec.rotary_offset)

    stages.spec.append(misread)


def width_padded(stages: Stages) -> None:
    """Lanes past the width are not masked. They store zeros, and the last head goes first."""
    apply = stages.apply

    def padded(x: Array, cos: Array, sin: Array, spec: RopeSpec) -> Array:
        out = apply(x, cos, sin, spec)
        row = out.reshape(len(out), -1)
        lanes = 1 << (spec.rotary_dim - 1).bit_length()
        for start in range(spec.rotary_offset, row.shape[1], spec.head_dim):
            row[:, start + spec.rotary_dim : start + lanes] = 0
        return out

    stages.apply = padded


def tail_unrotated(stages: Stages, lanes: int = 8) -> None:
    apply = stages.apply

    def without_tail(x: Array, cos: Array, sin: Array, spec: RopeSpec) -> Array:
        out, done = apply(x, cos, sin, spec), spec.pairs - spec.pairs % lanes
        for source, target in zip(spec.channels(), spec.channels(output=True), strict=True):
            out[..., target][..., done:] = x[..., source][..., done:]
        return out

    stages.apply = without_tail


def overwrites_x0(stages: Stages) -> None:
    def in_place(x: Array, cos: Array, sin: Array, spec: RopeSpec) -> Array:
        out, (first, second) = x.astype(F32), spec.channels()
        for member, channels in enumerate((first, second)):
            turned = turn(out[..., first], out[..., second], cos[:, None], sin[:, None])
            out[..., channels] = turned[member]
        stored = out.astype(x.dtype)
        for source, target in zip((first, second), spec.channels(output=True), strict=True):
            stored[..., target] = out[..., source]
        return stored

    stages.apply = in_place


def after_call(stages: Stages, spoil: Callable[[Pair, Pair, Positions, RopeSpec], Pair]) -> None:
    """`spoil` gets the results, the inputs, the positions and the spec."""

    def wrap(inner: Port) -> Port:
        return lambda q, k, at, spec: spoil(inner(q, k, at, spec), (q, k), at, spec)

    stages.around.append(wrap)


def k_unrotated(stages: Stages) -> None:
    after_call(stages, lambda out, given, *_: (out[0], given[1].copy()))
