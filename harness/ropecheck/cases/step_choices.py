"""What steps are drawn from: seeded numbers, and the heads, layers and lengths of a model."""

from collections.abc import Sequence
from typing import TypeVar

from ropecheck.cases.inputs import Stream
from ropecheck.cases.sequence import ModelCalls
from ropecheck.cases.steps import Heads, Values

Choice = TypeVar("Choice")
# The most elements of q and k in one call, and in one token of a call that is there for its length.
_CALL_ELEMENTS = 2**24
_SLIM_TOKEN_ELEMENTS = 768
_LONGEST_CALL = 6144
_SHARD_COUNTS = (2, 3, 4, 6, 8, 16, 32)
_VALUES: tuple[Values, ...] = ("normal", "few-zeros", "few-zeros", "zeros", "nan-first", "nan-last")


class Draws:
    """Numbers from a text seed, which are the same on every machine."""

    def __init__(self, seed: str) -> None:
        self._stream = Stream(seed)

    def below(self, limit: int) -> int:
        return int(self._stream.integers(0, max(limit, 1), (1,))[0])

    def one_of(self, choices: Sequence[Choice]) -> Choice:
        return choices[self.below(len(choices))]

    def values(self, tokens: int) -> Values:
        """A call's only token is never padding."""
        return self.one_of(_VALUES if tokens > 1 else _VALUES[:-2])

    def any_size(self, limit: int) -> int:
        """From 0 to `limit` − 1, with every number of digits about as likely."""
        return self.below(min(2 << self.below(max(limit, 1).bit_length()), limit))


def shard_heads(calls: ModelCalls) -> list[Heads]:
    """The head counts on one rank, for each tensor-parallel size, the largest counts first."""
    q_heads, kv_heads = calls.heads
    return [
        (q_heads // count, max(kv_heads // count, 1))
        for count in _SHARD_COUNTS
        if not calls.fixed_heads and q_heads % count == 0
        if kv_heads % count == 0 or count % kv_heads == 0
    ]


def layers_of_type(calls: ModelCalls) -> list[int]:
    return [at for at, spec in calls.layers.items() if spec.layer_type == calls.spec.layer_type]


def slim_heads(calls: ModelCalls) -> Heads | None:
    """Head counts with which a long call is cheap; None for the model's own."""
    if calls.fixed_heads or sum(calls.heads) * calls.spec.head_dim <= _SLIM_TOKEN_ELEMENTS:
        return None
    slim = (h for h in shard_heads(calls) if sum(h) * calls.spec.head_dim <= _SLIM_TOKEN_ELEMENTS)
    return next(slim, (1, 1) if calls.heads[0] == calls.heads[1] else (2, 1))


def longest_call(calls: ModelCalls, heads: Heads | None = None) -> int:
    room = _CALL_ELEMENTS // (sum(heads or calls.heads) * calls.spec.head_dim)
    return max(min(room, calls.end, calls.max_tokens or room, _LONGEST_CALL), 1)
