"""From observations, and a way to probe if there is one, to findings."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from ropecheck.cases.case import Case
from ropecheck.cases.observation import Observation
from ropecheck.cases.probe import Probe
from ropecheck.core.calls import PortFailure
from ropecheck.core.errors import Unsupported
from ropecheck.core.profile import Profile
from ropecheck.diagnose.evidence import is_faulty
from ropecheck.diagnose.experiments import extra_calls
from ropecheck.diagnose.experiments.probed_port import ProbedPort
from ropecheck.diagnose.experiments.shrink import shrink
from ropecheck.diagnose.findings import FindingKind
from ropecheck.diagnose.findings.calls import LARGE_CALL
from ropecheck.diagnose.findings.tensors import UNWRITTEN
from ropecheck.diagnose.investigate import measure
from ropecheck.diagnose.investigation import Investigation
from ropecheck.diagnose.result import Measurement
from ropecheck.diagnose.triage import Triage
from ropecheck.results import Finding

_NEGATIVE_POSITIONS = (
    "The port gives wrong results at negative positions. This model's cases have none, but the "
    "bundled ones do."
)


class Explanation(NamedTuple):
    """
    Attributes:
        findings: one of each id, the top one first.
        by_observation: the findings that hold for an observation, by its index.
    """

    findings: list[Finding]
    by_observation: dict[int, tuple[Finding, ...]]
    notes: list[str]
    investigations: list[Investigation]
    port: ProbedPort

    def measurements(self, like: Case) -> tuple[Measurement, ...]:
        """One for each investigation that found something new. With no fault, one of `like`."""
        if not self.investigations:
            with np.errstate(all="ignore"):
                measured = measure(self.port, like)
            return (measured,) if measured else ()
        known: set[str] = set()
        kept = []
        for investigation in self.investigations:
            ids = {finding.id for finding in investigation.findings}
            with np.errstate(all="ignore"):
                measured = investigation.measurement() if ids - known else None
            if measured:
                kept.append(measured)
            known |= ids
        return tuple(kept)

    def smallest_calls(self) -> list[Case]:
        """The smallest case that shows the top finding, after any call that must come first."""
        found = next(each for each in self.investigations if self.findings[0] in each.findings)
        shrunk = shrink(found)
        return [found.culprit.case, shrunk] if found.culprit else [shrunk]


def diagnose(
    observations: Sequence[Observation],
    profile: Profile,
    probe: Probe | None = None,
    *,
    suspects: Iterable[int] | None = None,
    extras_like: Case | None = None,
    slim_large_call: bool = False,
) -> Explanation:
    """Explain the faults in `observations`, which are in the order in which they were made.

    Args:
        suspects: the indices of those to explain. By default, all that have a fault.
        extras_like: a case of a model. Calls that a model's cases lack are modelled on it.
        slim_large_call: no observation is of a very large call, so make a cheap one.
    """
    port = ProbedPort(probe, profile, takes_tables=any(each.tables for each in observations))
    triage = Triage(port, observations)
    notes = []
    with np.errstate(all="ignore"):
        if suspects is None:
            suspects = [at for at, each in enumerate(observations) if is_faulty(each, profile)]
        triage.investigate_all(suspects)
        triage.validate()
        if extras_like is not None and port.can_probe:
            port = port.for_case(extras_like)
            # A model needs no negative position, so it is a fault only to drop such a token.
            wrong = _try_extra_call(triage, port, extra_calls.negative(extras_like), UNWRITTEN)
            if wrong and not triage.done:
                notes.append(_NEGATIVE_POSITIONS)
            # With a model's head counts, that call would not be slim.
            if slim_large_call and port.heads is None:
                _try_extra_call(triage, port, extra_calls.slim_and_large(extras_like), LARGE_CALL)
    own = {index: index for index in triage.done if index < len(observations)}
    by_observation = {
        index: tuple(triage.done[source].findings)
        for index, source in (triage.shared | own).items()
    }
    return Explanation(triage.findings(), by_observation, notes, [*triage.done.values()], port)


def _try_extra_call(triage: Triage, port: ProbedPort, case: Case, wanted: FindingKind) -> bool:
    """Whether the call shows a fault that is not yet known. Only `wanted` is recorded."""
    if not triage.is_predictive:
        return False
    with suppress(Unsupported, PortFailure):
        seen = port.observe(case)
        if seen.failure and wanted is UNWRITTEN:
            return False
        if not is_faulty(seen, port.profile) or triage.explanation(seen) is not None:
            return False
        found = triage.investigate(seen, 0)
        if kept := [finding for finding in found.findings if wanted.matches(finding)]:
            triage.record_extra(found._replace(shown=kept, recovered=None, rest=()))
        return True
    return False
