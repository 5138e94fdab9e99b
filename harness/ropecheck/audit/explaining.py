"""Naming what is wrong with a layer.

A diagnosis looks for one cause of all that it is given, as if one kernel had made it. But each
layer may be set up in its own way. So it is given only faulty layers, of one type and one pass.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import msgspec

from ropecheck.audit.expectation import unrotated
from ropecheck.audit.layers import Judged
from ropecheck.audit.results import LayerKey
from ropecheck.cases.observation import Observation
from ropecheck.cases.positions import first_axis
from ropecheck.core.float_mode import standard_mode
from ropecheck.diagnose.findings import kind_of
from ropecheck.diagnose.findings.audit import LAYER_UNROTATED
from ropecheck.diagnose.findings.theta import UNWANTED_ROTATION
from ropecheck.judge import is_rounding
from ropecheck.results import Finding
from ropecheck.run.builder import RunBuilder
from ropecheck.run.observations import with_findings

# How often layers that have no cause in common are split in halves, to look for one in each.
_HALVINGS = 2
_UNROTATED = LAYER_UNROTATED.finding("does not rotate: the keys are the same at every position")


@standard_mode()
def with_causes(
    builder: RunBuilder, judged: Sequence[Judged], magnitude: float = 1.0
) -> list[Judged]:
    """Give findings to the faults that have none, unless `--no-diagnose` is given.

    Args:
        magnitude: the model's, which the cached keys already have.
    """
    if not builder.settings.diagnose:
        return list(judged)
    # A pass of each layer type, so that a theta taken from another type is recognised.
    by_type = {each.key.layer_type: each.record.observation for each in judged}
    types = [replace(seen, after={}) for seen in by_type.values() if seen is not None]
    faulty = [
        (each, seen)
        for each in judged
        if (seen := each.record.observation) and each.has_fault and not each.result.findings
    ]
    if not faulty:
        return list(judged)
    # The package of saved caches imports this module.
    from ropecheck.audit.cache.causes import pooled_causes

    explained: dict[LayerKey, Judged] = {}
    alike: dict[LayerKey, list[Judged]] = defaultdict(list)
    pooled = pooled_causes([seen for _, seen in faulty], magnitude)
    for (each, _), finding in zip(faulty, pooled, strict=True):
        if finding or is_unrotated(each):
            explained[each.key] = each.with_findings(finding or _UNROTATED)
        else:
            alike[each.key._replace(layer=0)].append(each)
    for layers in alike.values():
        explained |= {each.key: each for each in _diagnosed(builder, layers, types, _HALVINGS)}
    return [explained.get(each.key, each) for each in judged]


def is_unrotated(judged: Judged) -> bool:
    """Whether its keys are the same at every position, and precise enough to show that."""
    seen = judged.record.observation
    if seen is None or judged.is_lost_in_noise:
        return False
    spec = unrotated(seen.spec.head_dim, seen.spec.max_position)
    return is_rounding(replace(seen, spec=spec, positions=first_axis(seen.positions)))


def _diagnosed(
    builder: RunBuilder, layers: list[Judged], types: Sequence[Observation], halvings: int
) -> list[Judged]:
    results = with_findings([each.record for each in layers], builder.profile, None, types)
    found = [
        each.with_findings(*_relevant(result.findings))
        for each, result in zip(layers, results, strict=True)
    ]
    if all(map(_is_named, found)):
        return found
    if halvings and (middle := len(layers) // 2):
        halves = layers[:middle], layers[middle:]
        apart = [each for half in halves for each in _diagnosed(builder, half, types, halvings - 1)]
        if any(map(_is_named, apart)):
            return apart
    # A mere description differs from layer to layer. With one for all, reports show one row.
    for example in found:
        if example.result.findings and not _is_named(example):
            last = example.result.findings[-1]
            message = f"{last.message} (layer {example.key.layer})"
            described = msgspec.structs.replace(last, message=message)
            return [each if _is_named(each) else each.with_findings(described) for each in found]
    return found


def _relevant(findings: Sequence[Finding]) -> Sequence[Finding]:
    """A layer that should not rotate has no theta or pairing for the engine's to differ from."""
    return [*filter(UNWANTED_ROTATION.matches, findings)][:1] or findings


def _is_named(judged: Judged) -> bool:
    findings = judged.result.findings
    return bool(findings) and all(kind_of(finding).names_cause for finding in findings)
