"""`Case`: the inputs of one call, validated and identified by content."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ropecheck.arrays import Array, Positions, numpy_dtype
from ropecheck.errors import InputError
from ropecheck.profile import Profile
from ropecheck.spec import RopeSpec

MAX_TOKENS = 2**20
MAX_ELEMENTS = 2**27
MAX_POSITION = 2**31 - 1


def require_size(tokens: int, heads: int, head_dim: int) -> None:
    """Refuse a case past the limits. `heads` counts those of q and k together."""
    if not 1 <= tokens <= MAX_TOKENS:
        raise InputError(f"a case has 1 to {MAX_TOKENS:,} tokens, not {tokens:,}")
    if (elements := tokens * heads * head_dim) > MAX_ELEMENTS:
        raise InputError(f"{elements:,} elements in q and k is past the limit of {MAX_ELEMENTS:,}")


def require_positions(lowest: int, highest: int) -> None:
    if max(-lowest, highest) > MAX_POSITION:
        beyond = highest if highest > MAX_POSITION else lowest
        raise InputError(f"position {beyond} is past the limit of ±{MAX_POSITION:,}")


def digest(*parts: object) -> str:
    """An id for these arrays and JSON values."""
    hashed = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            hashed.update(f"{part.dtype.name}{part.shape}".encode())
            hashed.update(np.ascontiguousarray(part).view(np.uint8).data)
        else:
            hashed.update(json.dumps(part, sort_keys=True).encode())
    return hashed.hexdigest()[:16]


class Stored(NamedTuple):
    """The outputs in a case file, and the profile of the reference that gave them."""

    profile: Profile
    q: Array
    k: Array


@dataclass(frozen=True, eq=False)
class Case:
    """q and k are `[tokens, heads, head_dim]`; positions, int64 `[tokens]` or `[axes, tokens]`."""

    name: str
    spec: RopeSpec
    q: Array
    k: Array
    positions: Positions
    stored: Stored | None = None

    def __post_init__(self) -> None:
        numpy_dtype(self.dtype)
        if self.k.dtype != self.q.dtype:
            raise InputError(f"q is {self.q.dtype} but k is {self.k.dtype}")
        axes = (self.spec.axis_count,) if self.spec.axes else ()
        positions = self.positions
        if positions.dtype != np.int64 or not positions.ndim or positions.shape[:-1] != axes:
            raise InputError(
                f"positions is {positions.dtype} {list(positions.shape)}; "
                f"expected int64 [{''.join(f'{count}, ' for count in axes)}tokens]"
            )
        for name, x in (("q", self.q), ("k", self.k)):
            if x.ndim != 3 or x.shape[::2] != (self.tokens, self.spec.head_dim) or not x.shape[1]:
                raise InputError(
                    f"{name} has shape {list(x.shape)}; "
                    f"expected [{self.tokens}, heads, {self.spec.head_dim}]"
                )
        require_size(self.tokens, self.q.shape[1] + self.k.shape[1], self.spec.head_dim)
        require_positions(int(positions.min()), int(positions.max()))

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
        spec = self.spec
        block = f"{spec.rotary_dim} of {spec.head_dim} channels"
        parts = [
            self.dtype,
            f"q {list(self.q.shape)}, k {list(self.k.shape)}",
            spec.pairing,
            f"{block} from {spec.rotary_offset}" if spec.rotary_offset else block,
            f"theta {spec.theta:.10g}",
        ]
        parts += [f"{spec.scaling.kind} × {spec.scaling.factor:g}"] if spec.scaling else []
        parts += [f"seq_len {spec.seq_len}"] if spec.depends_on_length else []
        parts += [f"{spec.axis_count} axes"] if spec.axes else []
        return ", ".join(parts)


class Source(NamedTuple):
    """A case that is read or built only when it is needed. `path` is its file or its suite.

    `tokens` and `elements` are 0 where they are not known beforehand.
    """

    name: str
    load: Callable[[], Case]
    path: Path | None = None
    tokens: int = 0
    elements: int = 0

    @property
    def group(self) -> str:
        """Cases named `x@1`, `x@2` … are one group: they stay together, and run in that order."""
        stem, at, step = self.name.rpartition("@")
        return stem + at if at and step.isdecimal() else self.name
