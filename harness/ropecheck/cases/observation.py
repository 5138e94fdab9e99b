"""`Observation`: what went into a rotation and what came out, wherever that was seen."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ropecheck.cases.case import Case, describe_call
from ropecheck.core.arrays import Array, Positions
from ropecheck.core.calls import PortFailure, Way
from ropecheck.core.spec import RopeSpec
from ropecheck.core.stored_range import StoredRange, stored_range

# "q", "k" or both, each `[tokens, heads, head_dim]`.
Tensors = Mapping[str, Array]


class Repeats(NamedTuple):
    """Which tokens had the same input, where that input is known only from the first one's output.

    Attributes:
        ids: `[tokens]`, equal where the inputs were.
        origins: the position of the first token with each token's id. The observation's positions
            are distances from these.
        key_spread: the standard deviation of each of k's outputs from quantisation; 0 for none.
        noise: how far inputs with one id may differ, as a share of a typical pair's length.
    """

    ids: Array
    origins: Positions
    key_spread: Array
    noise: float

    def take(self, tokens: slice | Array) -> "Repeats":
        return Repeats(
            self.ids[tokens], self.origins[..., tokens], self.key_spread[tokens], self.noise
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class Observation:
    """Tensors before and after one rotation.

    Attributes:
        positions: `[tokens]` or `[axes, tokens]`.
        after: has the names, shapes and dtype of `before`. It is empty if there is a `failure`,
            or if the call is only part of a port's history.
        tables: the cos and sin that the port was given, float32 `[tokens, pairs]`. They count as
            exact, so only the rotation is judged.
        other_ways: what came out for the same inputs handed over in another way, where it differs.
        input_error: how far `before` may be from the true input, as a share of a pair's length.
        input_noise: how far any pair of it may be besides, whatever its length.
        stored_as: the format that k's outputs were stored in and read back from, if any.
        repeats: set if `before` is an estimate that several tokens share.
    """

    spec: RopeSpec
    positions: Positions
    before: Tensors
    after: Tensors = field(default_factory=dict)
    name: str = "outputs"
    tables: tuple[Array, Array] | None = None
    failure: PortFailure | None = None
    other_ways: Mapping[Way, Tensors] = field(default_factory=dict)
    input_error: float = 0.0
    input_noise: float = 0.0
    stored_as: str | None = None
    repeats: Repeats | None = None

    @classmethod
    def of(cls, case: Case, got: tuple[Array, Array] | PortFailure) -> "Observation":
        """`got` is (q, k) as they came out, or the reason that they did not."""
        return cls(
            spec=case.spec,
            positions=case.positions,
            before={"q": case.q, "k": case.k},
            after={} if isinstance(got, PortFailure) else {"q": got[0], "k": got[1]},
            name=case.name,
            failure=got if isinstance(got, PortFailure) else None,
        )

    @property
    def tokens(self) -> int:
        return int(self.positions.shape[-1])

    @cached_property
    def dtype(self) -> str:
        return next(iter(self.before.values())).dtype.name

    @property
    def has_exact_input(self) -> bool:
        return not (self.input_error or self.input_noise)

    @property
    def reported_positions(self) -> Positions:
        """The tokens' own positions, where `positions` are distances from an earlier token."""
        return self.positions if self.repeats is None else self.positions + self.repeats.origins

    def is_quantised(self, name: str) -> bool:
        return self.stored_as is not None and name == "k"

    @cached_property
    def stored_range(self) -> StoredRange | None:
        """What each of k's outputs may have been before it was stored. None if it was not."""
        if self.stored_as is None or "k" not in self.after:
            return None
        # An input that is not finite can spoil the scale of its whole token.
        is_sound = np.isfinite(self.before["k"]).all(axis=(1, 2), keepdims=True)
        keys = self.after["k"]
        return stored_range(np.where(is_sound, keys, np.zeros_like(keys)), self.stored_as)

    @property
    def case(self) -> Case:
        """The inputs, as a port takes them. A lone tensor stands for both q and k."""
        return Case(self.name, self.spec, *_q_and_k(self.before), self.positions)

    @property
    def got(self) -> tuple[Array, Array]:
        """What came out for the q and the k of `case`."""
        return _q_and_k(self.after)

    def describe(self) -> str:
        shapes = {name: tensor.shape for name, tensor in self.before.items()}
        return describe_call(self.spec, self.dtype, shapes)

    def by_way(self) -> dict[Way, "Observation"]:
        """One observation for each way that gave outputs of its own, the dense one first."""
        outputs: dict[Way, Tensors] = {"dense": self.after, **self.other_ways}
        return {way: replace(self, after=after, other_ways={}) for way, after in outputs.items()}

    def take(self, tokens: slice | Array) -> "Observation":
        """The same observation on some of its tokens."""

        def cut(tensors: Tensors) -> Tensors:
            return {name: tensor[tokens] for name, tensor in tensors.items()}

        taken = replace(
            self,
            positions=self.positions[..., tokens],
            before=cut(self.before),
            after=cut(self.after),
            tables=self.tables and (self.tables[0][tokens], self.tables[1][tokens]),
            other_ways={way: cut(after) for way, after in self.other_ways.items()},
            repeats=self.repeats and self.repeats.take(tokens),
        )
        if whole := self.stored_range:
            # A few tokens may not show their scale, so they keep what all of them showed.
            part = whole._replace(low=whole.low[tokens], high=whole.high[tokens])
            vars(taken)["stored_range"] = part
        return taken


def _q_and_k(tensors: Tensors) -> tuple[Array, Array]:
    if len(tensors) == 1:
        (lone,) = tensors.values()
        return lone, lone
    return tensors["q"], tensors["k"]
