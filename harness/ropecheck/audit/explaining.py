"""Naming what is wrong with a layer.

A diagnosis holds a cause to all that it is given, as if one kernel had made it. But each layer may
be set up in its own way. So it is given only faulty layers, of one type and from one call.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import msgspec

from ropecheck.audit.expectation import unrotated
from ropecheck.audit.layers import Judged, measure
from ropecheck.audit.results import LayerKey
from ropecheck.cases.observation import Observation
from ropecheck.cases.positions import first_axis
from ropecheck.core.float_mode import standard_mode
from ropecheck.judge.rounding import is_rounding
from ropecheck.results import Finding
from ropecheck.run.builder import RunBuilder
from ropecheck.run.observations import with_findings

# How often layers that have no cause in common are split in halves, to look for one in each.
_HALVINGS = 2
_UNROTATED = Finding(
    id="layer-unrotated",
    message="does not rotate: the keys are the same at every position",
    fix="Check which layers it takes for those without a rotation, and that it passes positions.",
)


@standard_mode()
def with_causes(builder: RunBuilder, judged: Sequence[Judged]) -> list[Judged]:
    """The faults get findings, unless they have some or none are wanted.

    A rotation that changes the pairs' lengths looks like noise in its input. So a layer that was
    left unchecked for noise has a fault after all, if a known cause gives its very keys.
    """
    specs = {each.place.layer_type: each.sighting.observation for each in judged if each.sighting}
    types = [replace(observation, after={}) for observation in specs.values()]
    faulty = [each for each in judged if each.has_fault and not each.record.result.findings]
    doubted = [
        strict
        for each in judged
        if each.sighting and not each.sighting.is_known and each.record.result.status == "skip"
        if (strict := measure(builder, each.place, each.sighting.taken_as_exact()))
        and strict.has_fault
    ]
    changed = [*filter(_is_named, _diagnosed(builder, doubted, types, 0))]
    if builder.settings.diagnose:
        changed += _diagnosed(builder, faulty, types, _HALVINGS)
    by_place = {each.place: each for each in changed}
    return [by_place.get(each.place, each) for each in judged]


def _diagnosed(
    builder: RunBuilder, faulty: Sequence[Judged], types: Sequence[Observation], halvings: int
) -> list[Judged]:
    """`types` has a call of each layer type, so that a theta taken from another one is known."""
    diagnosed = []
    alike: dict[LayerKey, list[Judged]] = defaultdict(list)
    for each in faulty:
        if _is_unrotated(each):
            diagnosed.append(_with(each, _UNROTATED))
        else:
            alike[each.place._replace(layer=0)].append(each)
    for layers in alike.values():
        diagnosed += _together(builder, layers, types, halvings)
    return diagnosed


def _together(
    builder: RunBuilder, layers: list[Judged], types: Sequence[Observation], halvings: int
) -> list[Judged]:
    results = with_findings([each.record for each in layers], builder.profile, None, types)
    found = [each.with_result(result) for each, result in zip(layers, results, strict=True)]
    found = [_without_detail(each) for each in found]
    if all(map(_is_named, found)):
        return found
    if halvings and (middle := len(layers) // 2):
        halves = layers[:middle], layers[middle:]
        apart = [each for half in halves for each in _together(builder, half, types, halvings - 1)]
        if any(map(_is_named, apart)):
            return apart
    # What is only described differs from layer to layer. One description keeps them in one case.
    for example in found:
        if example.record.result.findings and not _is_named(example):
            *_, last = example.record.result.findings
            message = f"{last.message} (layer {example.place.layer})"
            described = msgspec.structs.replace(last, message=message)
            return [each if _is_named(each) else _with(each, described) for each in found]
    return found


def _without_detail(judged: Judged) -> Judged:
    """A layer that should not rotate has no theta or pairing for the engine's to differ from."""
    unwanted = (each for each in judged.record.result.findings if each.id == "unwanted-rotation")
    return next((_with(judged, finding) for finding in unwanted), judged)


def _is_unrotated(judged: Judged) -> bool:
    seen = judged.record.observation
    assert seen is not None
    spec = unrotated(seen.spec.head_dim, seen.spec.max_position)
    return is_rounding(replace(seen, spec=spec, positions=first_axis(seen.positions)))


def _is_named(judged: Judged) -> bool:
    findings = judged.record.result.findings
    return bool(findings) and all(finding.id != "unexplained" for finding in findings)


def _with(judged: Judged, finding: Finding) -> Judged:
    return judged.with_result(msgspec.structs.replace(judged.record.result, findings=(finding,)))
