"""`Model`: the rotations that were read for one part of a model."""

from typing import Literal

import msgspec

from ropecheck.core.errors import InputError
from ropecheck.core.scalings import Proportional
from ropecheck.core.spec import QueryScale, RopeSpec
from ropecheck.models.vision.grid import Grid

TEXT = "text"
FileFormat = Literal["config", "params", "gguf"]


class DoesNotRotate(InputError):
    """The model is understood, and has no rotation."""


class FieldSource(msgspec.Struct, frozen=True):
    """One field of a spec, its value as text, and the key or default that it came from."""

    field: str
    value: str
    origin: str


class Layer(msgspec.Struct, frozen=True):
    """One layer type. `spec` is None where such layers do not rotate."""

    layer_type: str | None
    spec: RopeSpec | None
    sources: tuple[FieldSource, ...] = ()


class Model(msgspec.Struct, frozen=True, kw_only=True):
    """The rotations of one part of a model.

    Every spec of a text model has `max_position`: the longest context, extension included.

    Attributes:
        layer_types: one entry for each kind of layer, or the one that was asked for.
        layers: the spec of every layer by index, or None where it does not rotate. It is empty
            where the order of the layers is not known.
        length: what dynamic NTK and LongRoPE see: each call's largest position, or `seq_len`.
        part, parts: the name of this part, and those of all that the model has.
        norm_eps: the epsilon of the model's norms.
        query_scale: the factor on q that grows with the position. No spec here holds it.
        query_scale_in: the layers that apply it. In Llama 4, those that do not rotate.
        model_type: the architecture that was read, as transformers or a GGUF names it.
        writes_halves: transformers stores the results of its interleaved pairs in halves.
        file_format: formats may pair one model differently, with Q and K reordered to match.
        beyond_context: a scaling past `max_position` that no spec describes, so is never checked.
        grid: where the tokens of an image or a video lie.
        has_unread_parts: the config has a vision or audio model, though `parts` is only text.
        unchecked: what else the specs leave out, in phrases for a run's scope.
    """

    name: str
    layer_types: tuple[Layer, ...]
    layers: tuple[RopeSpec | None, ...] = ()
    q_heads: int
    kv_heads: int
    length: Literal["call", "configured"] = "call"
    part: str = TEXT
    parts: tuple[str, ...] = (TEXT,)
    norm_eps: float | None = None
    query_scale: QueryScale | None = None
    query_scale_in: Literal["rotating", "unrotated"] = "rotating"
    model_type: str | None = None
    writes_halves: bool = False
    file_format: FileFormat = "config"
    beyond_context: FieldSource | None = None
    grid: Grid | None = None
    has_unread_parts: bool = False
    unchecked: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()

    @property
    def specs(self) -> tuple[RopeSpec, ...]:
        return tuple(layer.spec for layer in self.layer_types if layer.spec is not None)

    @property
    def other_parts(self) -> tuple[str, ...]:
        return tuple(name for name in self.parts if name != self.part)

    def specs_with_query_scale(self) -> tuple[RopeSpec, ...]:
        """`specs`, for a port that applies the query scale too.

        A layer that scales q and does not rotate gets a spec in which no pair turns.
        """
        if self.query_scale_in == "rotating":
            return tuple(spec.replace(query_scale=self.query_scale) for spec in self.specs)
        unrotated = self.specs[0].replace(
            scaling=Proportional(fraction=0),
            seq_len=None,
            query_scale=self.query_scale,
            layer_index=self.layers.index(None) if None in self.layers else None,
        )
        return tuple(
            layer.spec or unrotated.replace(layer_type=layer.layer_type)
            for layer in self.layer_types
        )
