"""The entry point: from observations, and probes if they are possible, to findings."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from ropecheck.cases.case import Case
from ropecheck.cases.observation import Observation
from ropecheck.cases.probe import Probe
from ropecheck.core.profile import Profile
from ropecheck.diagnose.describe.attribution import worst_first
from ropecheck.diagnose.evidence import is_faulty
from ropecheck.diagnose.experiments.head_counts import model_heads
from ropecheck.diagnose.experiments.probed_port import ProbedPort
from ropecheck.diagnose.experiments.shrink import shrink
from ropecheck.diagnose.investigate import measure
from ropecheck.diagnose.investigation import Investigation
from ropecheck.diagnose.result import Measurement
from ropecheck.diagnose.triage import Triage
from ropecheck.results import Finding


class Explanation(NamedTuple):
    """What a diagnosis concluded.

    Attributes:
        findings: one of each id, the one with the largest effect first.
        by_observation: the findings that hold for an observation, by its index.
    """

    findings: list[Finding]
    by_observation: dict[int, tuple[Finding, ...]]
    investigations: list[Investigation]
    port: ProbedPort

    def measurements(self, like: Case) -> tuple[Measurement, ...]:
        """The measured rotation for each distinct finding, or for `like` if there is no fault."""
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
        top = self.findings[0].id
        found = next(each for each in self.investigations if top in (f.id for f in each.findings))
        shrunk = shrink(found)
        return [found.culprit.case, shrunk] if found.culprit else [shrunk]


def diagnose(
    observations: Sequence[Observation],
    profile: Profile,
    probe: Probe | None = None,
    *,
    suspects: Iterable[int] | None = None,
) -> Explanation:
    """Explain the faults in `observations`, which are in the order in which they were made.

    Args:
        suspects: the indices of those to explain. By default, all that have a fault.
    """
    with np.errstate(all="ignore"):
        if suspects is None:
            suspects = [at for at, each in enumerate(observations) if is_faulty(each, profile)]
        suspects = list(suspects)
        port = ProbedPort(
            probe,
            profile,
            takes_tables=any(each.tables for each in observations),
            model_heads=model_heads(observations, suspects) if probe else None,
        )
        triage = Triage(port, observations)
        triage.investigate_all(suspects)
        triage.validate()
        by_observation = triage.findings(suspects)
    firsts: dict[str, Finding] = {}
    for index in triage.done:
        for finding in by_observation[index]:
            firsts.setdefault(finding.id, finding)
    return Explanation(
        worst_first(firsts.values()),
        {index: tuple(findings) for index, findings in by_observation.items()},
        [*triage.done.values()],
        port,
    )
