"""What a saved cache cannot show."""

from collections.abc import Iterator, Sequence

import numpy as np

from ropecheck.audit.cache.layers import Tokens
from ropecheck.audit.cache.saved import SavedCache
from ropecheck.audit.scope import Unseen, unseen_in_model
from ropecheck.audit.source import MAGNITUDE, ORDER
from ropecheck.cases.positions import context
from ropecheck.core.layer_ranges import layers_text
from ropecheck.models import Model
from ropecheck.results import CaseResult


def unseen_in_cache(
    model: Model,
    cache: SavedCache,
    repeating: dict[int, Tokens],
    results: Sequence[CaseResult],
    *,
    has_weights: bool,
) -> Iterator[Unseen]:
    yield Unseen("q", phrase="keys only")
    if any(spec.axes for spec in model.specs):
        yield Unseen("which axis each pair follows", phrase="text only")
    yield from unseen_in_model(model)
    if repeating:
        yield from _layers_and_positions(model, cache, repeating)
    if hidden := [each.layer for each in results if each.out_of_scope and each.layer is not None]:
        yield Unseen("", phrase=f"not {layers_text(hidden)}")
    why = "" if has_weights else "that takes the token ids, and a --model with its weights"
    for name in (MAGNITUDE, ORDER):
        if all(result.name != name for result in results):
            yield Unseen(f"the {name}", why, f"no {name}")


def _layers_and_positions(
    model: Model, cache: SavedCache, repeating: dict[int, Tokens]
) -> Iterator[Unseen]:
    if len(repeating) < max(len(cache.layers), len(model.layers)):
        is_prompt = list(repeating) == [0] and len(cache.layers) > 1
        why = "a prompt of one repeated token, with no start token, shows them" if is_prompt else ""
        yield Unseen("the other layers", why, f"{layers_text(repeating)} only")
    reach = {i: int(cache.layers[i].positions[each.rows].max()) for i, each in repeating.items()}
    farthest = max(reach.values())
    if farthest < (length := context(model.specs[0])) - 1:
        yield Unseen("", phrase=f"positions 0 to {farthest:,} of {length:,}")
    if short := [index for index, position in reach.items() if position < farthest]:
        yield Unseen("", phrase=f"{layers_text(short)} to position {reach[short[0]]:,}")
    if (first := repeating.get(0)) is not None:
        counts = np.unique(first.ids, return_counts=True)[1]
        if once := int(np.count_nonzero(counts == 1)):
            what = f"{once:,} of {len(first.ids):,} keys"
            yield Unseen(what, "their token occurs only once", "tokens that repeat only")
