"""The calls that a server makes, as lists of steps.

Ids are hashes of these lists. To check more, add a sequence; do not change one that was released.
"""

from collections.abc import Callable, Iterator
from itertools import cycle
from typing import NamedTuple

from ropecheck.cases.sequence import ModelCalls
from ropecheck.cases.step_choices import (
    Draws,
    layers_of_type,
    longest_call,
    shard_heads,
    slim_heads,
)
from ropecheck.cases.steps import Step, Values, loop, runs_of, span

# The most elements of q and k in all the shorter prefills at the model's own head counts, and in
# one of the many calls that combine features.
_PREFILL_ELEMENTS = 2**24
_MIXED_ELEMENTS = 2**18
_TILES = (16, 32, 48, 64, 96, 128, 192, 256, 384, 512, 768, 1024, 2048, 4096)
_RARE_TILES = (40, 80, 160, 320)
# The depth of each token of a tree of drafts.
_TREES = ((0, 1, 1, 2, 2, 2, 3, 3), (0, 1, 2, 3, 1, 2, 1), (0, 0, 0, 1, 1), (0, 1, 2, 3, 4))


def _marks(calls: ModelCalls) -> list[int]:
    """The positions at which a table, an integer type or a scaling may change."""
    spec = calls.spec
    marks = {2**power for power in range(10, 31)} | {spec.original_length or 0}
    if spec.query_scale is not None:
        marks.add(spec.query_scale.length)
    return sorted(mark for mark in marks if 0 < mark < calls.end)


def _prefills(calls: ModelCalls, _: Draws) -> Iterator[Step]:
    """Each is in the next layer. A few are followed by their first decoding step."""
    layers = cycle(layers_of_type(calls) or [None])
    around_tiles = [tile + step for tile in _TILES for step in (-1, 0, 1)]
    slim, per_token = slim_heads(calls), calls.elements(Step(span(0)))
    room = _PREFILL_ELEMENTS * (2 if calls.fixed_heads else 1)
    for length in sorted({*range(2, 15), *around_tiles}):
        room -= length * per_token
        if room >= 0 or not calls.fixed_heads:
            image = calls.has_images and length % 2 == 1
            heads = None if room >= 0 else slim
            values: Values = "few-zeros" if length % 4 == 1 else "normal"
            step = Step(span(0, length), heads, layer=next(layers), values=values, image=image)
            yield step
            if length in (64, 513, 4097):
                yield step._replace(runs=span(length), image=False)
    for length in (*range(18, 31), *(tile + step for tile in _RARE_TILES for step in (-1, 0, 1))):
        yield Step(span(0, length), slim, layer=next(layers))
    # The longest call at the model's head counts: a whole number of large tiles.
    longest = longest_call(calls)
    tile = max((size for size in (64, 256, 1024) if 2 * size <= longest), default=1)
    length, last_layer = longest // tile * tile, max(layers_of_type(calls), default=None)
    yield Step(span(0, length), layer=last_layer, values="few-zeros")
    yield Step(span(length), layer=last_layer)


def _chunked_prefill(calls: ModelCalls, draws: Draws) -> Iterator[Step]:
    chunk = min(64, calls.max_tokens or 64, calls.end)
    yield from (Step(span(index * chunk, chunk)) for index in range(4))
    yield Step(span(4 * chunk, 37), image=calls.has_images)
    # After a cached prefix, across the original length, and up to the end of the context.
    slim, middle = slim_heads(calls), (calls.spec.original_length or 0) - 700
    prefix = 1 + draws.below(200)
    yield from (Step(span(prefix + offset, 160)) for offset in (0, 160))
    for start in (middle, calls.end - 1024):
        yield from (Step(span(start + offset, 512), slim) for offset in (0, 512))
    yield from (Step(span(calls.end - tokens, tokens)) for tokens in (chunk, 177))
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
    last_layer = max(layers_of_type(calls), default=None)
    yield from loop(Step(span(start), layer=last_layer, values="few-zeros"), 200)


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
    for start in (11, calls.end - 70):
        for tree in _TREES:
            for _ in range(3):
                yield Step(runs_of(start + depth for depth in tree))
                # The rejected drafts' positions come again.
                start += 1 + draws.below(max(tree) + 1)
    for rows in (3, 20):
        starts = [draws.any_size(calls.end - 8) for _ in range(rows)]
        runs = runs_of(start + depth for start in starts for depth in _TREES[1])
        yield from loop(Step(runs, slim_heads(calls), rows), 2)


def _tensor_parallel(calls: ModelCalls, draws: Draws) -> Iterator[Step]:
    # Decoding crosses the end of a page of any usual size, where the context is long enough.
    page_end = min(3072, calls.end // 2)
    for heads in shard_heads(calls):
        yield Step(span(0, 19), heads, all_ways=True)
        yield Step(span(max(page_end - 151, 0), 131), heads)
        yield from loop(Step(span(max(page_end - 20, 0)), heads), 36)
        yield Step(span(calls.end - 64 - draws.below(64), 64), heads)


def _batches(calls: ModelCalls, draws: Draws) -> Iterator[Step]:
    slim, layers = slim_heads(calls), cycle(layers_of_type(calls)[::-1] or [None])
    for rows, length in ((3, 17), (4, 8), (5, 2), (9, 3), (18, 4)):
        like = Step(span(0, length) * rows, slim if rows > 9 else None, rows, next(layers))
        yield like
        yield from loop(like._replace(runs=span(length) * rows), 2)
        # Two chunks, with each row at an offset of its own.
        room = calls.end - 2 * length
        starts = [draws.below(room), *(draws.any_size(room) for _ in range(rows - 1))]
        chunk = like._replace(runs=tuple(span(start, length)[0] for start in starts))
        yield from (chunk, chunk.advanced(length))
    for rows in (2, 3, 4, 6, 7, 8, 16, 17, 32, 33, 65, 257):
        runs = tuple(span(draws.any_size(calls.end - 3))[0] for _ in range(rows))
        values: Values = "few-zeros" if rows % 2 else "normal"
        first = Step(runs, slim if rows > 17 else None, rows, next(layers), values)
        yield from loop(first, 3 if rows <= 8 else 1)
    runs = tuple(span(draws.any_size(calls.end - 130))[0] for _ in range(12))
    yield from loop(Step(runs, slim_heads(calls), rows=12), 130)


def _zeros(calls: ModelCalls, draws: Draws) -> Iterator[Step]:
    for start, tokens in ((0, 40), (40, 1), (41, 1), (draws.below(calls.end - 7), 7)):
        yield Step(span(start, tokens), values="zeros")


def _nan_padding(calls: ModelCalls, draws: Draws) -> Iterator[Step]:
    """A padding token's memory is never initialised. It must not spoil this call, or the next."""
    for start, tokens in ((0, 72), (draws.below(calls.end - 4), 4)):
        yield Step(span(start, tokens), values="nan-last")
        yield Step(span(start, tokens), values="nan-first")
        yield Step(span(start, tokens))
    # Padded up to the sizes that engines capture graphs for, one chunk after another.
    for tokens in (8, 64, 128, 256):
        first = Step(span(draws.any_size(calls.end - 2 * tokens), tokens), slim_heads(calls))
        yield from (step._replace(values="nan-last") for step in (first, first.advanced(tokens)))


def _mixed(calls: ModelCalls, draws: Draws) -> Iterator[Step]:
    """Requests whose heads, layer, length, offset and values are drawn, so that they combine."""
    for _ in range(24):
        heads = draws.one_of([None, *shard_heads(calls)])
        like = Step(span(0), heads, layer=draws.one_of(layers_of_type(calls) or [None]))
        most = min(_MIXED_ELEMENTS // calls.elements(like), longest_call(calls, heads))
        tokens = 2 + draws.one_of((draws.any_size(most - 1), draws.below(most - 1)))
        room = calls.end - 2 * tokens - 8
        start = draws.one_of((draws.any_size(room), draws.below(room)))
        for runs in (span(start, tokens), span(start + tokens, 1 + draws.below(tokens))):
            yield like._replace(runs=runs, values=draws.values(len(runs[0])))
        start = runs[0].stop
        yield from loop(like._replace(runs=span(start), values=draws.values(1)), 2)
        tree = runs_of(start + 2 + depth for depth in draws.one_of(_TREES))
        yield like._replace(runs=tree, values=draws.values(2))
        # A batch of short chunks, the first of which crosses the end of a page; then it decodes.
        rows = min(3 + draws.below(22), most)
        length = 2 + draws.below(min(most // max(rows, 1) - 1, 3))
        starts = [draws.below(room) // 2048 * 2048 + min(2047, room)]
        starts += [draws.any_size(room) for _ in range(rows - 1)]
        batch = like._replace(runs=tuple(span(at, length)[0] for at in starts), rows=len(starts))
        yield batch._replace(values=draws.values(2))
        runs = tuple(span(at + length)[0] for at in starts)
        yield batch._replace(runs=runs, values=draws.values(len(runs)))


def layer_steps(calls: ModelCalls) -> Iterator[Step]:
    """Two chunks of a prefill, a decoding step and a tree, each through every layer in order."""
    tokens = min(17, calls.max_tokens or 17, calls.end)
    # The second chunk crosses a power of two, if the context has a large one.
    start = max(max(_marks(calls), default=0) // 2 - tokens - 3, 0)
    last = max(calls.end - 4, 0)
    for step in (
        Step(span(start, tokens), slim_heads(calls)),
        Step(span(start + tokens, tokens), slim_heads(calls)),
        Step(span(last)),
        Step(runs_of(last + 1 + depth for depth in (0, 1, 1, 2, 1)), slim_heads(calls)),
    ):
        yield from (step._replace(layer=layer) for layer in calls.layers)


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
    Scenario("mixed", "random requests that combine the other sequences", _mixed, generates=True),
)
