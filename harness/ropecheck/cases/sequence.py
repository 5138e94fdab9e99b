"""`CallSequence`: calls that a port gets in order, and that are reported as one case."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property

import numpy as np

from ropecheck.cases.case import Case, Source, digest, require_size
from ropecheck.cases.inputs import PERIOD, Stream
from ropecheck.cases.positions import Coordinates, first_axis, on_every_axis, on_grid
from ropecheck.cases.steps import Heads, Step, format_steps
from ropecheck.core.arrays import Array, numpy_dtype
from ropecheck.core.errors import InputError
from ropecheck.core.spec import RopeSpec

# Strides through the pool of values. They are large, so that nearby calls share no stretch of it.
_PER_POSITION, _PER_SEED, _PER_LAYER, _K_OFFSET = 162_007, 100_003, 61_879, 131_071
_ZERO_EVERY = 97


@dataclass(frozen=True, eq=False, kw_only=True)
class ModelCalls:
    """What the calls of one layer type have in common. It turns a step into a case.

    Attributes:
        heads: the model's own. With `fixed_heads` the port takes no others.
        end: every position is below this. On a grid, it is the number of tokens.
        layers: the spec of each layer that is checked, of whichever type, by its index.
        length_follows_calls: each call's `seq_len` is its largest position plus one.
        has_images: the positions may differ between the M-RoPE axes.
    """

    spec: RopeSpec
    dtype: str
    heads: Heads
    end: int
    fixed_heads: bool = False
    max_tokens: int | None = None
    layers: Mapping[int, RopeSpec] = field(default_factory=dict)
    length_follows_calls: bool = False
    has_images: bool = False
    grid: Coordinates | None = None

    def heads_of(self, step: Step) -> Heads:
        return step.heads or self.heads

    def layer_spec(self, step: Step) -> RopeSpec:
        return self.spec if step.layer is None else self.layers[step.layer]

    def elements(self, step: Step) -> int:
        return step.tokens * sum(self.heads_of(step)) * self.layer_spec(step).head_dim

    def require_valid(self, step: Step) -> None:
        """Raises `InputError` for a call that the model, or the scope, does not have."""
        if step.layer is not None and step.layer not in self.layers:
            raise InputError(f"layer {step.layer} is not one of the model's rotating layers")
        if min(run.start for run in step.runs) < 0 or step.stop > self.end:
            raise InputError(f"its positions must be from 0 to {self.end - 1}")
        if step.tokens > min(self.end, self.max_tokens or self.end):
            limit = "the context" if step.tokens > self.end else "--max-tokens"
            raise InputError(f"it has {step.tokens} tokens, more than {limit}")
        if step.image and not self.has_images:
            raise InputError("image needs a model with M-RoPE, and no --text-only")
        if self.fixed_heads and self.heads_of(step) != self.heads:
            raise InputError("the port takes only the model's head counts")
        require_size(step.tokens, sum(self.heads_of(step)), self.layer_spec(step).head_dim)

    def is_valid(self, step: Step) -> bool:
        try:
            self.require_valid(step)
        except InputError:
            return False
        return True

    def case(self, step: Step, name: str = "call") -> Case:
        spec = self.layer_spec(step)
        if self.length_follows_calls and spec.depends_on_length:
            spec = spec.replace(seq_len=step.stop)
        offset = step.start * _PER_POSITION + step.seed * _PER_SEED + (step.layer or 0) * _PER_LAYER
        q, k = (
            _values(step, offset + shift, (step.tokens, heads, spec.head_dim), self.dtype)
            for heads, shift in zip(self.heads_of(step), (0, _K_OFFSET), strict=True)
        )
        return Case(name, spec, q, k, self._positions(step, spec))

    def _positions(self, step: Step, spec: RopeSpec) -> Array:
        positions = step.positions()
        if self.grid is not None:
            rows = on_grid(self.grid, positions)
            return rows if spec.axes else first_axis(rows)
        if not step.image:
            return on_every_axis(positions, spec)
        # The axes must differ widely, or a slow pair would not show which one it reads.
        return np.stack([positions // (axis + 1) for axis in range(spec.axis_count)])


@cache
def _pool(dtype: str) -> Array:
    """Two periods of normal values, so that any stretch of one period is a slice."""
    period = Stream("sequences").normal((PERIOD,)).astype(numpy_dtype(dtype))
    pool = np.concatenate((period, period))
    pool.flags.writeable = False
    return pool


def _values(step: Step, offset: int, shape: tuple[int, int, int], dtype: str) -> Array:
    count, start = shape[0] * shape[1] * shape[2], offset % PERIOD
    values = _pool(dtype)[start : start + min(count, PERIOD)]
    values = (np.resize(values, count) if count > PERIOD else values).reshape(shape)
    if step.values == "normal":
        return values
    if count <= PERIOD:
        values = values.copy()  # it is still a view of the pool
    if step.values == "few-zeros":
        values.reshape(-1)[offset % 7 :: _ZERO_EVERY] = 0
    elif step.values == "zeros":
        # A third of the elements, and so some whole pairs; then whole heads; then whole tokens.
        values[np.abs(values.astype(np.float32)) < 0.43] = 0
        values[:, 2::3] = 0
        values[1::4] = 0
    else:
        values[0 if step.values == "nan-first" else -1] = np.nan
    return values


def real_tokens(step: Step) -> slice:
    """The tokens that are not padding. Only their results count."""
    return {"nan-first": slice(1, None), "nan-last": slice(-1)}.get(step.values, slice(None))


@dataclass(frozen=True, eq=False)
class CallSequence:
    """
    Attributes:
        summary: what an engine is doing in it, for reports.
        draw: for `--search`: gives its nth further list of steps, from 1.
    """

    name: str
    summary: str
    calls: ModelCalls
    steps: Sequence[Step]
    draw: Callable[[int], Sequence[Step]] | None = None

    @cached_property
    def id(self) -> str:
        calls = self.calls
        used = sorted({step.layer for step in self.steps if step.layer is not None})
        by_type = {calls.layers[layer].layer_type: calls.layers[layer] for layer in used}
        specs = [spec.identity() for spec in (calls.spec, *by_type.values())]
        facts = (calls.dtype, calls.heads, calls.length_follows_calls, calls.grid)
        return digest("sequence", specs, *facts, format_steps(self.steps))

    def source(self) -> Source:
        return Source(
            self.name,
            lambda: self.calls.case(self.steps[0], self.name),
            tokens=max(step.tokens for step in self.steps),
            elements=sum(map(self.calls.elements, self.steps)),
            sequence=self,
        )
