"""From what an engine showed to a result for each of its layers."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import msgspec

from ropecheck.audit.expectation import Expectation, as_rotated
from ropecheck.audit.plan import Batch
from ropecheck.audit.reading import Attended, Reading
from ropecheck.audit.results import LayerKey, unchecked
from ropecheck.cases.observation import Observation
from ropecheck.cases.positions import first_axis, on_every_axis
from ropecheck.core.spec import RopeSpec
from ropecheck.core.storage import Storage
from ropecheck.judge import is_rounding
from ropecheck.judge.repeated_input import UnknownInput, observe_repeated
from ropecheck.results import CaseResult, Finding
from ropecheck.run.builder import Record, RunBuilder
from ropecheck.run.observations import shows_fault

LOST_IN_NOISE = "most of its pairs are shorter than the cache's noise"


class Judged(NamedTuple):
    """One layer in one pass. Unless it was measured, the record has no observation."""

    key: LayerKey
    record: Record

    @property
    def result(self) -> CaseResult:
        return self.record.result

    @property
    def has_fault(self) -> bool:
        return shows_fault(self.result)

    @property
    def is_right(self) -> bool:
        return self.result.measured and self.result.verdict != "fault"

    @property
    def is_lost_in_noise(self) -> bool:
        """Whether a quantised cache is too coarse to show the angles of most of its pairs."""
        seen, result = self.record.observation, self.result
        is_quantised = bool(seen and seen.repeats and seen.repeats.key_spread.any())
        return is_quantised and result.unchecked > result.elements / 2

    def with_findings(self, *findings: Finding) -> "Judged":
        result = msgspec.structs.replace(self.result, findings=findings)
        return self._replace(record=self.record._replace(result=result))


def judge_layers(
    builder: RunBuilder, expectation: Expectation, reading: Reading, call: Batch
) -> Iterator[Judged]:
    """Every layer of the reading, which has a token for each of the call's positions."""
    stored_as = builder.settings.stored_as
    for layer, attended in sorted(reading.items()):
        key, specs = LayerKey(layer, call.label), expectation.specs_of(layer)
        if not specs:
            yield skipped_layer(key, "the model has no such layer", attended.k.size)
            continue
        if stored_as:
            attended = attended._replace(storage=Storage(stored_as))
        seen = [(spec, _observe(expectation, layer, spec, attended, call)) for spec in specs]
        if len(seen) > 1:
            # The layer's type is not known, so prefer one that its keys fit.
            seen.sort(
                key=lambda each: isinstance(each[1], UnknownInput) or not is_rounding(each[1])
            )
        spec, observation = seen[0]
        if call.names_types:
            key = key._replace(layer_type="no rotation" if spec is None else spec.layer_type)
        if isinstance(observation, UnknownInput):
            yield skipped_layer(key, observation.reason, attended.k.size)
            continue
        judged = measure(builder, key, observation)
        if judged.is_lost_in_noise and not judged.result.failed:
            # No position can show these pairs, so a pass would claim too much.
            judged = out_of_scope_layer(key, LOST_IN_NOISE, attended.k.size)
        yield judged


def skipped_layer(key: LayerKey, reason: str, elements: int = 0) -> Judged:
    return Judged(key, Record(key.stamp(unchecked(key.name, reason, elements))))


def out_of_scope_layer(key: LayerKey, reason: str, elements: int = 0) -> Judged:
    """A skip for keys that this source can never show."""
    result = skipped_layer(key, reason, elements).result
    return Judged(key, Record(msgspec.structs.replace(result, out_of_scope=True)))


def measure(builder: RunBuilder, key: LayerKey, observation: Observation) -> Judged:
    observation = replace(observation, name=key.name)
    result = builder.result_of(observation, key.name)
    described = msgspec.structs.replace(result, description=observation.describe())
    return Judged(key, Record(key.stamp(described), observation))


def _observe(
    expectation: Expectation, layer: int, spec: RopeSpec | None, attended: Attended, call: Batch
) -> Observation | UnknownInput:
    attended = as_rotated(attended, spec)
    cached = expectation.as_cached(layer, spec, attended, call.seq_len)
    has_axes = cached.axes is not None
    return observe_repeated(
        cached,
        on_every_axis(call.positions, cached) if has_axes else first_axis(call.positions),
        {"k": attended.k} if attended.q is None else {"q": attended.q, "k": attended.k},
        values=attended.v,
        storage=attended.storage,
        keeps_lengths=expectation.keeps_lengths,
    )
