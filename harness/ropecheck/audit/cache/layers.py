"""Judging the layers of a saved cache, each on the tokens whose input it is known to repeat."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import msgspec
import numpy as np

from ropecheck.audit.cache.saved import SavedLayer
from ropecheck.audit.expectation import Expectation
from ropecheck.audit.layers import LOST_IN_NOISE, Judged, measure, skipped_layer
from ropecheck.audit.reading import Attended
from ropecheck.audit.results import LayerKey
from ropecheck.cases.observation import Observation
from ropecheck.cases.positions import context, on_every_axis
from ropecheck.core.arrays import Array
from ropecheck.core.spec import RopeSpec
from ropecheck.core.storage import Storage, undo_hadamard
from ropecheck.judge import is_rounding
from ropecheck.judge.repeated_input import UnknownInput, observe_repeated
from ropecheck.run.builder import Record, RunBuilder

# A long cache is judged in parts of about this many elements.
_PART_ELEMENTS = 1 << 19
# A passing layer keeps so many tokens for any advice.
_KEPT_TOKENS = 32


class Tokens(NamedTuple):
    """Rows of a layer, in order of position, and an id that is equal where their inputs were."""

    rows: Array
    ids: Array


@dataclass(frozen=True)
class CacheReader:
    """Reads layers as the model's rotation sees them.

    Attributes:
        expectation: with the pairing that the keys have.
        has_hadamard: whether a layer that may have been multiplied by a Hadamard matrix was.
        length: the count of positions in the cache.
    """

    expectation: Expectation
    has_hadamard: bool
    length: int

    def storage(self, layer: SavedLayer) -> Storage:
        size = layer.hadamard_sizes[0 if self.has_hadamard else -1]
        return Storage(layer.stored_as or "", size)

    def keys(self, layer: SavedLayer, rows: Array) -> Array:
        keys = layer.read_keys(rows)
        keys = keys.astype(np.float32) if keys.itemsize > 4 else keys
        return undo_hadamard(keys, self.storage(layer).hadamard)

    def specs(self, index: int, keys: Array) -> Iterator[tuple[RopeSpec | None, RopeSpec]]:
        """Each rotation that the layer may rightly have: the model's spec, and as it is cached.

        An engine chooses LongRoPE's factors by its context size, which a file does not state.
        """
        for spec in self.expectation.specs_of(index):
            by_length = spec is not None and spec.depends_on_length
            lengths = [self.length, context(spec)] if spec and by_length else [self.length]
            for length in lengths:
                yield spec, self.expectation.as_cached(index, spec, Attended(keys), length)

    def observe(
        self, index: int, layer: SavedLayer, tokens: Tokens
    ) -> tuple[RopeSpec | None, Observation | UnknownInput]:
        """Under the first of its possible rotations that fits, or else the first of all."""
        keys, positions = self.keys(layer, tokens.rows), layer.positions[tokens.rows]
        values = layer.read_values and layer.read_values(tokens.rows)
        first = self.expectation.model.specs[0]
        if (
            values is None
            and index > 0
            and first.rotary_offset
            and keys.shape[-1] > first.rotary_dim
        ):
            # A latent cache has no values, but its latent does not rotate either.
            values = keys[..., : -first.rotary_dim]
        keeps_lengths = self.expectation.keeps_lengths
        seen = [
            (
                spec,
                observe_repeated(
                    cached,
                    on_every_axis(positions, cached),
                    {"k": keys},
                    values=values,
                    token_ids=tokens.ids,
                    storage=self.storage(layer) if layer.stored_as else None,
                    detect_storage=not layer.states_type,
                    exact_input=index == 0 and values is None and keeps_lengths,
                    keeps_lengths=keeps_lengths,
                ),
            )
            for spec, cached in self.specs(index, keys)
        ]
        if len(seen) > 1:
            seen.sort(
                key=lambda each: not (isinstance(each[1], Observation) and is_rounding(each[1]))
            )
        return seen[0]


def judge_layer(
    builder: RunBuilder, reader: CacheReader, index: int, layer: SavedLayer, tokens: Tokens
) -> Judged:
    """The result of its first part that does not pass, or else of the worst, with all counts."""
    passed: list[Judged] = []
    for part in _parts(tokens, layer.read_keys(tokens.rows[:1]).size):
        spec, observation = reader.observe(index, layer, part)
        key = LayerKey(index, layer_type="no rotation" if spec is None else spec.layer_type)
        if isinstance(observation, UnknownInput):
            return skipped_layer(key, observation.reason)
        judged = measure(builder, key, observation)
        if judged.result.status != "pass":
            return judged
        kept = observation.take(np.arange(observation.tokens)[-_KEPT_TOKENS:])
        passed.append(judged._replace(record=judged.record._replace(observation=kept)))
    worst = max(passed, key=lambda each: each.result.score or 0)
    results = [each.result for each in passed]
    total = msgspec.structs.replace(
        worst.result,
        elements=sum(result.elements for result in results),
        unchecked=sum(result.unchecked for result in results),
        histogram=tuple(map(sum, zip(*(result.histogram for result in results), strict=True))),
    )
    judged = worst._replace(record=worst.record._replace(result=total))
    if judged.is_lost_in_noise:
        hidden = skipped_layer(judged.key, LOST_IN_NOISE).result
        return Judged(judged.key, Record(msgspec.structs.replace(hidden, out_of_scope=True)))
    return judged


def _parts(tokens: Tokens, width: int) -> Iterator[Tokens]:
    """Each part spans the whole cache, and has the first occurrence of each of its ids."""
    _, starts, inverse = np.unique(tokens.ids, return_index=True, return_inverse=True)
    first = starts[inverse]
    later = np.flatnonzero(first != np.arange(len(first)))
    count = math.ceil(len(later) * width / _PART_ELEMENTS)
    if not count:
        yield tokens
    for offset in range(count):
        chosen = np.union1d(later[offset::count], first[later[offset::count]])
        yield Tokens(tokens.rows[chosen], tokens.ids[chosen])
