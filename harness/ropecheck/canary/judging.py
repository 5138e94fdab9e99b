"""From a canary's readings to a result for each layer and series."""

from collections.abc import Sequence
from dataclasses import replace

import msgspec

from ropecheck.audit.results import LayerKey, unchecked
from ropecheck.canary.causes import diagnosed, names_cause, product_fault
from ropecheck.canary.design import Canary
from ropecheck.canary.precision import is_too_noisy, near_part, scatter, with_allowances
from ropecheck.canary.readings import Reading
from ropecheck.canary.series import LATE_KEYS, PREFILL, Series, split
from ropecheck.diagnose.fixes import SettingsFormat, in_users_terms
from ropecheck.results import Finding
from ropecheck.run.builder import Record, RunBuilder
from ropecheck.run.observations import shows_fault


def series_of(canary: Canary, readings: Sequence[Reading]) -> tuple[list[Series], bool]:
    """The series, and whether the engine was found to choose its table by the configured length.

    llama.cpp, vLLM and mlx-lm do that for LongRoPE. It is a convention, and needs no flag here.
    """

    def at(length: int | None) -> list[Series]:
        every = [each for layer in canary.layers for each in split(layer, readings, length)]
        return with_allowances(every)

    spec = canary.layers[0].spec
    if canary.expected.length == "configured":
        return at(spec.seq_len), False
    by_call = at(None)
    if spec.depends_on_length and by_call and not near_part(by_call[0]).is_right():
        configured = at(canary.context)
        if near_part(configured[0]).is_right():
            return configured, True
    return by_call, False


def _layer_key(canary: Canary, series: Series) -> LayerKey:
    spec, label = series.spec, series.label
    if spec.depends_on_length and spec.seq_len != spec.original_length:
        label += f", length {spec.seq_len}"
    has_types = len({layer.kind for layer in canary.layers}) > 1
    return LayerKey(series.layer.index, label, series.layer.kind if has_types else None)


def judge_series(
    builder: RunBuilder, canary: Canary, every: Sequence[Series], settings_format: SettingsFormat
) -> list[Record]:
    records = []
    explained: set[int] = set()
    for series in every:
        observation = series.observation()
        result = builder.result_of(observation, "")
        result = msgspec.structs.replace(result, description=_describe(series), frequencies=None)
        if is_too_noisy(series):
            result = unchecked("", _too_noisy(series), result.elements)
        elif shows_fault(result) and builder.settings.diagnose:
            findings = _causes(builder, canary, series, every)
            if names_cause(findings):
                explained.add(series.layer.index)
            elif series.layer.index in explained:
                findings = ()  # The layer's fault is named, and this would suggest a second one.
            fixed = (in_users_terms(each, series.spec, settings_format) for each in findings)
            result = msgspec.structs.replace(result, findings=tuple(fixed))
        stamped = _layer_key(canary, series).stamp(result)
        records.append(Record(stamped, observation if result.measured else None))
    return records


def _causes(
    builder: RunBuilder, canary: Canary, series: Series, every: Sequence[Series]
) -> tuple[Finding, ...]:
    nearest = (near_part(each) for each in every if each.layer is series.layer)
    starts_right = all(each.is_right() for each in nearest if each.readings)
    if finding := product_fault(canary, series, starts_right=starts_right):
        return (finding,)
    prefills = [each for each in every if each.label == PREFILL]
    # An engine may decode or reuse its cache by other code, so those borrow no readings.
    lenders = prefills if series.label == LATE_KEYS else [series]
    own = (each for each in lenders if each.layer is series.layer and each.spec == series.spec)
    near = [reading for each in own for reading in near_part(each).readings]
    types = {each.spec.layer_type: each for each in prefills if each.layer.rotates}
    others = [replace(each.observation(), after={}) for each in types.values()]
    return diagnosed(builder, series, near, others)


def _describe(series: Series) -> str:
    distances = series.positions - series.starts
    return (
        f"q·k of {len(series.readings)} queries, at positions up to {series.positions.max():,} and "
        f"distances up to {distances.max():,}, with an allowance of {series.allowance:.2g}"
    )


def _too_noisy(series: Series) -> str:
    return (
        f"the logits are too coarse: the pairs' lengths scatter by {scatter(series):.0%}. Run the "
        "canary with unquantised weights, and a cache of 8 bits or more"
    )
