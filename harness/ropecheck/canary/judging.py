"""From a canary's readings to a result for each layer and series."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import msgspec

from ropecheck.audit.results import LayerKey, unchecked
from ropecheck.canary.causes import diagnosed, names_cause, product_fault
from ropecheck.canary.config import SLIDING
from ropecheck.canary.design import Canary
from ropecheck.canary.engines.protocol import LogitSource
from ropecheck.canary.engines.server import Server
from ropecheck.canary.precision import (
    has_uneven_pairs,
    is_beyond_rounding,
    is_too_noisy,
    near_part,
    scatter,
    with_allowances,
)
from ropecheck.canary.readings import Reading
from ropecheck.canary.series import LATE_KEYS, PREFILL, Series, split
from ropecheck.core.scalings import Linear
from ropecheck.diagnose.fixes import SettingsFormat, in_users_terms
from ropecheck.results import Finding
from ropecheck.run.builder import Record, RunBuilder
from ropecheck.run.observations import shows_fault

_UNEVEN = (
    "the pairs differ in length, in the same way at every position: either the magnitude differs "
    "between pairs or heads, or the weights or the cache of values are quantised"
)
_BEYOND_ROUNDING = (
    "the pairs' lengths change with the position in a way that 16-bit rounding cannot cause: "
    "either the sines and cosines are inexact, or q or the cache is coarsely quantised"
)
_GEMMA_IN_OLLAMA = (
    "Ollama applies Gemma 3's linear factor only to models with as many layers as the published "
    "ones, so a canary cannot show it"
)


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
    builder: RunBuilder, canary: Canary, source: LogitSource, every: Sequence[Series]
) -> list[Record]:
    settings_format: SettingsFormat = "server" if source.generates else "config"
    is_coarse = isinstance(source, Server) and source.has_bfloat16_logprobs
    records = []
    named: dict[int, set[str]] = defaultdict(set)
    for series in every:
        observation = series.observation()
        result = builder.result_of(observation, "")
        result = msgspec.structs.replace(result, description=_describe(series), frequencies=None)
        of_layer = [each for each in every if each.layer is series.layer]
        if is_too_noisy(series):
            result = unchecked("", _too_noisy(series), result.elements)
        elif result.status == "pass" and has_uneven_pairs(of_layer):
            result = unchecked("", _UNEVEN, result.elements)
        elif result.status == "pass" and is_beyond_rounding(series, has_coarse_logprobs=is_coarse):
            result = unchecked("", _BEYOND_ROUNDING, result.elements)
        elif shows_fault(result) and source.is_ollama and _lacks_gemmas_factor(canary, series):
            result = unchecked(
                "", _GEMMA_IN_OLLAMA, result.elements, scope_flags=f"--layer-type {SLIDING}"
            )
        elif shows_fault(result) and builder.settings.diagnose:
            findings = _causes(builder, canary, series, every, named[series.layer.index])
            if names_cause(findings):
                named[series.layer.index] |= {finding.id for finding in findings}
            fixed = (in_users_terms(each, series.spec, settings_format) for each in findings)
            result = msgspec.structs.replace(result, findings=tuple(fixed))
        stamped = _layer_key(canary, series).stamp(result)
        records.append(Record(stamped, observation if result.measured else None))
    return records


def _lacks_gemmas_factor(canary: Canary, series: Series) -> bool:
    if not canary.family.architecture.startswith("Gemma3") or series.spec.scaling != Linear(8):
        return False
    return replace(series, spec=series.spec.replace(scaling=None)).is_right()


def _causes(
    builder: RunBuilder, canary: Canary, series: Series, every: Sequence[Series], named: set[str]
) -> tuple[Finding, ...]:
    """`named` has the ids of the causes that the layer's earlier series showed."""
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
    found = diagnosed(builder, series, near, others)
    # The diagnosis takes the keys to be right. Once they are not, it can only confirm a cause.
    return tuple(finding for finding in found if not named or finding.id in named)


def _describe(series: Series) -> str:
    distances = series.positions - series.starts
    return (
        f"q·k at positions up to {series.positions.max():,} and distances up to "
        f"{distances.max():,}, with an allowance of {series.allowance:.2g}"
    )


def _too_noisy(series: Series) -> str:
    return (
        f"the logits are too coarse: the pairs' lengths scatter by {scatter(series):.0%}. Run the "
        "canary with unquantised weights, and a cache of 8 bits or more"
    )
