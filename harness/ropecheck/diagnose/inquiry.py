"""From many failing cases to a few findings: most cases show a fault that is already known."""

from collections.abc import Iterable, Sequence
from contextlib import suppress

import numpy as np

from ropecheck.diagnose.evidence import Port, faulty_tokens, unpredicted
from ropecheck.diagnose.guess import Guess
from ropecheck.diagnose.investigation import Investigation, investigate
from ropecheck.errors import InputError
from ropecheck.observation import Observation
from ropecheck.results import Finding

MAX_INVESTIGATIONS = 6
LARGE_TOKENS = 4096
# The search stops when this many investigations have found nothing new.
_MAX_IDLE = 2
# With fewer pairs or tokens than these, different causes often give the same outputs.
_FEW_PAIRS, _FEW_TOKENS = 8, 9


def _obscurity(seen: Observation) -> tuple[bool, ...]:
    """The fewer features a case has, and the finer its type, the clearer what it shows."""
    spec = seen.spec
    if seen.tokens > LARGE_TOKENS:
        return (True,)
    narrow, few_tokens = seen.dtype != "float32", seen.tokens < _FEW_TOKENS
    return False, narrow, spec.pairs < _FEW_PAIRS, bool(spec.axes), bool(spec.scaling), few_tokens


class Inquiry:
    """`done` has the investigations, by the index of their observation, in the order made.

    `shared` has the findings that hold, word for word, for a further one of the same spec.
    """

    def __init__(self, port: Port, observations: Sequence[Observation]) -> None:
        self.port, self.observations = port, observations
        self.done: dict[int, Investigation] = {}
        self.shared: dict[int, Sequence[Finding]] = {}

    def pursue(self, suspects: Iterable[int]) -> None:
        idle = 0
        for index in sorted(suspects, key=lambda index: _obscurity(self.observations[index])):
            seen = self.observations[index]
            spoiled = any(each.spoiled for each in self.done.values())
            if spoiled or idle >= _MAX_IDLE or len(self.done) == MAX_INVESTIGATIONS:
                return
            if seen.tokens > LARGE_TOKENS and not self.is_predictive:
                return
            if (like := self.explanation(seen)) and like.seen.spec == seen.spec:
                self.shared[index] = like.findings
            elif not like:
                found = self.investigate(seen, index)
                idle += self._idleness(found)
                self.done[index] = found

    def _idleness(self, found: Investigation) -> int:
        """How far an investigation that finds nothing new brings the search towards its end.

        A fault that no behaviour predicts would be found anew in every case, so it ends it.
        """
        known = {finding.id for finding in self.findings()}
        if any(finding.id not in known for finding in found.findings):
            return 0
        return 1 if found.guess else _MAX_IDLE

    def record_extra(self, found: Investigation) -> None:
        """Keep the investigation of a call that is none of the observations."""
        self.done[len(self.observations) + len(self.done)] = found

    def investigate(self, seen: Observation, index: int) -> Investigation:
        own = seen.spec.layer_type
        others = {each.spec.layer_type: each.spec for each in self.observations}
        layers = [spec for name, spec in others.items() if own and name not in (own, None)]
        return investigate(self.port, seen, self.observations[:index], layers)

    @property
    def is_predictive(self) -> bool:
        """Whether every fault so far is one whose outputs can be told from those of a new one."""
        return all(each.guess for each in self.done.values())

    def explanation(self, seen: Observation) -> Investigation | None:
        """An investigation of another case whose causes reproduce this one."""
        if seen.failure or seen.other_ways or not self.done:
            return None
        with np.errstate(all="ignore"):
            wrong = faulty_tokens(seen, self.port.profile)
            for each in self.done.values():
                with suppress(InputError):
                    replayed = each.guess and Guess.of(seen.case.spec, each.guess.causes)
                    if replayed and not unpredicted(replayed.behaviour, seen, wrong).size:
                        return each
        return None

    def findings(self) -> list[Finding]:
        """One of each id. What is named comes before what is only described."""
        firsts: dict[str, Finding] = {}
        for each in self.done.values():
            for finding in each.findings:
                firsts.setdefault(finding.id, finding)
        return sorted(firsts.values(), key=lambda finding: finding.id in ("unexplained", "failed"))
