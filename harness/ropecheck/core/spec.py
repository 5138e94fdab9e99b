"""`RopeSpec`: everything that defines one rotation, as a frozen, validated value."""

import json
import math
from collections.abc import Sequence
from functools import cache
from typing import Any, Literal, get_args

import msgspec

from ropecheck.core.choices import NormOrder as NormOrder
from ropecheck.core.choices import Operation as Operation
from ropecheck.core.choices import Pairing as Pairing
from ropecheck.core.config_writer import section_axes as section_axes
from ropecheck.core.config_writer import transformers_style
from ropecheck.core.errors import InputError
from ropecheck.core.scalings import (
    MAX_LENGTH,
    DynamicNTK,
    Llama3,
    LongRope,
    Scaling,
    Yarn,
    require_range,
)

MAX_HEAD_DIM = 4096
MAX_AXES = 8
MAX_THETA = 1e20
_MAX_FREQUENCY = 1e3
# float32's largest number, less a margin for the roundings on the way to a stretched theta.
_MAX_STRETCHED_THETA = 3.4e38
# The first release had none of these, so files spell them out only where they are set.
_LATER_DEFAULTS = {"op": "forward"} | dict.fromkeys(("norm", "query_scale", "exponents", "part"))
# These help a port to find its rotation, and change no result.
_HINTS = ("config", "layer_index")


class Norm(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """RMSNorm over each whole head, fused with the rotation: x / sqrt(mean(x²) + eps) · weight.

    Each weight has `head_dim` entries. A port gets them in its data's type, so they should be
    exact in every type.
    """

    order: NormOrder
    eps: float
    q_weight: tuple[float, ...]
    k_weight: tuple[float, ...]

    def __post_init__(self) -> None:
        if self.order not in get_args(NormOrder):
            raise InputError(f"a norm comes before or after the rotation, got {self.order!r}")
        require_range("a norm's eps", self.eps, 1e-30, 1)
        for weight in (*self.q_weight, *self.k_weight):
            require_range("a norm's weight", weight, -1e4, 1e4)

    def weight(self, tensor_name: str) -> tuple[float, ...]:
        """The weight of "q" or of "k"."""
        return {"q": self.q_weight, "k": self.k_weight}[tensor_name]


class QueryScale(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """Every channel of q, last of all, times 1 + beta · ln(1 + floor((p + offset) / length)).

    Ministral 3 has offset 0, and Llama 4 has 1. The factor is 1 at a negative position.
    """

    beta: float
    length: int
    offset: int = 0

    def __post_init__(self) -> None:
        require_range("a query scale's beta", self.beta, 0, 100)
        require_range("a query scale's length", self.length, 1, MAX_LENGTH)
        require_range("a query scale's offset", self.offset, 0, 1)


class RopeSpec(
    msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True
):
    """One layer type's rotation.

    Attributes:
        head_dim, rotary_dim, rotary_offset: the whole head, and its rotated block.
        pairing: which input channels pair up.
        output_pairing: where the results go. Left out, it is set to `pairing`.
        direction: 1, or -1 to turn the other way.
        seq_len: the length that dynamic NTK and LongRoPE see. They require it.
        max_position: the context that the config declares. It changes no result.
        axes: the position axis of each pair, or None for plain positions.
        exponents: each pair's plain frequency is theta ** -exponent. None means 2i / rotary_dim.
        op: `backward` takes the gradients of the outputs to those of the inputs. `shift` moves
            outputs by `positions` more, and does not apply the magnitude again.
        norm, query_scale: what is fused with the rotation.
        part: the part of the model, such as `vision`, or None for the text model.
        layer_index: one layer that rotates so. It is no part of a case's id.
        config: the model's config as JSON text. It is no part of a case's id.
    """

    head_dim: int
    rotary_dim: int
    rotary_offset: int = 0
    pairing: Pairing = "half"
    output_pairing: Pairing | None = None
    direction: Literal[1, -1] = 1
    theta: float = 10000.0
    scaling: Scaling | None = None
    seq_len: int | None = None
    max_position: int | None = None
    axes: tuple[int, ...] | None = None
    layer_type: str | None = None
    config: str | None = None
    exponents: tuple[float, ...] | None = None
    op: Operation = "forward"
    norm: Norm | None = None
    query_scale: QueryScale | None = None
    part: str | None = None
    layer_index: int | None = None

    def __post_init__(self) -> None:
        if self.output_pairing is None:
            msgspec.structs.force_setattr(self, "output_pairing", self.pairing)
        self._check_layout()
        if not 1 < self.theta <= MAX_THETA:
            raise InputError(f"theta must be above 1 and at most 1e20, got {self.theta}")
        require_range("seq_len", self.seq_len, 1, MAX_LENGTH)
        require_range("max_position", self.max_position, 1, MAX_LENGTH)
        if self.depends_on_length and self.seq_len is None:
            raise InputError("dynamic and longrope scaling need seq_len")
        if isinstance(self.scaling, LongRope):
            self._check_one_per_pair("short_factor", self.scaling.short_factor)
            self._check_one_per_pair("long_factor", self.scaling.long_factor)
        if self.axes is not None:
            self._check_one_per_pair("axes", self.axes)
            for axis in self.axes:
                require_range("an axis", axis, 0, MAX_AXES - 1)
        require_range("layer_index", self.layer_index, 0, MAX_LENGTH)
        self._check_stretched_theta()
        self._check_exponents()
        self._check_operation()

    def _check_layout(self) -> None:
        require_range("head_dim", self.head_dim, 2, MAX_HEAD_DIM)
        if self.rotary_dim <= 0 or self.rotary_dim % 2:
            raise InputError(f"rotary_dim must be even and positive, got {self.rotary_dim}")
        if self.rotary_offset < 0 or self.rotary_offset + self.rotary_dim > self.head_dim:
            raise InputError(
                f"rotary_dim {self.rotary_dim} at rotary_offset {self.rotary_offset} "
                f"does not fit in head_dim {self.head_dim}"
            )
        for pairing in (self.pairing, self.output_pairing):
            if pairing not in ("half", "interleaved"):
                raise InputError(f"pairing must be half or interleaved, got {pairing!r}")
        if self.direction not in (1, -1):
            raise InputError(f"direction must be 1 or -1, got {self.direction!r}")

    def _check_stretched_theta(self) -> None:
        scaling, dim = self.scaling, self.rotary_dim
        if not isinstance(scaling, DynamicNTK) or dim == 2:
            return
        excess = max((self.seq_len or 0) / scaling.original_max_position - 1, 0)
        stretched = self.theta * (1 + scaling.factor * excess) ** (dim / (dim - 2))
        if stretched > _MAX_STRETCHED_THETA:
            raise InputError(
                f"at seq_len {self.seq_len}, dynamic scaling stretches theta to {stretched:.3g}, "
                "which overflows float32"
            )

    def _check_exponents(self) -> None:
        if self.exponents is None:
            return
        self._check_one_per_pair("exponents", self.exponents)
        if isinstance(self.scaling, DynamicNTK | Yarn | Llama3):
            raise InputError(f"{self.scaling.kind} scaling is not defined with exponents")
        low, high = -math.log(_MAX_FREQUENCY, self.theta), math.log(MAX_THETA, self.theta)
        for exponent in self.exponents:
            require_range("an exponent", exponent, low, high)

    def _check_operation(self) -> None:
        if self.op not in get_args(Operation):
            raise InputError(f"op must be forward, backward or shift, got {self.op!r}")
        if self.norm is not None:
            if self.op != "forward":
                raise InputError(f"a norm is checked with op forward only, not with {self.op}")
            for weight in (self.norm.q_weight, self.norm.k_weight):
                if len(weight) != self.head_dim:
                    raise InputError(
                        f"a norm's weight has {len(weight)} entries; head_dim is {self.head_dim}"
                    )
        if self.query_scale is not None:
            if self.op == "shift":
                raise InputError("a shift moves keys, so it has no query scale")
            if self.axes is not None:
                raise InputError("a query scale needs one position for each token, not axes")

    def _check_one_per_pair(self, name: str, values: Sequence[float]) -> None:
        if len(values) != self.pairs:
            raise InputError(
                f"{name} has {len(values)} entries; rotary_dim {self.rotary_dim} needs {self.pairs}"
            )

    @property
    def pairs(self) -> int:
        return self.rotary_dim // 2

    @property
    def axis_count(self) -> int:
        """The rows of `positions`, or 0 when positions are one-dimensional."""
        return 0 if self.axes is None else max(self.axes) + 1

    @property
    def depends_on_length(self) -> bool:
        return isinstance(self.scaling, DynamicNTK | LongRope)

    @property
    def anchor(self) -> int | None:
        """Position seq_len − 1, from which a port can infer the length, where that matters."""
        return self.seq_len - 1 if self.depends_on_length and self.seq_len else None

    @property
    def is_fused(self) -> bool:
        """Whether a norm or a query scale goes with the rotation."""
        return self.norm is not None or self.query_scale is not None

    @property
    def original_length(self) -> int | None:
        """The context before any extension, where it is known."""
        return getattr(self.scaling, "original_max_position", self.max_position)

    def channels(self, *, output: bool = False) -> tuple[slice, slice]:
        """The channels of every pair's first and second member, in the input or the output."""
        start, stop = self.rotary_offset, self.rotary_offset + self.rotary_dim
        if (self.output_pairing if output else self.pairing) == "half":
            return slice(start, start + self.pairs), slice(start + self.pairs, stop)
        return slice(start, stop, 2), slice(start + 1, stop, 2)

    def replace(self, **changes: Any) -> "RopeSpec":
        """A validated copy. `output_pairing` follows a new `pairing` if the two were equal."""
        fields = msgspec.structs.asdict(self)
        if self.output_pairing == self.pairing:
            fields["output_pairing"] = None
        return RopeSpec(**(fields | changes))

    def as_rotation(self) -> "RopeSpec":
        """The forward spec, with nothing fused, that turns each pair as this operation does."""
        if self.op == "forward" and not self.is_fused:
            return self
        changes: dict[str, Any] = {"op": "forward", "norm": None, "query_scale": None}
        if self.op == "backward":
            changes.update(
                pairing=self.output_pairing, output_pairing=self.pairing, direction=-self.direction
            )
        elif self.op == "shift":
            changes.update(pairing=self.output_pairing, scaling=_without_magnitude(self.scaling))
        return self.replace(**changes)

    def spelled_out(self) -> dict[str, Any]:
        """The fields for a port outside Python, which should not have to know the defaults.

        A spec that the first release could express has just the keys that it had then.
        """
        fields = msgspec.structs.asdict(self)
        unset = [name for name, default in _LATER_DEFAULTS.items() if fields[name] == default]
        for name in (*_HINTS, *unset):
            del fields[name]
        for name, value in fields.items():
            if isinstance(value, msgspec.Struct):
                fields[name] = msgspec.structs.asdict(value)
        if self.scaling is not None:
            fields["scaling"]["type"] = self.scaling.kind
        return fields

    def identity(self) -> dict[str, Any]:
        """The fields that are not at their default, so that a new field changes no old id."""
        # The round trip makes theta=10000 and theta=10000.0 the same value.
        typed = msgspec.json.decode(msgspec.json.encode(self), type=RopeSpec)
        fields: dict[str, Any] = msgspec.to_builtins(typed)
        for name in _HINTS:
            fields.pop(name, None)
        if self.output_pairing == self.pairing:
            del fields["output_pairing"]
        for owner, values in ((typed, fields), (typed.scaling, fields.get("scaling", {}))):
            # msgspec omits a default float only if it is the very same object.
            for name, default in _defaults(type(owner)).items() if owner else ():
                if name in values and values[name] == default:
                    del values[name]
        return fields

    def to_config(self) -> dict[str, Any]:
        """The model's config as published, or else a transformers-style dict."""
        if self.config is not None:
            published: dict[str, Any] = json.loads(self.config)
            return published
        return transformers_style(self)


@cache
def _defaults(kind: type[msgspec.Struct]) -> dict[str, Any]:
    return {field.name: field.default for field in msgspec.structs.fields(kind)}


def _without_magnitude(scaling: Scaling | None) -> Scaling | None:
    if isinstance(scaling, Yarn):
        return msgspec.structs.replace(scaling, attention_factor=1.0)
    if isinstance(scaling, LongRope):
        return msgspec.structs.replace(
            scaling, attention_factor=1.0, short_mscale=None, long_mscale=None
        )
    return scaling
