"""From what an engine showed to a result for each of its layers."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import msgspec

from ropecheck.audit.engine import Attended, Reading
from ropecheck.audit.expectation import Expectation, as_rotated
from ropecheck.audit.observing import NORM_AFTER_ROTATION, Sighting, observe
from ropecheck.audit.plan import Call
from ropecheck.audit.results import LayerKey, unchecked
from ropecheck.cases.positions import first_axis, on_every_axis
from ropecheck.core.arrays import Array
from ropecheck.core.spec import RopeSpec
from ropecheck.judge.rounding import is_rounding
from ropecheck.results import CaseResult
from ropecheck.run.builder import Record, RunBuilder
from ropecheck.run.observations import shows_fault

# Noise is only estimated. Where there is any, a fault must exceed the budget so many times.
_BEYOND_DOUBT = 3
UNKNOWN_INPUT = (
    "the input of the rotation is not known well enough: the pairs' lengths change with the "
    "position, as with a quantised cache, attention sinks or a norm after the rotation"
)


class Judged(NamedTuple):
    """One layer in one call. Unless it was measured, the record has no observation."""

    place: LayerKey
    record: Record
    sighting: Sighting | None = None

    @property
    def has_fault(self) -> bool:
        return shows_fault(self.record.result)

    @property
    def is_right(self) -> bool:
        return self.record.result.measured and self.record.result.verdict != "fault"

    def with_result(self, result: CaseResult) -> "Judged":
        return self._replace(record=self.record._replace(result=result))


def judge_layers(
    builder: RunBuilder, expectation: Expectation, reading: Reading, call: Call
) -> Iterator[Judged]:
    """Every layer of the reading, which has a token for each of the call's positions."""
    for layer, attended in sorted(reading.items()):
        place, specs = LayerKey(layer, call.label), expectation.specs_of(layer)
        if not specs:
            yield left_out(place, "the model has no such layer", attended.k.size)
            continue
        seen = [(spec, _observe(expectation, layer, spec, attended, call)) for spec in specs]
        if len(seen) > 1:
            seen.sort(key=lambda each: not (each[1] and is_rounding(each[1].observation)))
        spec, sighting = seen[0]
        place = place._replace(layer_type="no rotation" if spec is None else spec.layer_type)
        if sighting is None:
            yield left_out(place, "the key at position 0 is zero or not finite", attended.k.size)
        elif sighting.is_known and (judged := measure(builder, place, sighting)):
            yield judged
        else:
            yield left_out(place, UNKNOWN_INPUT, attended.k.size)._replace(sighting=sighting)


def left_out(place: LayerKey, reason: str, elements: int = 0) -> Judged:
    return Judged(place, Record(unchecked(place.name, reason, elements)))


def measure(builder: RunBuilder, place: LayerKey, sighting: Sighting) -> Judged | None:
    """None if it looks like a fault, but so slight a one that it may be the noise."""
    observation = replace(sighting.observation, name=place.name)
    result = builder.result_of(observation, place.name)
    distance = result.port_distance and result.port_distance.rounding
    if not sighting.is_exact and distance and 1 < distance < _BEYOND_DOUBT:
        return None
    described = msgspec.structs.replace(result, description=observation.describe())
    return Judged(place, Record(described, observation), sighting)


def _observe(
    expectation: Expectation, layer: int, spec: RopeSpec | None, attended: Attended, call: Call
) -> Sighting | None:
    attended = as_rotated(attended, spec)
    cached = expectation.as_cached(layer, spec, attended, call.seq_len)
    keeps_lengths = not (expectation.model.model_type or "").startswith(NORM_AFTER_ROTATION)
    return observe(attended, cached, _as_taken(call.positions, cached), keeps_lengths=keeps_lengths)


def _as_taken(positions: Array, spec: RopeSpec) -> Array:
    return first_axis(positions) if spec.axes is None else on_every_axis(positions, spec)
