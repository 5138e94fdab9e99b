"""From many failing cases to a few findings: most cases show a fault that is already known."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from ropecheck.diagnose.evidence import Earlier, Port, Seen, faulty_tokens, unpredicted
from ropecheck.diagnose.guess import Guess
from ropecheck.diagnose.investigation import Investigation, investigate
from ropecheck.errors import InputError
from ropecheck.results import Finding
from ropecheck.spec import RopeSpec

MAX_INVESTIGATIONS = 6
LARGE_TOKENS = 4096


class Suspect(NamedTuple):
    """A case with a fault. `turn` is its place among the port's calls."""

    turn: int
    spec: RopeSpec
    dtype: str
    tokens: int
    look: Callable[[], Seen]

    @property
    def rank(self) -> tuple[bool, ...]:
        """The fewer features a case has, and the finer its type, the clearer what it shows."""
        spec = self.spec
        large, narrow = self.tokens > LARGE_TOKENS, self.dtype != "float32"
        return large, narrow, spec.pairs < 8, bool(spec.axes), bool(spec.scaling), self.tokens < 9


class Inquiry:
    """`done` has the investigations, by the index of their case, in the order they were made.

    `shared` has the findings that hold, word for word, for a further case of the same spec.
    """

    def __init__(self, port: Port, calls: Sequence[Earlier], layers: Sequence[RopeSpec]) -> None:
        self.port, self._calls, self._layers = port, calls, layers
        self.done: dict[int, Investigation] = {}
        self.shared: dict[int, Sequence[Finding]] = {}

    def pursue(self, suspects: Iterable[Suspect]) -> None:
        idle = 0
        for suspect in sorted(suspects, key=lambda suspect: suspect.rank):
            spoiled = any(each.spoiled for each in self.done.values())
            if spoiled or idle >= 2 or len(self.done) == MAX_INVESTIGATIONS:
                return
            if suspect.tokens > LARGE_TOKENS and not self.is_predictive:
                return
            seen = suspect.look()
            if (like := self.explanation(seen)) and like.seen.case.spec == suspect.spec:
                self.shared[suspect.turn] = like.findings
            elif not like:
                known = {finding.id for finding in self.findings()}
                found = self.done[suspect.turn] = self.investigate(seen, suspect.turn)
                # What no behaviour predicts would be found anew in every case.
                idle += (1 if found.guess else 2) * known.issuperset(f.id for f in found.findings)

    def investigate(self, seen: Seen, index: int) -> Investigation:
        own = seen.case.spec.layer_type
        others = {
            spec.layer_type: spec for spec in self._layers if spec.layer_type not in (own, None)
        }
        return investigate(
            self.port, seen, self._calls[:index], list(others.values()) if own else ()
        )

    @property
    def is_predictive(self) -> bool:
        """Whether every fault so far is one whose outputs can be told from those of a new one."""
        return all(each.guess for each in self.done.values())

    def explanation(self, seen: Seen) -> Investigation | None:
        """An investigation of another case whose causes reproduce this one."""
        if len(seen.outputs) != 1 or not self.done:
            return None
        with np.errstate(all="ignore"):
            wrong = faulty_tokens(seen.case, seen.outputs[0], self.port.profile)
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
