"""A model with its frequency tables worked out: what `ropecheck spec` shows."""

import math
from typing import Any

import msgspec

from ropecheck.core.errors import InputError
from ropecheck.core.scalings import Scaling
from ropecheck.core.spec import Pairing, QueryScale, RopeSpec
from ropecheck.models import naming_model
from ropecheck.models.model import FieldSource, Model
from ropecheck.models.parts import read_other_parts, read_part
from ropecheck.models.read_options import ReadOptions
from ropecheck.models.sources import find_document
from ropecheck.models.vision import Grid
from ropecheck.oracle import frequencies, magnitude


class LayerSummary(msgspec.Struct, frozen=True, kw_only=True):
    """A rotating layer type.

    Attributes:
        inv_freq: each pair's radians per position.
        wavelength: the positions in one turn, or None for a pair that does not turn.
        indices: the layers of this type, where their order is known.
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
    exponents: tuple[float, ...] | None
    indices: tuple[int, ...]
    mscale: float
    inv_freq: tuple[float, ...]
    wavelength: tuple[float | None, ...]
    divisor: tuple[float | None, ...]
    sources: tuple[FieldSource, ...]


class UnreadPart(msgspec.Struct, frozen=True):
    part: str
    problem: str


class ModelSummary(msgspec.Struct, frozen=True, kw_only=True):
    """One part of a model.

    Attributes:
        unrotated: the layer types that do not rotate.
        layer_count: 0 where the order of the layers is not known.
        other_parts, unread_parts: the model's other rotations.
    """

    format_version: int = 1
    name: str
    part: str
    parts: tuple[str, ...]
    q_heads: int
    kv_heads: int
    length: str
    layers: tuple[LayerSummary, ...]
    unrotated: tuple[str | None, ...]
    layer_count: int
    query_scale: QueryScale | None
    query_scale_in: str
    grid: Grid | None
    warnings: tuple[str, ...]
    other_parts: tuple["ModelSummary", ...] = ()
    unread_parts: tuple[UnreadPart, ...] = ()


def summarise_source(source: str, part: str | None, options: ReadOptions) -> ModelSummary:
    """With no `part`, every rotation that the model has."""
    with naming_model(source):
        document = find_document(source)
        model = read_part(document, part, options)
        others = {} if part else read_other_parts(document, model.part, options)
    read = [other for other in others.values() if isinstance(other, Model)]
    unread = {name: error for name, error in others.items() if isinstance(error, InputError)}
    return msgspec.structs.replace(
        summarise(model, options.seq_len),
        other_parts=tuple(summarise(other, options.seq_len) for other in read),
        unread_parts=tuple(UnreadPart(name, str(error)) for name, error in unread.items()),
    )


def summarise(model: Model, seq_len: int | None = None) -> ModelSummary:
    """`seq_len` is reported for the layers whose rotation does not depend on the length."""
    rotating = [(layer.spec, layer.sources) for layer in model.layer_types if layer.spec]
    return ModelSummary(
        name=model.name,
        part=model.part,
        parts=model.parts,
        q_heads=model.q_heads,
        kv_heads=model.kv_heads,
        length=model.length,
        layers=tuple(_layer(model, spec, sources, seq_len) for spec, sources in rotating),
        unrotated=tuple(layer.layer_type for layer in model.layer_types if layer.spec is None),
        layer_count=len(model.layers),
        query_scale=model.query_scale,
        query_scale_in=model.query_scale_in,
        grid=model.grid,
        warnings=model.warnings,
    )


def _layer(
    model: Model, spec: RopeSpec, sources: tuple[FieldSource, ...], seq_len: int | None
) -> LayerSummary:
    scaled = frequencies(spec).tolist()
    plain = frequencies(spec.replace(scaling=None)).tolist()
    shown = set(LayerSummary.__struct_fields__) & set(RopeSpec.__struct_fields__)
    fields: dict[str, Any] = {name: getattr(spec, name) for name in shown}
    fields["seq_len"] = spec.seq_len or seq_len or spec.original_length
    return LayerSummary(
        **fields,
        indices=tuple(index for index, other in enumerate(model.layers) if other == spec),
        mscale=magnitude(spec),
        inv_freq=tuple(scaled),
        wavelength=tuple(math.tau / value if value else None for value in scaled),
        divisor=tuple(a / b if b else None for a, b in zip(plain, scaled, strict=True)),
        sources=sources,
    )
