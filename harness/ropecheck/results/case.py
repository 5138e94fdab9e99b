"""What a run found in one case."""

import math
import string
from typing import Literal, Protocol

import msgspec

from ropecheck.core.calls import FailureKind

Status = Literal["pass", "fail", "error", "skip", "xfail"]
Verdict = Literal["match", "rounding", "fault"]
Blame = Literal["port", "reference"]
# The steps of a rotation, in the order in which they are computed, and then what surrounds them.
Stage = Literal[
    "frequencies",
    "positions",
    "angles",
    "magnitude",
    "tables",
    "wiring",
    "rotation",
    "data",
    "norm",
    "query scale",
    "tensors",
    "call",
]

HISTOGRAM_BINS = (
    *("0", "1", "2", "3", "4", "5–16", "17–256", "257–4096", "4097–65536", "above 65536"),
    "NaN or inf",
)
# JSON has no infinity. In an `ErrorMap` this stands for it, and for any score as large.
UNBOUNDED = 1e30
_LEVELS = string.ascii_uppercase + string.ascii_lowercase
_LOWEST_LEVEL = -15


class Number(msgspec.Struct, frozen=True):
    """An element's value, as text that keeps every bit."""

    decimal: str
    hex: str


class Element(msgspec.Struct, frozen=True, kw_only=True):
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


class ErrorMap(msgspec.Struct, frozen=True, kw_only=True):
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


class Frequencies(msgspec.Struct, frozen=True, kw_only=True):
    """Radians per position at up to 64 pairs; `recovered` is None where the case cannot show it."""

    pairs: tuple[int, ...]
    expected: tuple[float, ...]
    recovered: tuple[float | None, ...]


class Effect(msgspec.Struct, frozen=True, kw_only=True):
    """How far a fault moves attention scores, as a percentage of a typical score.

    The figure for a distance is over the scores of a query that looks back that far. It is
    computed from the rotation alone, with no weights, and never changes a verdict.

    Attributes:
        largest_percent: the most at any distance. Findings are ordered by it.
        from_distance: the first distance at which scores move by 1%; None if they never do.
        end_distance, end_percent: the longest distance, and the change there.
        is_whole_context: that distance is the end of the context, and not just the farthest that
            was observed.
    """

    largest_percent: float
    from_distance: int | None
    end_distance: int
    end_percent: float
    is_whole_context: bool = True

    def __str__(self) -> str:
        if not self.largest_percent:
            return "attention scores do not move"
        which = "the end of the context" if self.is_whole_context else "the farthest checked"
        digits = ",.0f" if self.end_percent >= 10 else ".2g"
        end = f"by {self.end_percent:{digits}}% at distance {self.end_distance:,}, {which}"
        if self.from_distance is None:
            return f"attention scores move by less than 1%: {end}"
        start = f"distance {self.from_distance:,}" if self.from_distance > 1 else "the first tokens"
        return f"attention scores move by 1% or more from {start} on, and {end}"


class Finding(msgspec.Struct, frozen=True, kw_only=True):
    """One conclusion of a diagnosis. `ropecheck.diagnose.findings` describes each `id`.

    Attributes:
        convention: q·k is unchanged, and `fix` says how to declare the convention.
        stage: the step that is wrong, if the evidence shows it.
        effect: None where the wrong outputs cannot be predicted, as after a crash or a race.
    """

    id: str
    message: str
    fix: str | None = None
    convention: bool = False
    stage: Stage | None = None
    effect: Effect | None = None

    @property
    def size_of_effect(self) -> float:
        """What findings are ordered by. An effect that is not known, as of a race, has no bound.

        From 100% on the scores are lost altogether, so larger effects count as equal.
        """
        return math.inf if self.effect is None else min(self.effect.largest_percent, 100)


class Distance(msgspec.Struct, frozen=True, kw_only=True):
    """How far one side is from the exact oracle, at most, over the elements the budget checks.

    Attributes:
        budget: a share of the budget of the run's profile.
        rounding: a share of all that rounding can explain, with the evidence pooled as well. It is
            above 1 just where that side has a fault. The table's budget column shows it.
    """

    pair_ulp: float | None
    budget: float | None
    rounding: float | None = None


class Identified(Protocol):
    """A case, before or after it is checked."""

    @property
    def id(self) -> str: ...
    @property
    def name(self) -> str: ...


class CaseResult(msgspec.Struct, frozen=True, kw_only=True):
    """One case, one segment of a sweep, or one check of an audit.

    Attributes:
        verdict: None for a skip, and for an error that is the reference's and not the port's. A
            case can pass its contract and still be a `fault`, which only pooled evidence shows.
        blame: who has the fault.
        failure: how the call failed, if it gave nothing to measure.
        group: what it must run with, in order: `x@` for the cases `x@1`, `x@2` and so on.
        beyond_budget: it was built to have elements that the budget cannot check.
        first_fault_position: the lowest position that rounding cannot explain, in a sweep.
        first_unchecked_position: the lowest position that a sweep's skipped segment left out.
        series: what a sweep's segment is part of: its layer type and length, where they differ.
        layer: the layer that an audit's result is of. Reports show like layers as one row.
        out_of_scope: it is skipped because the user asked for that, or because its source can
            never show it. Any other skip makes a run incomplete.
        scope_flags: for a skip, the flags that would describe the port, so that it is not asked
            for this case; such as `--max-position 4096`.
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
    layer: int | None = None
    out_of_scope: bool = False
    scope_flags: str | None = None

    @property
    def failed(self) -> bool:
        return self.status in ("fail", "error")

    @property
    def measured(self) -> bool:
        """Whether there was an output, and some of it was held to the contract."""
        return bool(self.histogram) and self.status != "skip"

    @property
    def gave_no_output(self) -> bool:
        """Whether it failed for that. Some checks of an audit fail, but compare no tensors."""
        return self.failed and not self.measured and (self.status == "error" or bool(self.failure))

    @property
    def passes_with_fault(self) -> bool:
        return self.status == "pass" and self.verdict == "fault"

    @property
    def incomplete(self) -> bool:
        """Whether it is in scope, and was not checked."""
        return self.status == "skip" and not self.out_of_scope
