"""The random traffic that `--search` sends: requests with a prefill and what follows it."""

from collections.abc import Iterator, Sequence
from typing import TypeVar

from ropecheck.cases.sequence import ModelCalls
from ropecheck.cases.serving_steps import Draws, longest_call, shard_heads
from ropecheck.cases.steps import Step, Values, loop, runs_of, span

Choice = TypeVar("Choice")
_PREFILLS = 12
_VALUES: tuple[Values, ...] = ("normal",) * 5 + ("zeros", "nan-first", "nan-last")


def _one_of(draws: Draws, choices: Sequence[Choice]) -> Choice:
    return choices[draws.below(len(choices))]


def random_steps(calls: ModelCalls, draws: Draws, *, generates: bool) -> Iterator[Step]:
    """Requests on one rank. Without `generates`, only their prefills and a batch."""
    layer_type = calls.spec.layer_type
    layers = [index for index, spec in calls.layers.items() if spec.layer_type == layer_type]
    like = Step(
        span(0),
        heads=_one_of(draws, [None, None, *shard_heads(calls)]),
        layer=_one_of(draws, [None, *layers]),
        seed=draws.below(1000),
    )
    longest, position = longest_call(calls, like.heads), 0
    for _ in range(_PREFILLS):
        chunk = 1 + draws.any_size(longest)
        position = _one_of(draws, (0, draws.any_size(calls.end), draws.below(calls.end)))
        position = min(position, calls.end - chunk)
        for tokens in [chunk] * _one_of(draws, (0, 0, 2)) + [1 + draws.below(chunk)]:
            values = _one_of(draws, _VALUES) if tokens > 1 and generates else "normal"
            image = calls.has_images and draws.below(2) == 0
            yield like._replace(runs=span(position, tokens), values=values, image=image)
            position += tokens
    if generates:
        yield from loop(like._replace(runs=span(position)), draws.any_size(2048))
        depths = [draws.below(6) for _ in range(1 + draws.below(24))]
        yield like._replace(runs=runs_of(position + depth for depth in sorted(depths)))
    rows = 2 + draws.any_size(min(longest, 300))
    length = _one_of(draws, (1, 1 + draws.any_size(longest // rows)))
    starts = [draws.any_size(calls.end - length) for _ in range(rows)]
    batch = like._replace(runs=tuple(span(start, length)[0] for start in starts), rows=rows)
    yield from loop(batch, 1 + draws.below(4) if length == 1 and generates else 1)
