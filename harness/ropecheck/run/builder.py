"""`RunBuilder`: turns observations into results, and results into a run.

It knows nothing of where an observation came from, so every command uses it.
"""

import time
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any, NamedTuple, Self

import msgspec

from ropecheck.cases.observation import Observation
from ropecheck.core.contract import Contract
from ropecheck.core.errors import InputError, Unsupported
from ropecheck.core.float_mode import standard_mode
from ropecheck.core.redaction import redacted
from ropecheck.judge import Judgement, judge
from ropecheck.judge.advice import advise, advise_without_reference
from ropecheck.judge.fast_sine import fast_sine_note
from ropecheck.judge.heatmap import Spans
from ropecheck.judge.turning import observed_frequencies
from ropecheck.options.known_failures import KnownFailure
from ropecheck.options.settings import Settings
from ropecheck.results import FORMAT_VERSION, Advice, CaseResult, Run
from ropecheck.results.case import Identified
from ropecheck.results.known import (
    matches_any,
    notes_on_crashes,
    notes_on_unmatched,
    with_known_failures,
)
from ropecheck.run.case_results import measured, unmeasured
from ropecheck.run.environment import environment, git_checkout
from ropecheck.run.references import Reference, ReferenceFailure


class Record(NamedTuple):
    """A result, and what it is of. A case that was skipped has no observation."""

    result: CaseResult
    observation: Observation | None = None


class RunBuilder:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.contract = Contract.parse(settings.contract)
        self._started, self._clock = datetime.now(UTC), time.perf_counter()
        self.reference = Reference(settings)
        self.profile = self.reference.profile

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.reference.close()

    def as_declared(self, observation: Observation) -> Observation:
        """With the format that the settings say k was stored in."""
        stored_as = self.settings.stored_as
        if stored_as in (None, observation.stored_as) or observation.repeats is not None:
            return observation
        return replace(observation, stored_as=stored_as)

    @standard_mode()
    def judge(
        self, observation: Observation, spans: Spans | None = None, *, pool: bool = True
    ) -> Judgement:
        """Raises `ReferenceFailure`, or `Unsupported` if the user's reference declines."""
        if observation.tables is not None and not self.reference.is_installed:
            raise InputError("a port that takes tables needs the installed reference")
        observation = self.as_declared(observation)
        expected = self.reference.outputs(observation)
        return judge(
            observation, self.contract, self.profile, expected=expected, spans=spans, pool=pool
        )

    @standard_mode()
    def result_of(self, observation: Observation, case_id: str) -> CaseResult:
        elements = sum(tensor.size for tensor in observation.before.values())
        if observation.failure is not None:
            result = unmeasured(case_id, observation.name, observation.failure, elements)
        else:
            try:
                judgement = self.judge(observation)
            except (Unsupported, ReferenceFailure) as problem:
                result = unmeasured(case_id, observation.name, problem, elements)
            else:
                result = measured(case_id, observation.name, judgement)
                # Outputs that equal the installed reference's need no chart of frequencies.
                is_exact = result.max_ulp == 0 and self.reference.is_installed
                if observation.tables is None and not is_exact:
                    frequencies = observed_frequencies(observation.by_way()[judgement.way])
                    result = msgspec.structs.replace(result, frequencies=frequencies)
        return result

    def conclude(
        self,
        results: Sequence[CaseResult],
        evidence: Sequence[Record],
        *,
        notes: Sequence[str] = (),
        caveat: str = "",
        **fields: Any,
    ) -> Run:
        """The run of these results, with the known failures excused and secrets taken out.

        Args:
            evidence: the observations that advice and notes are drawn from.
            caveat: what goes before any advice.
            fields: those of `Run` that say what was checked, such as `port`.
        """
        known = self.known_failures(fields["port"])
        results = with_known_failures(results, known)
        advice = self._advise(results, evidence, caveat)
        notes = [*notes, *self.notes_on(evidence), *notes_on_crashes(results, known)]
        if results:
            notes += notes_on_unmatched(self.unmatched_known_failures(results, known))
        run = Run(
            format_version=FORMAT_VERSION,
            passed=False,
            max_ulp=None,
            contract=self.contract,
            reference=self.reference.name,
            model=self.settings.model,
            started=self._started.isoformat(timespec="milliseconds"),
            seconds=round(time.perf_counter() - self._clock, 3),
            environment=environment(self.reference.compiler, self.reference.flags),
            advice=advice,
            complete=self.settings.complete,
            **git_checkout()._asdict(),
            notes=tuple(notes),
            cases=tuple(results),
            **fields,
        )
        return redacted(run.settled())

    def known_failures(self, port: str) -> list[KnownFailure]:
        """Those of the settings that are for this model, type and port."""
        model, dtype = self.settings.model, self.settings.case_dtype or ""
        return [
            each for each in self.settings.known_failures if each.applies_to(model, dtype, port)
        ]

    def unmatched_known_failures(
        self, cases: Sequence[Identified], known: Sequence[KnownFailure]
    ) -> list[KnownFailure]:
        """None is reported where `-k` or `--shard` may have left its cases out."""
        if self.settings.select or self.settings.shard:
            return []
        return [entry for entry in known if not matches_any(entry, cases)]

    def _advise(
        self, results: Sequence[CaseResult], evidence: Sequence[Record], caveat: str
    ) -> Advice | None:
        """There is none unless rounding explains every failure."""
        verdicts = {each.verdict for each in results if each.failed}
        if verdicts != {"rounding"}:
            return None
        in_order = sorted(evidence, key=lambda each: (not each.result.failed, each.result.elements))
        excused = {(each.id, each.name) for each in results if each.status == "xfail"}
        observations = [
            call
            for result, observation in in_order
            if observation is not None
            and result.measured
            and (result.id, result.name) not in excused
            for call in self.as_declared(observation).by_way().values()
        ]
        if self.reference.is_installed:
            advice = advise(observations, self.contract, self.profile)
        else:
            advice = advise_without_reference(self.profile)
        return msgspec.structs.replace(advice, explanation=caveat + advice.explanation)

    def notes_on(self, evidence: Sequence[Record]) -> list[str]:
        """The note on a fast sine, if the results show one and no fault."""
        if any(record.result.blame == "port" for record in evidence):
            return []
        outside = (
            self.as_declared(seen)
            for result, seen in evidence
            if seen and _is_outside_budget(result)
        )
        note = fast_sine_note(outside)
        return [note] if note else []


def _is_outside_budget(result: CaseResult) -> bool:
    distance = result.port_distance
    return distance is not None and (distance.budget is None or distance.budget > 1)
