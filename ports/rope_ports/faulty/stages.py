"""The numpy port cut into stages, so that a fault replaces one and two faults combine."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

import ropecheck
from rope_ports.core import F32, cos_sin
from rope_ports.frequencies import inv_freq, mscale
from rope_ports.numpy_port import apply_tables, signed_positions
from ropecheck.arrays import Array, Positions
from ropecheck.spec import RopeSpec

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
            return self.apply(q, *tables, spec), self.apply(k, *tables, spec)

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
    """`spec` at another width. One with a list for each pair cannot change its width."""
    if spec.axes or hasattr(spec.scaling, "short_factor") or rotary_dim < 2:
        return spec
    return spec.replace(rotary_dim=rotary_dim - rotary_dim % 2, **changes)
