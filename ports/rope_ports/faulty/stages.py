"""The numpy port cut into stages, so that a fault replaces one and two faults combine."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import msgspec
import numpy as np

import ropecheck
from rope_ports.core import F32, cos_sin
from rope_ports.frequencies import inv_freq, mscale
from rope_ports.fusions import with_fusions
from rope_ports.numpy_port import apply_tables, signed_positions
from ropecheck.core.arrays import Array, Positions
from ropecheck.core.scalings import LongRope
from ropecheck.core.spec import RopeSpec

Pair = tuple[Array, Array]
Port = Callable[..., Any]


def _same(value: Any, *_: Any) -> Any:
    return value


@dataclass
class Stages:
    """Each stage gets what a correct port has at that point, and returns what this one uses.

    `around` wraps the whole port, and `traits` are the options of `ropecheck.port`.
    """

    spec: list[Callable[[RopeSpec], RopeSpec]] = field(default_factory=list)
    positions: list[Callable[[Positions], Array]] = field(default_factory=list)
    frequencies: list[Callable[[Array, RopeSpec], Array]] = field(default_factory=list)
    magnitude: Callable[[np.float32], Any] = _same
    angles: Callable[[Array], Array] = _same
    tables: list[Callable[[Pair, Array], Pair]] = field(default_factory=list)
    apply: Callable[[Array, Array, Array, RopeSpec], Array] = apply_tables
    around: list[Callable[[Port], Port]] = field(default_factory=list)
    traits: dict[str, Any] = field(default_factory=dict)

    def _rotate(self, q: Array, k: Array, positions: Array, spec: RopeSpec) -> Pair:
        given = positions
        for misread in self.spec:
            spec = misread(spec)
        with np.errstate(all="ignore"):
            for move in self.positions:
                positions = move(positions)
            frequencies = inv_freq(spec)
            for bend in self.frequencies:
                frequencies = bend(frequencies, spec)
            steps = signed_positions(positions, spec)
            angles = self.angles(steps.astype(F32) * frequencies.astype(F32))
            tables = cos_sin(angles, self.magnitude(mscale(spec)))
            for spoil in self.tables:
                tables = spoil(tables, steps * spec.direction)
            return with_fusions(q, k, given, spec, lambda x: self.apply(x, *tables, spec))

    def port(self) -> Port:
        inner: Port = self._rotate
        for wrap in self.around:
            inner = wrap(inner)

        @ropecheck.port(**self.traits)
        def faulty(*arguments: Any, **keywords: Any) -> Any:
            return inner(*arguments, **keywords)

        return faulty


def narrowed(values: Array, kind: str) -> Array:
    """`values` rounded to bfloat16, float16 or tf32, as float32."""
    single = np.ascontiguousarray(values, F32)
    if kind == "float16":
        return single.astype(np.float16).astype(F32)
    dropped = {"bfloat16": 16, "tf32": 13}[kind]
    word = single.view(np.uint32)
    rounded: Array = (word + (1 << dropped - 1) - 1 + (word >> dropped & 1)) >> dropped << dropped
    return rounded.view(F32)


def resized(spec: RopeSpec, rotary_dim: int, **changes: Any) -> RopeSpec:
    """`spec` at another width. A list with an entry for each pair is cut, or its last repeated."""
    pairs = rotary_dim // 2
    if not pairs:
        return spec

    def fitted(values: tuple[Any, ...]) -> tuple[Any, ...]:
        return tuple(values[min(pair, len(values) - 1)] for pair in range(pairs))

    scaling = spec.scaling
    if isinstance(scaling, LongRope):
        short, long = fitted(scaling.short_factor), fitted(scaling.long_factor)
        scaling = msgspec.structs.replace(scaling, short_factor=short, long_factor=long)
    lists = {
        "scaling": scaling,
        "axes": spec.axes and fitted(spec.axes),
        "exponents": spec.exponents and fitted(spec.exponents),
    }
    return spec.replace(rotary_dim=2 * pairs, **lists | changes)
