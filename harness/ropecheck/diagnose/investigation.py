"""`Investigation`: what was found out about one failing observation."""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from ropecheck.cases.observation import Observation
from ropecheck.diagnose.describe.measurement import measurement
from ropecheck.diagnose.experiments.probed_port import ProbedPort
from ropecheck.diagnose.hypothesis.guess import Cause, Guess
from ropecheck.diagnose.result import Measurement
from ropecheck.diagnose.search.recovery import (
    Recovered,
)
from ropecheck.results import Finding

# A cause that costs at most this much more than the one that is named is mentioned beside it.
_AS_LIKELY = 0.15


class Investigation(NamedTuple):
    """The findings for one failing observation, and the evidence behind them.

    Attributes:
        port: as it had to be called.
        shown: findings that an experiment showed directly.
        recovered: the causes that were inferred from the rotation.
        rest: findings about what those causes leave.
        is_predictive: the causes predict all the outputs, so they can be tried on others.
        culprit: a call that must come first.
        corrupts_port: after this fault no further probe can be trusted, as with a stale cache.
    """

    port: ProbedPort
    seen: Observation
    shown: Sequence[Finding] = ()
    recovered: Recovered | None = None
    rest: Sequence[Finding] = ()
    is_predictive: bool = False
    culprit: Observation | None = None
    corrupts_port: bool = False

    @property
    def guess(self) -> Guess | None:
        """The causes, if they predict all the outputs."""
        return self.recovered.guess if self.recovered and self.is_predictive else None

    @property
    def causes(self) -> tuple[Cause, ...]:
        return self.recovered.guess.causes if self.recovered else ()

    @property
    def findings(self) -> list[Finding]:
        inferred = _with_rival(self.recovered) if self.recovered else []
        shown = [finding for finding in self.shown if finding not in inferred]
        return [*shown, *inferred, *self.rest]

    def measurement(self) -> Measurement | None:
        if self.recovered is None:
            return None
        return measurement(self.seen.case, self.recovered.guess.behaviour, self.recovered.table)


def _with_rival(recovered: Recovered) -> list[Finding]:
    """The findings. The last one also mentions any other cause that gives the same outputs."""
    guess, findings = recovered.guess, recovered.guess.findings
    ids = {finding.id for finding in findings}
    likely = [each for each in recovered.alternatives if each.cost < guess.cost + _AS_LIKELY]
    rivals = [finding for each in likely for finding in each.findings if finding.id not in ids]
    if not (findings and rivals):
        return findings
    *most, last = findings
    message = f"{last.message}. It gives the same outputs here if it {rivals[0].message}"
    return [*most, msgspec.structs.replace(last, message=message)]
