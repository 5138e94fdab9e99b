"""A whole run, and the rule by which it passes."""

from collections import Counter
from collections.abc import Iterable
from typing import Literal

import msgspec

from ropecheck.core.contract import Contract
from ropecheck.results.case import CaseResult, Status
from ropecheck.results.changes import Comparison

FORMAT_VERSION = 1
# Rises when the same outputs may get another verdict, or another count of unchecked elements.
REVISION = 2
# Why a run does not pass. Of several, the first here counts.
Shortfall = Literal[
    "reference-in-doubt", "failed", "nothing-checked", "sweep-has-gaps", "regressed", "incomplete"
]
_EXIT_STATUSES: dict[Shortfall | None, int] = {
    None: 0,
    "failed": 1,
    "regressed": 1,
    "incomplete": 1,
    "reference-in-doubt": 2,
    "nothing-checked": 2,
    "sweep-has-gaps": 2,
}


class Advice(msgspec.Struct, frozen=True, kw_only=True):
    """The tightest contract that a port with only rounding differences holds on every case."""

    contract: Contract
    reference: str
    flags: str
    explanation: str


class Environment(msgspec.Struct, frozen=True, kw_only=True):
    """Where the run took place. `compiler` and `flags` are the reference's."""

    ropecheck: str
    python: str
    numpy: str
    platform: str
    cpu: str
    simd: str
    libc: str
    compiler: str
    flags: str


class Shard(msgspec.Struct, frozen=True, kw_only=True):
    """Part `index` of `count`, from 1. `elsewhere` has the ids of the other shards' cases."""

    index: int
    count: int
    elsewhere: tuple[str, ...]


class Run(msgspec.Struct, frozen=True, kw_only=True):
    """A whole run or sweep.

    Attributes:
        revision: of the rules that judged it. A file that does not say is of revision 1.
        passed: it has no `shortfall`.
        max_ulp: over the measured cases; None if there is none, or one has no bound.
        reference: the profile, or what the reference was built from.
        tables: the port was given its cos and sin tables.
        port: in an audit, the engine and its target; in `judge`, the file of outputs.
        complete: a skipped case or an unchecked element fails it.
        commit, branch: of the git checkout that it was made in.
        scope: how the scope was narrowed, in phrases for the last line, such as "keys only".
        warnings: the model's, about how its config was read.
        conventions: those that the port declares.
        notes: what a reader must know to trust the verdict, such as that no frequency was tested.
    """

    format_version: int
    revision: int = REVISION
    passed: bool
    max_ulp: int | None
    contract: Contract
    reference: str
    port: str
    tables: bool = False
    command: Literal["run", "sweep", "audit", "judge"] = "run"
    model: str | None = None
    started: str
    seconds: float
    environment: Environment
    shard: Shard | None = None
    advice: Advice | None = None
    complete: bool = False
    commit: str | None = None
    branch: str | None = None
    warnings: tuple[str, ...] = ()
    conventions: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    scope: tuple[str, ...] = ()
    comparison: Comparison | None = None
    cases: tuple[CaseResult, ...]

    @property
    def counts(self) -> Counter[Status]:
        return Counter(case.status for case in self.cases)

    @property
    def shortfall(self) -> Shortfall | None:
        if any(case.status == "error" and case.verdict is None for case in self.cases):
            return "reference-in-doubt"
        if any(case.failed for case in self.cases):
            return "failed"
        if not any(case.measured for case in self.cases):
            return "nothing-checked"
        if self.command == "sweep" and self.counts["skip"]:
            return "sweep-has-gaps"
        if self.comparison is not None and not self.comparison.passed:
            return "regressed"
        if self.complete and any(case.incomplete for case in self.cases):
            return "incomplete"
        return None

    @property
    def exit_status(self) -> int:
        """0 if it passed; 2 if too little was checked, or the reference is in doubt; else 1."""
        return _EXIT_STATUSES[self.shortfall]

    def settled(self) -> "Run":
        """With `passed` and `max_ulp` as they follow from the rest."""
        passed = self.shortfall is None
        return msgspec.structs.replace(self, passed=passed, max_ulp=largest_ulp(self.cases))

    @property
    def histogram(self) -> tuple[int, ...]:
        rows = [case.histogram for case in self.cases if case.histogram]
        return tuple(sum(column) for column in zip(*rows, strict=True))


def largest_ulp(cases: Iterable[CaseResult]) -> int | None:
    """The value of `Run.max_ulp` for these cases."""
    distances = [case.max_ulp for case in cases if case.measured]
    bounded = [distance for distance in distances if distance is not None]
    return max(bounded, default=None) if len(bounded) == len(distances) else None
