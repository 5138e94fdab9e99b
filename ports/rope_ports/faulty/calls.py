"""Faults in how a call's buffers are handled, and in what outlasts a call."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from rope_ports.faulty.layout import after_call
from rope_ports.faulty.stages import Pair, Port, Stages
from rope_ports.frequencies import mscale
from ropecheck.core.arrays import Array, Positions
from ropecheck.core.scalings import DynamicNTK
from ropecheck.core.spec import RopeSpec


def view_as_dense(stages: Stages) -> None:
    def dense(x: Array) -> Array:
        return as_strided(x, strides=np.empty_like(x, order="C").strides)

    def wrap(inner: Port) -> Port:
        return lambda q, k, positions, spec: inner(dense(q), dense(k), positions, spec)

    stages.around.append(wrap)
    stages.traits["strided"] = True


def changes_input(stages: Stages) -> None:
    def spoil(out: Pair, given: Pair, _: Positions, spec: RopeSpec) -> Pair:
        if mscale(spec) != 1:
            given[0][...] = given[0] * mscale(spec)
        return out

    after_call(stages, spoil)


def skips_negative(stages: Stages) -> None:
    def wrap(inner: Port) -> Port:
        def into(q: Array, k: Array, positions: Positions, spec: RopeSpec, out: Pair) -> None:
            wanted = np.atleast_2d(positions)[0] >= 0
            for buffer, result in zip(out, inner(q, k, positions, spec), strict=True):
                buffer[wanted] = result[wanted]

        return into

    stages.around.append(wrap)
    stages.traits["outputs"] = True


def large_calls(stages: Stages, grid: int = 256) -> None:
    """Tokens past the grid are never visited."""

    def spoil(out: Pair, given: Pair, *_: Any) -> Pair:
        for result, x in zip(out, given, strict=True):
            result[grid:] = x[grid:]
        return out

    after_call(stages, spoil)


def very_large_calls(stages: Stages) -> None:
    large_calls(stages, 65_535)


def races(stages: Stages, share: float = 0.05) -> None:
    """A random share of the stores is lost."""
    chance = np.random.default_rng()

    def spoil(out: Pair, given: Pair, *_: Any) -> Pair:
        lost = chance.random(out[0].shape, np.float32) < share
        return np.where(lost, given[0], out[0]), out[1]

    after_call(stages, spoil)


def first_row_positions(stages: Stages) -> None:
    def wrap(inner: Port) -> Port:
        def batched(q: Array, k: Array, positions: Positions, spec: RopeSpec) -> list[Array]:
            rows = [inner(*row, positions[..., 0, :], spec) for row in zip(q, k, strict=True)]
            return [np.stack(tensor) for tensor in zip(*rows, strict=True)]

        return batched

    stages.around.append(wrap)
    stages.traits["batch"] = True


def cache_omits_theta(stages: Stages) -> None:
    first: dict[RopeSpec, float] = {}

    def misread(spec: RopeSpec) -> RopeSpec:
        key = RopeSpec(head_dim=spec.rotary_dim, rotary_dim=spec.rotary_dim)
        return spec.replace(theta=first.setdefault(key, spec.theta))

    stages.spec.append(misread)


def cache_omits_width(stages: Stages) -> None:
    cache: dict[object, Array] = {}

    def bend(frequencies: Array, spec: RopeSpec) -> Array:
        key = (spec.theta, spec.scaling and spec.scaling.kind, spec.seq_len)
        known = cache.setdefault(key, frequencies)
        return frequencies if len(known) == spec.pairs else np.resize(known, spec.pairs)

    stages.frequencies.append(bend)


def dynamic_sticks(stages: Stages) -> None:
    longest: dict[object, int] = {}

    def misread(spec: RopeSpec) -> RopeSpec:
        if not isinstance(spec.scaling, DynamicNTK):
            return spec
        longest[spec.scaling] = max(longest.get(spec.scaling, 0), spec.seq_len or 0)
        return spec.replace(seq_len=longest[spec.scaling])

    stages.spec.append(misread)


def positions_as_dense(stages: Stages) -> None:
    stages.positions.insert(
        0, lambda at: as_strided(at, strides=np.empty_like(at, order="C").strides)
    )
    stages.traits["strided_positions"] = True


def heads_as_time(stages: Stages) -> None:
    """The path for a lone token lacks a transpose, so head h turns as position p + h."""

    def wrap(inner: Port) -> Port:
        def decode(x: Array, positions: Positions, spec: RopeSpec) -> Array:
            tokens = x.swapaxes(0, 1)
            turned: Array = inner(tokens, tokens, positions + np.arange(len(tokens)), spec)[0]
            return turned.swapaxes(0, 1)

        def port(q: Array, k: Array, positions: Positions, spec: RopeSpec) -> Any:
            if len(q) > 1:
                return inner(q, k, positions, spec)
            return decode(q, positions, spec), decode(k, positions, spec)

        return port

    stages.around.append(wrap)
