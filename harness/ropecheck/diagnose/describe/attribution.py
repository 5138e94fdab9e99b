"""Giving every failing observation its findings, each with its effect, the worst first."""

from collections.abc import Iterable, Sequence

import msgspec

from ropecheck.cases.observation import Observation
from ropecheck.diagnose.describe.effect import observed_effect, predicted_effect
from ropecheck.diagnose.describe.outputs import describe_outputs
from ropecheck.diagnose.experiments.failures import failed
from ropecheck.diagnose.findings import kind_of
from ropecheck.diagnose.findings.calls import FAILED
from ropecheck.diagnose.findings.positions import POSITION_OFFSET
from ropecheck.diagnose.findings.unknown import UNEXPLAINED, unexplained
from ropecheck.diagnose.hypothesis.behaviour import Behaviour
from ropecheck.diagnose.hypothesis.guess import Cause, replayed
from ropecheck.diagnose.hypothesis.prediction import predicts, unpredicted
from ropecheck.diagnose.investigation import Investigation
from ropecheck.results.case import Effect, Finding


def worst_first(findings: Iterable[Finding]) -> list[Finding]:
    """By effect. One whose effect has no bound comes first, and a bare failure last."""

    def rank(finding: Finding) -> tuple[bool, float, bool]:
        return FAILED.matches(finding), -finding.size_of_effect, not kind_of(finding).names_cause

    return sorted(findings, key=rank)


def with_effects(found: Investigation, others: Sequence[Observation]) -> list[Finding]:
    """The findings of an investigation. `others` are all the observations that were made."""
    return worst_first(
        msgspec.structs.replace(finding, effect=_effect(finding, found.causes, found.seen, others))
        for finding in found.findings
    )


def _effect(
    finding: Finding, causes: Sequence[Cause], seen: Observation, others: Sequence[Observation]
) -> Effect | None:
    """Predicted for this cause alone if possible, and else measured on the outputs."""
    if not seen.after:
        return None
    whole, details = replayed(causes, seen), [each for each in causes if each.finding is None]
    own = [each for each in causes if each.id == finding.id]
    alone = replayed([*details, *own], seen)
    if whole.ignored is not None or not _is_function_of_position(alone):
        return _observed(seen, Behaviour.correct(seen.spec))
    if own and alone != replayed(details, seen):
        # An offset cancels between q and k, unless some calls are right and their keys are cached.
        is_offset = POSITION_OFFSET.matches(finding)
        same_spec = (each for each in others if each.spec == seen.spec and each.after)
        keys_are_right = is_offset and any(predicts(replayed((), seen), x) for x in same_spec)
        effect = predicted_effect(alone, keys_are_right=keys_are_right)
        if effect is None or effect.largest_percent or is_offset or finding.convention:
            return effect
    # What is left once the other causes are allowed for.
    return _observed(seen, replayed([each for each in causes if each not in own], seen))


def _is_function_of_position(behaviour: Behaviour) -> bool:
    """Whether it acts on a text prompt as it does on any other call."""
    has_readings = behaviour.reading != "given" or behaviour.head_reading is not None
    return not (has_readings or behaviour.whole) and behaviour.spec.axes == behaviour.model.axes


def _observed(seen: Observation, baseline: Behaviour) -> Effect | None:
    """The largest among the ways in which the call was made."""
    effects = [observed_effect(each, baseline) for each in seen.by_way().values()]
    if None in effects:
        return None
    return max(filter(None, effects), key=lambda effect: effect.largest_percent)


def restated(findings: Sequence[Finding], source: Observation, lead: str) -> list[Finding]:
    """For another observation. The figures in a message are those of `source`, so it is named."""
    return [
        msgspec.structs.replace(each, message=f"{lead} {source.name}, where it {each.message}")
        for each in findings
    ]


def has_same_symptom(seen: Observation, other: Observation) -> bool:
    """Both failed in one way, or both have wrong outputs in the same ways of making the call."""
    if seen.failure or other.failure:
        return (seen.failure and seen.failure.kind) == (other.failure and other.failure.kind)
    return bool(seen.other_ways) or not other.other_ways or not _is_dense_right(other)


def _is_dense_right(seen: Observation) -> bool:
    return predicts(Behaviour.correct(seen.spec), seen)


def describe_briefly(seen: Observation) -> Finding:
    """For an observation that was not investigated, and is like none that was."""
    if seen.failure:
        return failed(seen.failure)
    correct = Behaviour.correct(seen.spec)
    described = describe_outputs(correct, seen, unpredicted(correct, seen))
    finding = UNEXPLAINED.finding("is wrong here in a way that was not examined")
    finding = unexplained(described) if described else finding
    return msgspec.structs.replace(finding, effect=_observed(seen, correct))
