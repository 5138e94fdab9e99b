"""`Case`: the inputs of one call, validated and identified by content."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec
import numpy as np

from ropecheck.cases.positions import require_positions
from ropecheck.cases.releases import AFTER_FIRST_RELEASE, Release
from ropecheck.core.arrays import Array, numpy_dtype
from ropecheck.core.errors import InputError
from ropecheck.core.profile import Profile
from ropecheck.core.spec import RopeSpec

if TYPE_CHECKING:
    from ropecheck.cases.sequence import CallSequence

MAX_TOKENS = 2**20
MAX_ELEMENTS = 2**27


def require_size(tokens: int, heads: int, head_dim: int) -> None:
    """Refuse a case that is too large. `heads` counts those of q and k together."""
    if not 1 <= tokens <= MAX_TOKENS:
        raise InputError(f"a case has 1 to {MAX_TOKENS:,} tokens, not {tokens:,}")
    if (elements := tokens * heads * head_dim) > MAX_ELEMENTS:
        raise InputError(f"{elements:,} elements in q and k is past the limit of {MAX_ELEMENTS:,}")


def digest(*parts: object) -> str:
    """A 16-digit hash of these arrays and JSON values, for use as an id."""
    hashed = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            hashed.update(f"{part.dtype.name}{part.shape}".encode())
            hashed.update(np.ascontiguousarray(part).view(np.uint8).data)
        else:
            hashed.update(json.dumps(part, sort_keys=True).encode())
    return hashed.hexdigest()[:16]


class Marks(msgspec.Struct, frozen=True, omit_defaults=True, kw_only=True):
    """Labels that say what a case is for. They change no id, and `Source` describes each."""

    representative: bool = False
    added: Release | bool | None = None
    beyond_budget: bool = False

    def set_marks(self) -> dict[str, Any]:
        """The marks that are set, as fields of `Source`."""
        marks = {name: getattr(self, name) for name in Marks.__struct_fields__}
        if self.added is True:
            marks["added"] = AFTER_FIRST_RELEASE
        return {name: value for name, value in marks.items() if value}


class Stored(NamedTuple):
    """The outputs in a case file, and the profile of the reference that gave them."""

    profile: Profile
    q: Array
    k: Array


@dataclass(frozen=True, eq=False)
class Case:
    """q and k are `[tokens, heads, head_dim]`; positions are as `positions.py` says."""

    name: str
    spec: RopeSpec
    q: Array
    k: Array
    positions: Array
    stored: Stored | None = None

    def __post_init__(self) -> None:
        numpy_dtype(self.dtype)
        if self.k.dtype != self.q.dtype:
            raise InputError(f"q is {self.q.dtype} but k is {self.k.dtype}")
        require_positions(self.positions, self.spec)
        for name, x in (("q", self.q), ("k", self.k)):
            if x.ndim != 3 or x.shape[::2] != (self.tokens, self.spec.head_dim) or not x.shape[1]:
                raise InputError(
                    f"{name} has shape {list(x.shape)}; "
                    f"expected [{self.tokens}, heads, {self.spec.head_dim}]"
                )
        require_size(self.tokens, self.q.shape[1] + self.k.shape[1], self.spec.head_dim)

    @cached_property
    def id(self) -> str:
        return digest(self.spec.identity(), self.q, self.k, self.positions)

    @cached_property
    def dtype(self) -> str:
        return str(self.q.dtype)

    @property
    def tokens(self) -> int:
        return int(self.positions.shape[-1])

    def take(self, tokens: slice | Array) -> "Case":
        """The same case on some of its tokens."""
        return Case(
            self.name, self.spec, self.q[tokens], self.k[tokens], self.positions[..., tokens]
        )

    def describe(self) -> str:
        return describe_call(self.spec, self.dtype, {"q": self.q.shape, "k": self.k.shape})


def describe_call(spec: RopeSpec, dtype: str, shapes: dict[str, tuple[int, ...]]) -> str:
    block = f"{spec.rotary_dim} of {spec.head_dim} channels"
    parts = [
        dtype,
        *(f"{name} {list(shape)}" for name, shape in shapes.items()),
        spec.pairing,
        f"{block} from {spec.rotary_offset}" if spec.rotary_offset else block,
        f"theta {spec.theta:.10g}",
    ]
    if spec.scaling:
        parts.append(f"{spec.scaling.kind} × {spec.scaling.factor:g}")
    if spec.depends_on_length:
        parts.append(f"seq_len {spec.seq_len}")
    if spec.axes:
        parts.append(f"{spec.axis_count} axes")
    if spec.op != "forward":
        parts.append(spec.op)
    if spec.norm:
        parts.append(f"norm {spec.norm.order}, eps {spec.norm.eps:g}")
    if spec.query_scale:
        parts.append("query scale")
    return ", ".join(parts)


@dataclass(frozen=True)
class Source:
    """A case that is read or built only when it is needed, with the facts that are known before.

    Attributes:
        path: its file or its suite.
        tokens, elements: its size, with q and k together; 0 where that is not known.
        group: cases with the same group stay together and run in order. Each of their names
            contains it, so `-k` can select them. An independent case is its own group.
        representative: probes and measurements should be modelled on this case.
        added: the release that added it, if that was not the first. A directory of outputs from
            an earlier release lacks it.
        beyond_budget: it is built to have elements that the budget cannot check.
        out_of_scope: why the settings leave nothing of it, if so.
        sequence: set if it is a sequence of calls. `load` then gives only the first of them.
    """

    name: str
    load: Callable[[], Case]
    path: Path | None = None
    tokens: int = 0
    elements: int = 0
    group: str = ""
    representative: bool = False
    added: str | None = None
    beyond_budget: bool = False
    out_of_scope: str | None = None
    sequence: "CallSequence | None" = None

    def __post_init__(self) -> None:
        if not self.group:
            object.__setattr__(self, "group", self.name)

    @cached_property
    def id(self) -> str:
        return self.load().id if self.sequence is None else self.sequence.id

    @property
    def marks(self) -> Marks:
        return Marks(**{name: getattr(self, name) for name in Marks.__struct_fields__})

    @property
    def ordered(self) -> bool:
        """Whether it is one step of a group, and may depend on the steps before it."""
        return self.group != self.name


def declared_group(name: str) -> str:
    """The group that a case's name puts it in: `x@1`, `x@2` … form the group `x@`."""
    stem, at, step = name.rpartition("@")
    return stem + at if at and step.isdecimal() else name
