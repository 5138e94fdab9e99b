"""A model with its frequency tables worked out: what `ropecheck spec` shows."""

import math
from typing import Any

import msgspec

from ropecheck.models.model import Model, Source
from ropecheck.oracle import frequencies, magnitude
from ropecheck.scaling import Scaling
from ropecheck.spec import Pairing, RopeSpec


class LayerSummary(msgspec.Struct, frozen=True, kw_only=True):
    """A rotating layer type.

    Attributes:
        inv_freq: each pair's radians per position.
        wavelength: the positions in one turn, or None for a pair that does not turn.
        divisor: how many times slower than the unscaled pair it turns, or None likewise.
    """

    layer_type: str | None
    head_dim: int
    rotary_dim: int
    rotary_offset: int
    pairing: Pairing
    output_pairing: Pairing | None
    direction: int
    theta: float
    scaling: Scaling | None
    seq_len: int | None
    max_position: int | None
    axes: tuple[int, ...] | None
    mscale: float
    inv_freq: tuple[float, ...]
    wavelength: tuple[float | None, ...]
    divisor: tuple[float | None, ...]
    sources: tuple[Source, ...]


class ModelSummary(msgspec.Struct, frozen=True, kw_only=True):
    """`unrotated` names the layer types that do not rotate."""

    format_version: int = 1
    name: str
    q_heads: int
    kv_heads: int
    length: str
    layers: tuple[LayerSummary, ...]
    unrotated: tuple[str | None, ...]
    warnings: tuple[str, ...]


def summarise(model: Model, seq_len: int | None = None) -> ModelSummary:
    """`seq_len` is reported for the layers whose rotation does not depend on the length."""
    return ModelSummary(
        name=model.name,
        q_heads=model.q_heads,
        kv_heads=model.kv_heads,
        length=model.length,
        layers=tuple(
            _layer(layer.spec, layer.sources, seq_len) for layer in model.layer_types if layer.spec
        ),
        unrotated=tuple(layer.layer_type for layer in model.layer_types if layer.spec is None),
        warnings=model.warnings,
    )


def _layer(spec: RopeSpec, sources: tuple[Source, ...], seq_len: int | None) -> LayerSummary:
    scaled = frequencies(spec).tolist()
    plain = frequencies(spec.replace(scaling=None)).tolist()
    shown = set(LayerSummary.__struct_fields__) & set(RopeSpec.__struct_fields__)
    fields: dict[str, Any] = {name: getattr(spec, name) for name in shown}
    fields["seq_len"] = spec.seq_len or seq_len or spec.original_length
    return LayerSummary(
        **fields,
        mscale=magnitude(spec),
        inv_freq=tuple(scaled),
        wavelength=tuple(math.tau / value if value else None for value in scaled),
        divisor=tuple(a / b if b else None for a, b in zip(plain, scaled, strict=True)),
        sources=sources,
    )
