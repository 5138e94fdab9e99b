"""`Run`: one port on one set of cases, with what it was run under."""

from collections import Counter
from collections.abc import Iterable
from typing import Literal

import msgspec

from ropecheck.core.contract import Contract
from ropecheck.results.case import CaseResult, Status
from ropecheck.results.changes import Comparison
from ropecheck.results.outcome import EXIT_STATUS, Outcome, Shortfall, outcome_of, shortfall_of

FORMAT_VERSION = 1
# Rises when the same outputs may get another verdict, or another count of unchecked elements.
REVISION = 3
Command = Literal["run", "sweep", "audit", "judge"]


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
    elsewhere: tuple[str, ...] = ()


class Run(msgspec.Struct, frozen=True, kw_only=True):
    """A whole run or sweep.

    Attributes:
        revision: of the rules that judged it. A file that does not say is of revision 1.
        passed: its outcome is PASS.
        max_ulp: over the measured cases; None if there is none, or one has no bound.
        reference: the profile, or what the reference was built from.
        tables: the port was given its cos and sin tables.
        port: in an audit, the engine and its target; in `judge`, the file of outputs.
        dtype: that of a model's cases.
        complete: a skip inside the scope makes it incomplete.
        commit, branch, dirty: of the git checkout that it was made in, and whether tracked files
            had uncommitted changes.
        rerun: the command that repeats it, less any baseline; empty if there is none.
        error: why it could not start or finish.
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
    command: Command = "run"
    model: str | None = None
    dtype: str | None = None
    started: str
    seconds: float
    environment: Environment
    shard: Shard | None = None
    advice: Advice | None = None
    complete: bool = True
    commit: str | None = None
    branch: str | None = None
    dirty: bool = False
    rerun: str = ""
    error: str | None = None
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
        return shortfall_of(self)

    @property
    def outcome(self) -> Outcome:
        return outcome_of([self])

    @property
    def exit_status(self) -> int:
        return EXIT_STATUS[self.outcome]

    def replace(self, **changes: object) -> "Run":
        return msgspec.structs.replace(self, **changes).settled()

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
