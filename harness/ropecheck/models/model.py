"""`Model`: what was understood of a config."""

from typing import Literal

import msgspec

from ropecheck.spec import RopeSpec


class Source(msgspec.Struct, frozen=True):
    """One value of a spec, and where it came from."""

    field: str
    value: str
    origin: str


class Layer(msgspec.Struct, frozen=True):
    """One layer type. `spec` is None where such layers do not rotate."""

    layer_type: str | None
    spec: RopeSpec | None
    sources: tuple[Source, ...] = ()


class Model(msgspec.Struct, frozen=True, kw_only=True):
    """A model's rotations.

    Every spec has `max_position`: the longest context, extension included. `length` says what
    dynamic NTK and LongRoPE see: each call's largest position, or the specs' own `seq_len`.
    """

    name: str
    layers: tuple[Layer, ...]
    q_heads: int
    kv_heads: int
    length: Literal["call", "configured"] = "call"
    warnings: tuple[str, ...] = ()

    @property
    def specs(self) -> tuple[RopeSpec, ...]:
        return tuple(layer.spec for layer in self.layers if layer.spec is not None)
