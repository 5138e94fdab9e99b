"""Naming what is wrong with a series.

A reading is a product of q and k, so some faults do not look like any rotation of one tensor. Those
are tried here. All others go to the common diagnosis.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import msgspec
import numpy as np

from ropecheck import oracle
from ropecheck.canary.design import Canary
from ropecheck.canary.precision import MOST_ALLOWANCE
from ropecheck.canary.prompts import LEAD
from ropecheck.canary.readings import Reading, query_factor
from ropecheck.canary.series import REUSE, Series
from ropecheck.cases.observation import Observation
from ropecheck.core.arrays import Array
from ropecheck.core.scalings import LongRope, Proportional
from ropecheck.core.spec import RopeSpec
from ropecheck.diagnose.describe.effect import effect_between
from ropecheck.diagnose.findings import (
    audit,
    kind_of,
    operations,
    pairs,
    positions,
    saved_cache,
    scalings,
    tensors,
    theta,
    width,
)
from ropecheck.diagnose.findings import canary as canary_findings
from ropecheck.results import Finding
from ropecheck.run.builder import Record, RunBuilder
from ropecheck.run.observations import with_findings

# A fault, and the values that it would give.
Hypothesis = tuple[Finding, Array]


def product_fault(canary: Canary, series: Series, *, starts_right: bool) -> Finding | None:
    """The first of the faults of q·k that reproduces every reading.

    `starts_right` says that the layer is right at the first positions.
    """
    if starts_right and series.label != REUSE and (finding := _short_table(series)):
        return finding
    for finding, predicted in _hypotheses(canary, series, starts_right):
        if series.matches(predicted, series.spec).all():
            return finding
    return None


def _hypotheses(canary: Canary, series: Series, starts_right: bool) -> Iterator[Hypothesis]:
    """There are none if the readings are too near the right values to tell faults apart."""
    spec, at, starts = series.spec, series.positions, series.starts
    right = series.predicted(spec, at, starts)
    if series.matches(right, spec).all():
        return
    if starts_right and series.label == REUSE and (magnitude := oracle.magnitude(spec)) != 1:
        gains = np.where(np.arange(right.shape[1]) < spec.pairs, magnitude, 1)
        message = f"multiplies cached keys by the magnitude {magnitude:.4g} again as it moves them"
        yield saved_cache.MAGNITUDE_REAPPLIED.finding(message), right * gains
    yield from _wrong_sizes(series, right)
    for finding, other in _wrong_specs(canary, series):
        with_effect = msgspec.structs.replace(finding, effect=effect_between(spec, other))
        yield with_effect, series.predicted(other, at, starts)
    if not series.layer.rotates:
        return
    # A tensor that is not rotated may lack the magnitude too.
    lacking = np.where(np.arange(right.shape[1]) < spec.pairs, 1 / oracle.magnitude(spec), 1)
    for kind, name, predicted in (
        (tensors.Q_UNROTATED, "q", series.predicted(spec, 0 * at, starts)),
        (tensors.K_UNROTATED, "k", series.predicted(spec, at, None)),
    ):
        finding = kind.finding(f"does not rotate {name}: its position has no effect on q·k")
        yield from ((finding, predicted), (finding, predicted * lacking))


def _wrong_sizes(series: Series, right: Array) -> Iterator[Hypothesis]:
    layer, spec = series.layer, series.spec
    if layer.query_scale is not None:
        factors = np.array([query_factor(layer, each) for each in series.positions])
        message = "does not scale q by the factor that grows with the position"
        yield operations.QUERY_SCALE_MISSING.finding(message), right / factors[:, None]
    size = float(np.median(np.abs(series.values) / np.abs(right)))
    # Only channels that the magnitude does not reach can tell it from the softmax scale.
    if spec.rotary_dim < spec.head_dim or not layer.rotates:
        message = f"has a softmax scale of {size:.3g} times the model's"
        if abs(size * layer.softmax_share - 1) <= series.allowance:
            message += ": it lacks the square of the magnitude that mscale_all_dim gives"
        yield audit.SOFTMAX_SCALE.finding(message), right * size


def _wrong_specs(canary: Canary, series: Series) -> Iterator[tuple[Finding, RopeSpec]]:
    layer, spec = series.layer, series.spec
    if layer.rotates:
        message = "does not rotate: q·k is the same at every distance"
        yield audit.LAYER_UNROTATED.finding(message), _still(spec)
    others = {other.spec.layer_type: other for other in canary.layers if other.rotates}
    for name, other in others.items():
        if name != spec.layer_type and other.spec.head_dim == spec.head_dim:
            kind = canary_findings.LAYER_TYPE if layer.rotates else theta.UNWANTED_ROTATION
            message = f"rotates this {spec.layer_type} layer as a {name or 'rotating'} layer"
            yield kind.finding(message), other.spec
    pairing = "interleaved" if spec.pairing == "half" else "half"
    message = (
        f"pairs the channels as {pairing}, and the checkpoint's Q and K weights are in "
        f"{spec.pairing} order"
    )
    fix = (
        f"Pair the channels as {spec.pairing}, or permute the rows of Q and K in the conversion, "
        "exactly once."
    )
    yield pairs.PAIRING.finding(message, fix), spec.replace(pairing=pairing, output_pairing=None)
    if spec.rotary_dim < spec.head_dim and not isinstance(spec.scaling, LongRope):
        message = f"rotates all {spec.head_dim} channels of a head, not {spec.rotary_dim}"
        whole = spec.replace(rotary_dim=spec.head_dim, rotary_offset=0)
        yield width.PARTIAL_LOST.finding(message), whole
    # Past the trained length there are no short prompts, which the common diagnosis needs.
    if spec.depends_on_length and spec.scaling is not None:
        message = f"ignores the {spec.scaling.kind} scaling"
        yield scalings.SCALING_DROPPED.finding(message), spec.replace(scaling=None)
        message = "keeps LongRoPE's short table past the trained length"
        short = spec.replace(seq_len=spec.original_length)
        yield scalings.LONGROPE_ONE_TABLE.finding(message), short


def _still(spec: RopeSpec) -> RopeSpec:
    return spec.replace(scaling=Proportional(fraction=0))


def _short_table(series: Series) -> Finding | None:
    """Late keys and their query that are both past a table's end get the same row, or none."""
    spec, at, starts = series.spec, series.positions, series.starts
    wrong = ~series.matches(series.predicted(spec, at, starts), spec)
    if not wrong.any() or starts[wrong].min() <= LEAD:
        return None
    alike = series.matches(series.predicted(spec, 0 * at, None), spec)
    alike |= series.matches(series.predicted(_still(spec), at, None), spec)
    past = at > at[wrong].min()
    # The first wrong prompt may have its keys before the end, and its query after it.
    if not (alike[past].all() and alike[wrong].any()):
        return None
    return positions.TABLE_SHORT.finding(
        f"has a table that ends at or before {at[wrong].min()}: past it, q·k is the same at "
        "every distance"
    )


def diagnosed(
    builder: RunBuilder, series: Series, near: Sequence[Reading], others: Sequence[Observation]
) -> tuple[Finding, ...]:
    """What the common diagnosis finds.

    Args:
        near: the layer's nearest readings under the same spec, from which it takes frequencies.
        others: an observation of each layer type, so that a theta taken from another is known.
    """
    further = [reading for reading in series.readings if not any(reading is each for each in near)]
    series = replace(series, readings=(*near, *further))
    # q and k each carry the magnitude once.
    lengths = np.abs(series.values[0, : series.spec.pairs])
    magnitude = float(np.sqrt(np.median(lengths)))

    def findings(observation: Observation) -> tuple[Finding, ...]:
        record = Record(builder.result_of(observation, ""), observation)
        return with_findings([record], builder.profile, None, others)[0].findings

    # This takes the keys to be right, as they are if the fault lies at positions further out.
    found = findings(series.observation(magnitude))
    if not near or (names_cause(found) and _is_of_positions(found)):
        return found
    # Wrong frequencies turn the keys as well. That cancels if the nearest reading is the input.
    distances, first = series.positions - series.starts, series.values[0]
    before = np.tile(first / np.abs(first), (len(distances), 1))
    doubled = replace(series, allowance=min(1.5 * series.allowance, MOST_ALLOWANCE))
    relative = doubled.as_observation(before, distances - distances[0], magnitude)
    again = findings(replace(relative, input_error=series.observation().input_error))
    # Its positions are distances, so it cannot speak of the engine's positions.
    return again if names_cause(again) and not _is_of_positions(again) else found


def _is_of_positions(findings: Sequence[Finding]) -> bool:
    return any(kind_of(finding).stage in ("positions", "angles") for finding in findings)


def names_cause(findings: Sequence[Finding]) -> bool:
    return bool(findings) and all(kind_of(finding).names_cause for finding in findings)
