"""From observations that are already made, such as a dump's, to a whole run."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np

from ropecheck import oracle
from ropecheck.cases.case import digest
from ropecheck.cases.observation import Observation
from ropecheck.cases.probe import Probe
from ropecheck.core.float_mode import standard_mode
from ropecheck.core.profile import Profile
from ropecheck.options.settings import Settings
from ropecheck.results import CaseResult, Run
from ropecheck.run.builder import Record, RunBuilder
from ropecheck.run.case_results import skipped

if TYPE_CHECKING:
    from ropecheck.diagnose import Explanation


@standard_mode()
def judge_observations(
    observations: Sequence[Observation],
    settings: Settings,
    *,
    subject: str,
    notes: Sequence[str] = (),
    warnings: Sequence[str] = (),
    scope: Sequence[str] = (),
) -> Run:
    """A run with a case for each observation.

    Args:
        subject: what is under test, which the run calls its port.
        scope: what the observations cannot show, in phrases for the last line.
    """
    with RunBuilder(settings) as builder:
        records = []
        for observation in map(builder.as_declared, observations):
            result = builder.result_of(observation, _id(observation))
            if result.status in ("pass", "skip") and (reason := _why_nothing_turns(observation)):
                result = skipped(result.id, result.name, reason, result.elements)
            described = msgspec.structs.replace(result, description=observation.describe())
            records.append(Record(described, observation))
        results = [record.result for record in records]
        if settings.diagnose:
            results = with_findings(records, builder.profile, probe=None)
        return builder.conclude(
            results,
            records,
            notes=notes,
            command="judge",
            port=subject,
            warnings=tuple(warnings),
            scope=tuple(scope),
        )


def _why_nothing_turns(observation: Observation) -> str | None:
    """Why even a port that does nothing would pass on this input, if it would."""
    spec = observation.spec.as_rotation()
    turns = oracle.pair_positions(spec, observation.positions)[:, None] != 0
    if not turns.any():
        return "every position is 0, where nothing turns; use later tokens"
    for name, tensor in observation.before.items():
        first, second = (tensor[..., channels] for channels in spec.channels())
        is_nonzero = turns & ((first != 0) | (second != 0))
        if tensor.size and not (is_nonzero & np.isfinite(first) & np.isfinite(second)).any():
            what = "NaN, infinite or zero" if is_nonzero.any() else "zero"
            return f"the inputs of {name} that should turn are all {what}"
    return None


def _id(observation: Observation) -> str:
    inputs = observation.before.values()
    return digest(observation.name, observation.spec.identity(), *inputs, observation.positions)


def shows_fault(result: CaseResult) -> bool:
    """Whether the code under test has a fault here."""
    return result.blame == "port"


def explain(
    records: Sequence[Record],
    profile: Profile,
    probe: Probe | None,
    earlier: Sequence[Observation] = (),
    **options: Any,
) -> tuple["Explanation", list[CaseResult]]:
    """Diagnose the records' faults, and give their results with the findings.

    Args:
        earlier: calls that the port had before these, and that are not judged.
        options: for `diagnose`.
    """
    from ropecheck.diagnose import diagnose

    observations = list(earlier)
    places: dict[int, int] = {}
    for index, record in enumerate(records):
        if record.observation is not None:
            places[index] = len(observations)
            observations.append(record.observation)
    suspects = [place for index, place in places.items() if shows_fault(records[index].result)]
    explanation = diagnose(observations, profile, probe, suspects=suspects, **options)
    results = [record.result for record in records]
    for index, place in places.items():
        # A case's reason already says how its call failed.
        found = tuple(f for f in explanation.by_observation.get(place, ()) if f.id != "failed")
        results[index] = msgspec.structs.replace(results[index], findings=found)
    return explanation, results


def with_findings(
    records: Sequence[Record],
    profile: Profile,
    probe: Probe | None,
    earlier: Sequence[Observation] = (),
) -> list[CaseResult]:
    """The records' results. Diagnosis is loaded only if there is a fault to explain."""
    if not any(shows_fault(record.result) for record in records):
        return [record.result for record in records]
    return explain(records, profile, probe, earlier)[1]
