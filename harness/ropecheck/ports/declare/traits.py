"""What a port declares about how it is to be called."""

import os
import sys
from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeVar, get_args

import msgspec

from ropecheck.core.errors import InputError
from ropecheck.core.layouts import BATCHED_LAYOUTS, Layout, require_layout
from ropecheck.core.spec import NormOrder, Operation
from ropecheck.ports.declare.signature import (
    CACHES,
    TOKEN_TABLES,
    Grouping,
    Signature,
    parse_signature,
)

Framework = Literal["numpy", "torch", "jax", "mlx"]
Function = TypeVar("Function", bound=Callable[..., Any])
_ATTRIBUTE = "ropecheck_traits"
_IMMUTABLE = ("jax", "mlx")
_DIFFERENTIABLE = ("torch", "jax")


class Traits(msgspec.Struct, frozen=True, kw_only=True):
    """The options of `port`, and what follows from them once the port is loaded.

    Attributes:
        tables: it gets cos and sin in some form, so none of its frequencies is tested.
        narrow_tables: it gets them in the case's type, not in float32.
        autograd: it is a forward function, whose gradient ropecheck takes for a backward case.
        one_token, one_head: it is a C function that is not told how many there are.
        max_tokens: no call may have more, filler tokens included.
        process_per_call: it is a command that is started anew for each call.
        triton_interpreter: it runs under Triton's interpreter.
        recorded: it is a directory of outputs, which takes no new call.
        unreadable: the files in that directory that are truncated or have no id.
        exported_by: the newest release of ropecheck that those files name, if any does.
    """

    framework: Framework = "numpy"
    device: str | None = None
    tables: bool = False
    batch: bool = False
    strided: bool = False
    strided_positions: bool = False
    misaligned: bool = False
    empty: bool = False
    outputs: bool = False
    args: str | None = None
    layout: Layout = "thd"
    heads: Literal["model"] | None = None
    op: Operation | None = None
    norm: NormOrder | None = None
    query_scale: bool = False
    max_position: int | None = None
    text_only: bool = False
    conventions: tuple[str, ...] = ()
    narrow_tables: bool = False
    autograd: bool = False
    one_token: bool = False
    one_head: bool = False
    max_tokens: int | None = None
    process_per_call: bool = False
    triton_interpreter: bool = False
    recorded: bool = False
    unreadable: tuple[str, ...] = ()
    exported_by: str | None = None

    def __post_init__(self) -> None:
        _require_one_of("framework", self.framework, get_args(Framework))
        _require_one_of("heads", self.heads, ("model",))
        _require_one_of("op", self.op, get_args(Operation))
        _require_one_of("norm", self.norm, get_args(NormOrder))
        require_layout(self.layout)
        if self.framework in _IMMUTABLE and (self.strided or self.strided_positions):
            raise InputError(f"{self.framework} arrays have no strides to choose")
        if self.framework in _IMMUTABLE and self.misaligned:
            raise InputError(f"{self.framework} arrays cannot be misaligned")
        limit = self.max_position
        if limit is not None and (type(limit) is not int or limit < 2):
            raise InputError(f"max_position must be a whole number from 2, got {limit!r}")
        signature = self.signature
        if self.empty and signature.has("pos"):
            raise InputError("empty is declared, but a port that takes pos always gets one token")
        if self.framework in _IMMUTABLE and (self.outputs or signature.outputs):
            raise InputError(f"{self.framework} arrays cannot be written to")
        if self.tables and not signature.has(*TOKEN_TABLES, *CACHES):
            raise InputError("--tables is given, but --args has no table such as cos and sin")
        if self.strided_positions and not signature.has("positions"):
            raise InputError("strided_positions is declared, but the port takes no positions")
        if signature.grouping == "rows" and not self.has_batch_axis:
            raise InputError("--args: offsets needs cu_seqlens, or a layout with a batch axis")

    @property
    def signature(self) -> Signature:
        """`args`, or else the default signature. It leaves out the `out=` of `outputs`."""
        if self.args is not None:
            return parse_signature(self.args)
        return parse_signature("q,k,cos,sin,spec" if self.tables else "q,k,positions,spec")

    @property
    def grouping(self) -> Grouping:
        return "token" if self.one_token else self.signature.grouping

    @property
    def has_batch_axis(self) -> bool:
        return self.batch or self.layout in BATCHED_LAYOUTS

    @property
    def takes_frequencies(self) -> bool:
        """Whether it gets `inv_freq`: it computes its angles, and none of its frequencies."""
        return self.signature.has("inv_freq")

    def loaded(self, overrides: dict[str, Any]) -> "Traits":
        """These traits, overridden by the user's flags, and with all that `args` implies."""
        given = Traits(**msgspec.structs.asdict(self) | overrides)
        signature = given.signature
        takes_tables = signature.has(*TOKEN_TABLES, *CACHES)
        is_backward_kernel = signature.takes_gradients or self.op == "backward"
        return msgspec.structs.replace(
            given,
            op=given.op or ("backward" if is_backward_kernel else None),
            tables=takes_tables,
            narrow_tables=takes_tables and not given.tables and not signature.has("freqs_cis"),
            autograd=given.framework in _DIFFERENTIABLE and not is_backward_kernel,
            triton_interpreter=_uses_triton_interpreter(),
        )


def _uses_triton_interpreter() -> bool:
    """Asked in the port's process, once the port is imported."""
    triton = sys.modules.get("triton")
    knobs = getattr(triton, "knobs", None)
    if knobs is not None:
        return bool(knobs.runtime.interpret)
    return triton is not None and os.environ.get("TRITON_INTERPRET") == "1"


def _require_one_of(name: str, value: str | None, allowed: Sequence[str]) -> None:
    if value is not None and value not in allowed:
        raise InputError(f"{name} must be {' or '.join(allowed)}, got {value!r}")


def port(
    *,
    framework: Framework = "numpy",
    device: str | None = None,
    tables: bool = False,
    batch: bool = False,
    strided: bool = False,
    strided_positions: bool = False,
    misaligned: bool = False,
    empty: bool = False,
    outputs: bool = False,
    args: str | Sequence[str] | None = None,
    layout: Layout = "thd",
    heads: Literal["model"] | None = None,
    op: Operation | None = None,
    norm: NormOrder | None = None,
    query_scale: bool = False,
    max_position: int | None = None,
    text_only: bool = False,
    conventions: str | Sequence[str] = (),
    reads_config: bool = False,
) -> Callable[[Function], Function]:
    """Declare how a Python port is to be called.

    Args:
        framework, device: the kind of array that it takes, and where they live.
        tables: call it as `port(q, k, cos, sin, spec)`, with float32 `[tokens, pairs]` tables.
            With `args`, keep the tables in float32.
        batch: give every array a batch axis before the tokens.
        strided: also call it with views into a packed QKV buffer whose gaps are poisoned.
        strided_positions: also call it with positions that are a view of a larger buffer.
        misaligned: also call it with q and k that start one element past an aligned address.
        empty: also call it with no tokens, as an engine does on an idle rank.
        outputs: pass poisoned buffers as `out=(out_q, out_k)`, for it to fill.
        args, layout: its parameters as words, and the order of the axes of q and k.
        heads: "model" if it works only with the model's own head counts.
        op, norm, query_scale: what it computes, besides or in place of the forward rotation.
        max_position: it supports only the positions from 0 to `max_position` − 1.
        text_only: it supports only the same position on every M-RoPE axis.
        conventions: sentences on what its engine takes for granted, which the report lists.
        reads_config: it reads `spec.to_config()`. Any port may: each model is checked in full.
    """
    traits = Traits(
        framework=framework,
        device=device,
        tables=tables,
        batch=batch,
        strided=strided,
        strided_positions=strided_positions,
        misaligned=misaligned,
        empty=empty,
        outputs=outputs,
        args=args if args is None or isinstance(args, str) else ",".join(args),
        layout=layout,
        heads=heads,
        op=op,
        norm=norm,
        query_scale=query_scale,
        max_position=max_position,
        text_only=text_only,
        conventions=(conventions,) if isinstance(conventions, str) else tuple(conventions),
    )

    def declare(function: Function) -> Function:
        setattr(function, _ATTRIBUTE, traits)
        return function

    return declare


def declared_traits(function: Callable[..., Any]) -> Traits:
    traits: Traits = getattr(function, _ATTRIBUTE, Traits())
    return traits
