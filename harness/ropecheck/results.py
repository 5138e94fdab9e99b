"""What a run found, as frozen values. A run file is a `Run` in JSON."""

import math
import string
from collections import Counter
from collections.abc import Iterable
from datetime import datetime
from typing import Literal

import msgspec

from ropecheck.calls import FailureKind
from ropecheck.contract import Contract

FORMAT_VERSION = 1
# Rises when the same outputs may get another verdict, or another count of unchecked elements.
REVISION = 2
Status = Literal["pass", "fail", "error", "skip", "xfail"]
Verdict = Literal["match", "rounding", "fault"]
Blame = Literal["port", "reference"]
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

HISTOGRAM_BINS = (
    *("0", "1", "2", "3", "4", "5–16", "17–256", "257–4096", "4097–65536", "above 65536"),
    "NaN or inf",
)
# JSON has no infinity. In an `ErrorMap` this stands for it, and for any score as large.
UNBOUNDED = 1e30
_LEVELS = string.ascii_uppercase + string.ascii_lowercase
_LOWEST_LEVEL = -15


class _Value(msgspec.Struct, frozen=True, kw_only=True):
    pass


class Number(_Value, frozen=True):
    """An element's value, as text that keeps every bit."""

    decimal: str
    hex: str


class Element(_Value, frozen=True, kw_only=True):
    """One output element. `pair` is None in a channel that is not rotated.

    `expected` is the reference's value, and `exact` the oracle's. `ulp` and `score` are None where
    a NaN or an infinity stands on one side only.
    """

    tensor: Literal["q", "k"]
    token: int
    position: int | float
    head: int
    channel: int
    pair: int | None
    inputs: tuple[Number, ...]
    got: Number
    expected: Number
    exact: str
    ulp: int | None
    score: float | None


class ErrorMap(_Value, frozen=True, kw_only=True):
    """The largest score over at most 32 ranges of positions and 32 ranges of pairs.

    Attributes:
        positions: each row's lowest and highest position, in rising order.
        by_position: each row's largest score; None where nothing was checked.
        cells: one letter for each cell, which `grid` decodes: a power of two times `unit`.
    """

    positions: tuple[tuple[int | float, int | float], ...]
    by_position: tuple[float | None, ...]
    pairs: int
    pairs_per_column: int
    unit: float
    cells: tuple[str, ...]

    def grid(self) -> list[list[float | None]]:
        """Each cell's score, rounded up by less than a factor of two; None where unchecked."""
        values: dict[str, float | None] = {".": None, "0": 0.0, "!": UNBOUNDED}
        for index, letter in enumerate(_LEVELS):
            values[letter] = math.ldexp(self.unit, _LOWEST_LEVEL + index)
        return [[values.get(letter) for letter in row] for row in self.cells]


# What `ErrorMap.cells` is written with: unchecked, zero, the levels from the lowest, unbounded.
CELL_LETTERS = f".0{_LEVELS}!"
CELL_LEVELS = tuple(2.0 ** (_LOWEST_LEVEL + index) for index in range(len(_LEVELS)))


class Frequencies(_Value, frozen=True, kw_only=True):
    """Radians per position at up to 64 pairs; `recovered` is None where the case cannot show it."""

    pairs: tuple[int, ...]
    expected: tuple[float, ...]
    recovered: tuple[float | None, ...]


class Finding(_Value, frozen=True, kw_only=True):
    """One conclusion of a diagnosis. A convention leaves q·k unchanged, and `fix` declares it."""

    id: str
    message: str
    fix: str | None = None
    convention: bool = False


class Distance(_Value, frozen=True, kw_only=True):
    """How far one side is from the exact oracle, at most, over the elements the budget checks.

    Attributes:
        budget: a share of the budget of the run's profile.
        rounding: a share of all that rounding can explain, with the evidence pooled as well. It is
            above 1 just where that side has a fault. The table's budget column shows it.
    """

    pair_ulp: float | None
    budget: float | None
    rounding: float | None = None


class CaseResult(_Value, frozen=True, kw_only=True):
    """One case, or one segment of a sweep.

    Attributes:
        verdict: None for a skip, and for an error that is the reference's and not the port's. A
            case can pass its contract and still be a `fault`, which only pooled evidence shows.
        blame: who has the fault.
        failure: how the call failed, if it gave nothing to measure.
        group: what it must run with, in order: `x@` for the cases `x@1`, `x@2` and so on.
        beyond_budget: it was built to lie beyond the budget, so `--complete` excuses it.
        first_fault_position: the lowest position that rounding cannot explain, in a sweep.
        first_unchecked_position: the lowest position that a sweep's skipped segment left out.
        series: what a sweep's segment is part of: its layer type and length, where they differ.
        max_ulp, score: the largest distance, in ULP and in the contract's metric. Where there is
            none, or it has no bound, they are None and `reason` says why.
        reason: what went wrong or was skipped, beyond the figures.
        over, unchecked: how many of the `elements` break the contract, and escape it. A skipped
            case has them all unchecked.
        histogram: the elements in each of `HISTOGRAM_BINS`.
        known_failure: the reason that the settings give. With status `pass` it is out of date.
    """

    id: str
    name: str
    status: Status
    verdict: Verdict | None
    max_ulp: int | None
    reason: str | None = None
    score: float | None = None
    description: str = ""
    elements: int = 0
    over: int = 0
    unchecked: int = 0
    first_failing_position: int | float | None = None
    histogram: tuple[int, ...] = ()
    port_distance: Distance | None = None
    reference_distance: Distance | None = None
    worst: tuple[Element, ...] = ()
    error_map: ErrorMap | None = None
    frequencies: Frequencies | None = None
    findings: tuple[Finding, ...] = ()
    known_failure: str | None = None
    rerun: str = ""
    blame: Blame | None = None
    failure: FailureKind | None = None
    group: str | None = None
    beyond_budget: bool = False
    first_fault_position: int | float | None = None
    first_unchecked_position: int | float | None = None
    series: str | None = None

    @property
    def failed(self) -> bool:
        return self.status in ("fail", "error")

    @property
    def measured(self) -> bool:
        """Whether there was an output, and some of it was held to the contract."""
        return bool(self.histogram) and self.status != "skip"

    @property
    def passes_with_fault(self) -> bool:
        return self.status == "pass" and self.verdict == "fault"

    @property
    def incomplete(self) -> bool:
        """Whether `--complete` fails on it."""
        return (self.status == "skip" or self.unchecked > 0) and not self.beyond_budget


class Advice(_Value, frozen=True, kw_only=True):
    """The tightest contract that a port with only rounding differences holds on every case."""

    contract: Contract
    reference: str
    flags: str
    explanation: str


class Environment(_Value, frozen=True, kw_only=True):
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


class Shard(_Value, frozen=True, kw_only=True):
    """Part `index` of `count`, from 1. `elsewhere` has the ids of the other shards' cases."""

    index: int
    count: int
    elsewhere: tuple[str, ...]


ChangeKind = Literal["newly-failing", "worse", "missing", "better", "new"]


class Standing(_Value, frozen=True, kw_only=True):
    """One case's result in one run. With no score, it is `unbounded` or was not measured."""

    status: Status
    verdict: Verdict | None
    score: float | None
    unbounded: bool = False


class Change(_Value, frozen=True, kw_only=True):
    kind: ChangeKind
    id: str
    name: str
    before: Standing | None
    after: Standing | None
    reason: str = ""


class Comparison(_Value, frozen=True, kw_only=True):
    """A run against its baseline. Unchanged cases are only counted.

    `rerun_flags` end the rerun command of each case that passes, but is worse than it was.
    """

    baseline: str
    passed: bool
    changes: tuple[Change, ...]
    unchanged: int
    notes: tuple[str, ...] = ()
    rerun_flags: str = ""


class CaseTrend(_Value, frozen=True, kw_only=True):
    """One case in each run of a trend. The last three fields are indices of runs.

    Attributes:
        healed: since this run it has been as good as it was before `first_worse`.
        worse_again: it recovered, but has been worse ever since this run.
    """

    id: str
    name: str
    standings: tuple[Standing | None, ...]
    first_worse: int | None
    healed: int | None = None
    worse_again: int | None = None


class Origin(_Value, frozen=True, kw_only=True):
    """Where one run of a trend came from. `label` is its file's name."""

    label: str
    started: datetime
    commit: str | None
    branch: str | None


class Trend(_Value, frozen=True, kw_only=True):
    """Several runs, oldest first. It is derived from run files, and not stored."""

    origins: tuple[Origin, ...]
    cases: tuple[CaseTrend, ...]


class Run(_Value, frozen=True, kw_only=True):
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
