"""Converting a case of the plain rotation to one for `--op`, `--norm` or `--query-scale`."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from ropecheck.cases.case import Case, Source
from ropecheck.cases.inputs import Stream
from ropecheck.core.arrays import Array
from ropecheck.core.errors import InputError
from ropecheck.core.files import naming
from ropecheck.core.spec import Norm, NormOrder, Operation, QueryScale, RopeSpec

# The two values that models use. Cases without a model get both, to expose a hard-coded eps.
_USUAL_EPS = (1e-6, 1e-5)
# For cases without a model: Ministral 3's beta, and a length that the bundled positions straddle.
USUAL_QUERY_SCALE = QueryScale(beta=0.1, length=2048)
# Normal inputs stay below this. A head above it has values spread over most exponents.
_ORDINARY_SIZE = 64


@dataclass(frozen=True)
class OperationRequest:
    """What the port computes besides the forward rotation. A field that is None changes nothing."""

    op: Operation | None = None
    norm: NormOrder | None = None
    eps: float | None = None
    query_scale: QueryScale | None = None

    def __post_init__(self) -> None:
        if self.norm and self.op not in (None, "forward"):
            raise InputError(f"--norm is checked with --op forward only, not with {self.op}")
        if self.query_scale and self.op == "shift":
            raise InputError("--op shift moves keys, so it cannot go with --query-scale")

    def spec(self, spec: RopeSpec) -> RopeSpec:
        """`spec` with these fields set. Raises `InputError` if it already has other values."""
        changes: dict[str, Any] = {}
        if self.op not in (None, spec.op):
            if spec.op != "forward":
                raise InputError(f"it is a case of op {spec.op}, but the port's op is {self.op}")
            changes["op"] = self.op
        if self.norm and spec.norm is None:
            changes["norm"] = drawn_norm(self.norm, spec.head_dim, self.eps)
        elif self.norm and spec.norm and spec.norm.order != self.norm:
            raise InputError(
                f"its norm comes {spec.norm.order} the rotation, but the port's comes {self.norm}"
            )
        if self.query_scale and spec.query_scale is None and spec.axes is None:
            changes["query_scale"] = self.query_scale
        return spec.replace(**changes) if changes else spec

    def case(self, case: Case) -> Case:
        """`case` for this operation, with inputs that test it as hard as they test the rotation."""
        with naming(case.name):
            spec = self.spec(case.spec)
        if spec is case.spec:
            return case
        tensors, positions = [case.q, case.k], case.positions
        if spec.op != case.spec.op:
            if spec.op == "shift":
                order, turns_back, positions = _half_moved_back(positions, spec)
                tensors = [x[order] for x in tensors]
            else:
                turns_back = np.ones(case.tokens, bool)
            tensors = [_as_outputs(x, spec, turns_back) for x in tensors]
        if spec.norm is not None and case.spec.norm is None:
            tensors = [sized_for_norm(x, spec.norm) for x in tensors]
        q, k = tensors
        return Case(case.name, spec, q, k, positions)

    def source(self, source: Source) -> Source:
        if self == OperationRequest():
            return source
        return replace(source, load=partial(self._load, source))

    def _load(self, source: Source) -> Case:
        return self.case(source.load())


def drawn_norm(order: NormOrder, head_dim: int, eps: float | None = None) -> Norm:
    """A norm whose weights lie in 0.5…1.5, are exact in every type, and differ between q and k."""
    stream = Stream(f"norm {head_dim}")
    q_weight, k_weight = (stream.integers(64, 192, (2, head_dim)) / 128).tolist()
    if eps is None:
        eps = _USUAL_EPS[stream.integers(0, len(_USUAL_EPS), (1,))[0]]
    return Norm(order, eps, tuple(q_weight), tuple(k_weight))


def sized_for_norm(x: Array, norm: Norm) -> Array:
    """`x` with every third token so small that eps matters, and no square that overflows."""
    values = x.astype(np.float32)
    with np.errstate(invalid="ignore"):
        sizes = np.where(np.isfinite(values), np.abs(values), 0).max(axis=-1)
        is_wide = sizes > _ORDINARY_SIZE
        fractions, exponents = np.frexp(values[is_wide])
        values[is_wide] = np.ldexp(fractions, exponents // 4)
        # No smaller than 2^-12, or most of a float16 head would be subnormal.
        values[1::3] *= 2.0 ** max(round(math.log2(norm.eps) / 2), -12)
    return values.astype(x.dtype, copy=False)


def _half_moved_back(positions: Array, spec: RopeSpec) -> tuple[Array, Array, Array]:
    """A new order of the tokens, which of them now move back, and their distances.

    The first half is negated and reversed, so that consecutive positions stay consecutive.
    """
    tokens = positions.shape[-1]
    order = np.concatenate((np.arange(tokens // 2)[::-1], np.arange(tokens // 2, tokens)))
    reordered = positions[..., order]
    holds_anchor = np.atleast_2d(reordered == spec.anchor).any(axis=0)
    moves_back = (np.arange(tokens) < tokens // 2) & ~holds_anchor
    return order, moves_back, np.ascontiguousarray(np.where(moves_back, -reordered, reordered))


def _as_outputs(x: Array, spec: RopeSpec, turns_back: Array) -> Array:
    """`x`'s pairs where outputs have theirs, mirrored in the tokens that turn the other way.

    A pair that was built to cancel then still does.
    """
    first, second = spec.channels()
    output_first, output_second = spec.channels(output=True)
    moved = x.copy()
    moved[..., output_first] = x[..., first]
    moved[..., output_second] = np.where(turns_back[:, None, None], -x[..., second], x[..., second])
    return moved
