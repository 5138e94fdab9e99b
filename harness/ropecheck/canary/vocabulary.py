"""A canary's tokens: what each is for, and how it is spelled.

A *key* token carries k in two pairs, and a *query* token carries q. *Marker* tokens are never in a
prompt: their logits hold the attention weights. All other tokens are *plain*. They have
q = k = v = 0, and their logit is always 0.
"""

import itertools
import string
from collections.abc import Sequence
from typing import NamedTuple

HEADS = 4
# A narrow query shows so many keys in two heads. With its own logit, two references and one plain
# token, that is ten logprobs, which every supported server returns.
_KEYS_PER_NARROW_QUERY = 3
NARROW_LOGPROBS = 2 * _KEYS_PER_NARROW_QUERY + 4

# GLM's converter in llama.cpp looks up the last four.
SPECIAL = ("<unk>", "<s>", "</s>", "<|endoftext|>", "<|user|>", "<|observation|>", "[gMASK]")
UNKNOWN, BOS, EOS = range(3)
BYTES = tuple(f"<0x{value:02X}>" for value in range(256))
# A space and a line feed as tokenizers spell them, two fillers, and the letters of the names.
PLAIN = (*SPECIAL, *BYTES, *"▁ĠĊ01", *string.ascii_letters)
FILLER, OTHER_FILLER = PLAIN.index("0"), PLAIN.index("1")


class Query(NamedTuple):
    """A query token, and the keys (by their number in the layer) and heads that it shows."""

    token: int
    keys: range
    heads: range


class LayerTokens(NamedTuple):
    """`wide` shows every key at once. The `narrow` ones share them out, for top-k logprobs."""

    keys: range
    wide: Query
    narrow: tuple[Query, ...]

    @property
    def queries(self) -> tuple[Query, ...]:
        return (self.wide, *self.narrow)


class Vocabulary:
    """
    Attributes:
        references: for each head, the marker of the weight that a query gives to itself.
        markers: for each key and head, the marker of the weight that the key gets.
        signature: a token that ranks the `signature_markers` in an order of this canary's own.
        layers: the tokens of each layer that has attention, in the order of `head_dims`.
    """

    def __init__(self, head_dims: Sequence[int]) -> None:
        self._count = len(PLAIN)
        self.references = self._take(HEADS)
        self.markers = self._take(HEADS * (max(head_dims) // 4))
        (self.signature,) = self._take(1)
        self.signature_markers = self._take(NARROW_LOGPROBS - 2)
        self.layers = tuple(self._layer(head_dim // 4) for head_dim in head_dims)
        self.named = range(len(PLAIN), self._count)
        self.size = -(-self._count // 64) * 64
        self.spellings = [*PLAIN, *_names(self.size - len(PLAIN))]

    def _take(self, count: int) -> range:
        self._count += count
        return range(self._count - count, self._count)

    def _layer(self, key_count: int) -> LayerTokens:
        keys, numbers = self._take(key_count), range(key_count)
        wide = Query(self._take(1)[0], numbers, range(HEADS))
        narrow = tuple(
            Query(self._take(1)[0], numbers[first : first + _KEYS_PER_NARROW_QUERY], heads)
            for first in numbers[::_KEYS_PER_NARROW_QUERY]
            for heads in (range(2), range(2, HEADS))
        )
        return LayerTokens(keys, wide, narrow)

    def marker(self, key: int, head: int) -> int:
        return self.markers[HEADS * key + head]

    def shown_by(self, query: Query) -> list[int]:
        """The markers and references whose logits this query leaves above 0."""
        markers = [self.marker(key, head) for key in query.keys for head in query.heads]
        return [*markers, *(self.references[head] for head in query.heads)]

    def channel(self, token: int) -> int:
        """The channel of the residual stream that belongs to a named token."""
        return token - self.named.start


def _names(count: int) -> list[str]:
    """A capital and one or two small letters, so that any tokenizer splits them in one way."""
    upper, lower = string.ascii_uppercase, string.ascii_lowercase
    letters = itertools.chain(
        itertools.product(upper, lower), itertools.product(upper, lower, lower)
    )
    return ["".join(name) for name in itertools.islice(letters, count)]
