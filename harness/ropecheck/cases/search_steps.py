"""The random traffic that `--search` sends: requests with a prefill and what follows it."""

from collections.abc import Iterator

from ropecheck.cases.sequence import ModelCalls
from ropecheck.cases.step_choices import Draws, layers_of_type, longest_call, shard_heads
from ropecheck.cases.steps import Step, loop, runs_of, span

_PREFILLS = 12


def random_steps(calls: ModelCalls, draws: Draws, *, generates: bool) -> Iterator[Step]:
    """Requests on one rank. Without `generates`, only their prefills and a batch."""
    like = Step(
        span(0),
        heads=draws.one_of([None, None, *shard_heads(calls)]),
        layer=draws.one_of([None, *layers_of_type(calls)]),
        seed=draws.below(1000),
    )
    longest, position = longest_call(calls, like.heads), 0
    for _ in range(_PREFILLS):
        chunk = 1 + draws.any_size(longest)
        position = draws.one_of((0, draws.any_size(calls.end), draws.below(calls.end)))
        position = min(position, calls.end - chunk)
        for tokens in [chunk] * draws.one_of((0, 0, 2)) + [1 + draws.below(chunk)]:
            values = draws.values(tokens) if generates else "normal"
            image = calls.has_images and draws.below(2) == 0
            yield like._replace(runs=span(position, tokens), values=values, image=image)
            position += tokens
    if generates:
        yield from loop(like._replace(runs=span(position)), draws.any_size(2048))
        depths = [draws.below(6) for _ in range(1 + draws.below(24))]
        yield like._replace(runs=runs_of(position + depth for depth in sorted(depths)))
    rows = 2 + draws.any_size(min(longest, 300))
    length = draws.one_of((1, 1 + draws.any_size(longest // rows)))
    starts = [draws.any_size(calls.end - length) for _ in range(rows)]
    batch = like._replace(runs=tuple(span(start, length)[0] for start in starts), rows=rows)
    yield from loop(batch, 1 + draws.below(4) if length == 1 and generates else 1)
