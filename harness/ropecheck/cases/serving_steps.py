"""The calls that a server makes, as lists of steps.

Ids are hashes of these lists. To check more, add a sequence; do not change one that was released.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from ropecheck.cases.inputs import Stream
from ropecheck.cases.sequence import ModelCalls
from ropecheck.cases.steps import Heads, Step, loop, runs_of, span

# The most elements of q and k in one call; in all the prefills at the model's own head counts; and
# in one token of a call that is there for its length.
CALL_ELEMENTS = 2**24
_PREFILL_ELEMENTS = 2**24
_SLIM_TOKEN_ELEMENTS = 768
_LONGEST_PREFILL = 6144
TILES = (16, 32, 48, 64, 96, 128, 192, 256, 384, 512, 768, 1024, 2048, 4096)
_SHARD_COUNTS = (2, 3, 4, 6, 8, 16, 32)
# The depth of each token of a tree of drafts.
_TREES = ((0, 1, 1, 2, 2, 2, 3, 3), (0, 1, 2, 3, 1, 2, 1), (0, 0, 0, 1, 1), (0, 1, 2, 3, 4))


class Draws:
    """Numbers from a text seed, which are the same on every machine."""

    def __init__(self, seed: str) -> None:
        self._stream = Stream(seed)

    def below(self, limit: int) -> int:
        return int(self._stream.integers(0, max(limit, 1), (1,))[0])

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


def slim_heads(calls: ModelCalls) -> Heads | None:
    """Head counts with which a long call is cheap; None for the model's own."""
    if calls.fixed_heads or sum(calls.heads) * calls.spec.head_dim <= _SLIM_TOKEN_ELEMENTS:
        return None
    slim = (h for h in shard_heads(calls) if sum(h) * calls.spec.head_dim <= _SLIM_TOKEN_ELEMENTS)
    return next(slim, (1, 1) if calls.heads[0] == calls.heads[1] else (2, 1))


def longest_call(calls: ModelCalls, heads: Heads | None = None) -> int:
    room = CALL_ELEMENTS // (sum(heads or calls.heads) * calls.spec.head_dim)
    return max(min(room, calls.end, calls.max_tokens or room, _LONGEST_PREFILL), 1)


def _marks(calls: ModelCalls) -> list[int]:
    """The positions at which a table, an integer type or a scaling may change."""
    spec = calls.spec
    marks = {2**power for power in range(10, 31)} | {spec.original_length or 0}
    if spec.query_scale is not None:
        marks.add(spec.query_scale.length)
    return sorted(mark for mark in marks if 0 < mark < calls.end)


def _prefills(calls: ModelCalls, _: Draws) -> Iterator[Step]:
    around_tiles = [tile + step for tile in TILES for step in (-1, 0, 1)]
    lengths = sorted({*range(2, 15), *around_tiles})
    slim, per_token = slim_heads(calls), calls.elements(Step(span(0)))
    room = _PREFILL_ELEMENTS * (2 if calls.fixed_heads else 1)
    for length in lengths:
        room -= length * per_token
        if room >= 0 or not calls.fixed_heads:
            image = calls.has_images and length % 2 == 1
            yield Step(span(0, length), None if room >= 0 else slim, image=image)
    yield from (Step(span(0, length), slim) for length in range(18, 31))
    # The longest call at the model's head counts: a whole number of large tiles.
    longest = longest_call(calls)
    tile = max((size for size in (64, 256, 1024) if 2 * size <= longest), default=1)
    yield Step(span(0, longest // tile * tile))


def _chunked_prefill(calls: ModelCalls, draws: Draws) -> Iterator[Step]:
    chunk = min(64, calls.max_tokens or 64, calls.end)
    yield from (Step(span(index * chunk, chunk)) for index in range(4))
    yield Step(span(4 * chunk, 37), image=calls.has_images)
    # After a cached prefix, across the original length, and up to the end of the context.
    slim, middle = slim_heads(calls), (calls.spec.original_length or 0) - 700
    for start in (1 + draws.below(200), middle, calls.end - 1024):
        yield from (Step(span(start + offset, 512), slim) for offset in (0, 512))
    yield Step(span(calls.end - chunk, chunk))
    # Continuous batching: a few decoding tokens, and then a chunk of another request.
    decoding = [draws.any_size(calls.end - 2) for _ in range(3)]
    for index in range(2):
        yield Step(runs_of(at + index for at in decoding) + span(index * 29, 29))


def _decode_low(calls: ModelCalls, _: Draws) -> Iterator[Step]:
    for prompt, steps in ((5, 520), (2, 12), (1, 4)):
        yield Step(span(0, prompt))
        yield from loop(Step(span(prompt)), steps)


def _decode_high(calls: ModelCalls, _: Draws) -> Iterator[Step]:
    for mark in _marks(calls):
        yield from loop(Step(span(mark - 2)), 4)
    start = max(calls.end - 200, 8)
    yield Step(span(start - 8, 8))
    yield from loop(Step(span(start)), 200)


def _same_shape(calls: ModelCalls, draws: Draws) -> Iterator[Step]:
    """Each call keeps something of the one before it that a cache might use as its key."""
    for tokens in (1, 4, 16, 67):
        low = draws.below(50)
        first = Step(span(low, tokens))
        high = first.advanced(2 + draws.below(calls.end - tokens - low - 2))
        yield from (first, high, first, first._replace(seed=1))
        if tokens > 1:
            positions = first.positions().tolist()
            same_first = [low, *high.positions().tolist()[1:]]
            same_last = [*positions[:-1], high.stop - 1]
            same_ends = [low, *(at + 1 for at in positions[1:-1]), high.stop - 1]
            for changed in (same_first, same_last, same_ends, same_ends[::-1]):
                yield Step(runs_of(changed))


def _draft_trees(calls: ModelCalls, draws: Draws) -> Iterator[Step]:
    for start in (11, calls.end - 60):
        for tree in _TREES * 2:
            yield Step(runs_of(start + depth for depth in tree))
            # The rejected drafts' positions come again.
            start += 1 + draws.below(max(tree) + 1)


def _tensor_parallel(calls: ModelCalls, draws: Draws) -> Iterator[Step]:
    for heads in shard_heads(calls):
        start = draws.any_size(calls.end - 140)
        yield Step(span(0, 19), heads, all_ways=True)
        yield from loop(Step(span(19), heads), 3)
        yield from (Step(span(start, tokens), heads) for tokens in (64, 131))


def _batches(calls: ModelCalls, draws: Draws) -> Iterator[Step]:
    slim = slim_heads(calls)
    for rows, length in ((3, 17), (4, 8), (5, 2), (9, 3)):
        yield Step(span(0, length) * rows, rows=rows)
        yield from loop(Step(span(length) * rows, rows=rows), 2)
        starts = [draws.any_size(calls.end - length) for _ in range(rows)]
        yield Step(tuple(span(start, length)[0] for start in starts), rows=rows)
    for rows in (2, 3, 4, 6, 7, 8, 16, 17, 32, 33, 65, 257):
        starts = [draws.any_size(calls.end - 3) for _ in range(rows)]
        runs = tuple(span(start)[0] for start in starts)
        yield from loop(Step(runs, slim if rows > 17 else None, rows), 3 if rows <= 8 else 1)


def _zeros(calls: ModelCalls, draws: Draws) -> Iterator[Step]:
    for start, tokens in ((0, 40), (40, 1), (41, 1), (draws.below(calls.end - 7), 7)):
        yield Step(span(start, tokens), values="zeros")


def _nan_padding(calls: ModelCalls, draws: Draws) -> Iterator[Step]:
    """A padding token's memory is never initialised. It must not spoil this call, or the next."""
    for start, tokens in ((0, 32), (draws.below(calls.end - 4), 4)):
        yield Step(span(start, tokens), values="nan-last")
        yield Step(span(start, tokens), values="nan-first")
        yield Step(span(start, tokens))


def layer_steps(calls: ModelCalls) -> Iterator[Step]:
    """A prefill and a decoding step, each through every layer in order."""
    for runs in (span(0, min(3, calls.max_tokens or 3)), span(calls.end - 1)):
        yield from (Step(runs, layer=layer) for layer in calls.layers)


class Scenario(NamedTuple):
    """`generates` says that it occurs only while text is generated, and not in training."""

    name: str
    summary: str
    steps: Callable[[ModelCalls, Draws], Iterator[Step]]
    generates: bool = False


SCENARIOS = (
    Scenario("prefill", "prefills with lengths around the usual tile sizes", _prefills),
    Scenario("chunks", "prefills in chunks", _chunked_prefill, generates=True),
    Scenario("decode-low", "decoding after short prompts", _decode_low, generates=True),
    Scenario("decode-high", "decoding up to the end of the context", _decode_high, generates=True),
    Scenario("same-shape", "one shape again with other positions", _same_shape),
    Scenario("drafts", "trees of draft tokens", _draft_trees, generates=True),
    Scenario("shards", "the head counts of tensor-parallel shards", _tensor_parallel),
    Scenario("batches", "batches of many sizes", _batches),
    Scenario("zeros", "inputs with exact zeros", _zeros),
    Scenario("nan-padding", "NaN in a padding token", _nan_padding, generates=True),
)
