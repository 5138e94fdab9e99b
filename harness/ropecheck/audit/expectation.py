"""The rotation that each layer's cached keys should show."""

from typing import Any, NamedTuple, TypeVar

import msgspec
import numpy as np

from ropecheck.audit.reading import Attended
from ropecheck.core.errors import InputError
from ropecheck.core.scalings import LongRope, Proportional, Yarn
from ropecheck.core.spec import Pairing, RopeSpec
from ropecheck.models import Model

_Shown = TypeVar("_Shown")
_TEXT_KEYS = ("text_config", "llm_config", "language_config")
# In config.json and in a GGUF.
_SHARED_LAYERS_KEYS = ("num_kv_shared_layers", ".attention.shared_kv_layers")


class Expectation(NamedTuple):
    """The model that an engine is judged against, layer by layer.

    Attributes:
        pairing: the engine's, where it is meant to differ from the model's, as when
            llama.cpp's converter has reordered the weights.
        layer_type: the only one to check, if one was asked for.
    """

    model: Model
    pairing: Pairing | None = None
    layer_type: str | None = None

    @property
    def rotating_layers(self) -> list[int]:
        return [index for index, spec in enumerate(self.model.layers) if spec is not None]

    @property
    def keeps_lengths(self) -> bool:
        """HunYuan applies a norm with weights after the rotation, which changes pairs' lengths."""
        return not (self.model.model_type or "").startswith("hunyuan")

    @property
    def sharing_layers(self) -> set[int]:
        """The last layers of Gemma 3n and Gemma 4 have no keys of their own."""
        config, count = text_config(self.model.specs[0]), len(self.model.layers)
        shared = [value for key, value in config.items() if key.endswith(_SHARED_LAYERS_KEYS)]
        return set(range(count - int(next(filter(None, shared), 0)), count))

    def is_chosen(self, layer: int) -> bool:
        specs = self.specs_of(layer)
        return self.layer_type is None or any(spec in self.model.specs for spec in specs)

    def chosen(self, reading: dict[int, _Shown]) -> dict[int, _Shown]:
        """The layers to check, by the model's indices. An engine may count only attention."""
        rotating = self.rotating_layers
        if sorted(reading) == list(range(len(rotating))):
            reading = {rotating[index]: attended for index, attended in reading.items()}
        return {layer: attended for layer, attended in reading.items() if self.is_chosen(layer)}

    def specs_of(self, layer: int) -> list[RopeSpec | None]:
        """The layer's own. Where the order of the layers is not known, any that it might have."""
        if not self.model.layers:
            return [layer_type.spec for layer_type in self.model.layer_types]
        if layer >= len(self.model.layers) and len(self.model.layer_types) == 1:
            return list(self.model.specs)
        return list(self.model.layers[layer : layer + 1])

    def as_cached(
        self, layer: int, spec: RopeSpec | None, attended: Attended, seq_len: int | None
    ) -> RopeSpec:
        """The rotation from the key at position 0 to the key at any other.

        The first already has the magnitude, and is already in the order of the outputs.
        """
        model, width = self.model, attended.k.shape[-1]
        if spec is None:
            return unrotated(width, model.specs[0].max_position)
        scales_queries = attended.q is not None and model.query_scale_in == "rotating"
        pairing = self.pairing or spec.output_pairing
        return _at_width(layer, spec, width).replace(
            pairing=pairing,
            output_pairing=pairing,
            scaling=_without_magnitude(spec),
            seq_len=seq_len if seq_len and spec.depends_on_length else spec.seq_len,
            query_scale=model.query_scale if scales_queries else None,
            layer_index=None,
        )


def text_config(spec: RopeSpec) -> dict[str, Any]:
    """The text model's part of the config that `spec` was read from."""
    config: dict[str, Any] = spec.to_config()
    return next((config[key] for key in _TEXT_KEYS if config.get(key)), config)


def unrotated(head_dim: int, max_position: int | None) -> RopeSpec:
    return RopeSpec(
        head_dim=head_dim,
        rotary_dim=head_dim - head_dim % 2,
        scaling=Proportional(fraction=0),
        max_position=max_position,
    )


def as_rotated(attended: Attended, spec: RopeSpec | None) -> Attended:
    """With the tensors that the rotation, or the lack of one, shows in.

    An MLA cache may hold the latent as its keys, and the rotated block as its values.
    """
    if spec is None:
        return _without_query_scale(attended)
    if not spec.rotary_offset or attended.v is None or attended.q is not None:
        return attended
    widths = attended.k.shape[-1], attended.v.shape[-1]
    if widths[0] != spec.head_dim and widths[1] == spec.rotary_dim:
        return attended._replace(k=attended.v, v=attended.k)
    return attended


def _without_query_scale(attended: Attended) -> Attended:
    """A layer that does not rotate may scale q: by the position, or by the length of its cache."""
    if attended.q is None:
        return attended
    q = attended.q.astype(np.float64)
    lengths = np.sqrt(np.square(q).sum(axis=(1, 2), keepdims=True))
    with np.errstate(all="ignore"):
        return attended._replace(q=(q * (lengths[0] / lengths)).astype(attended.q.dtype))


def _at_width(layer: int, spec: RopeSpec, width: int) -> RopeSpec:
    """An MLA cache holds the rotated block alone, or after a latent that is wider than a head."""
    if width == spec.head_dim:
        return spec
    if spec.rotary_offset and width >= spec.rotary_dim:
        return spec.replace(head_dim=width, rotary_offset=width - spec.rotary_dim)
    raise InputError(
        f"layer {layer}'s keys have {width} channels a head, but the model's head_dim is "
        f"{spec.head_dim}; is --model the right one?"
    )


def _without_magnitude(spec: RopeSpec) -> object:
    match scaling := spec.scaling:
        case Yarn():
            return msgspec.structs.replace(scaling, attention_factor=1.0)
        case LongRope():
            return msgspec.structs.replace(
                scaling, attention_factor=1.0, short_mscale=None, long_mscale=None
            )
    return scaling
