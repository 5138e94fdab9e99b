"""What changed between runs: against a baseline, and over a trend."""

from datetime import datetime
from typing import Literal

import msgspec

from ropecheck.results.case import Status, Verdict

ChangeKind = Literal["newly-failing", "worse", "missing", "better", "new"]
# The changes that fail the gate.
REGRESSIONS: tuple[ChangeKind, ...] = ("newly-failing", "worse", "missing")


class Standing(msgspec.Struct, frozen=True, kw_only=True):
    """One case's result in one run. With no score, it is `unbounded` or was not measured."""

    status: Status
    verdict: Verdict | None
    score: float | None
    unbounded: bool = False


class Change(msgspec.Struct, frozen=True, kw_only=True):
    kind: ChangeKind
    id: str
    name: str
    before: Standing | None
    after: Standing | None
    reason: str = ""


class Comparison(msgspec.Struct, frozen=True, kw_only=True):
    """A run against its baseline. Unchanged cases are only counted.

    Attributes:
        rerun_flags: they end the rerun command of each case that passes, but is worse than it was.
        gate_flags: they hold a rerun of the whole run to the same baseline.
    """

    baseline: str
    passed: bool
    changes: tuple[Change, ...]
    unchanged: int
    notes: tuple[str, ...] = ()
    rerun_flags: str = ""
    gate_flags: str = ""


class CaseTrend(msgspec.Struct, frozen=True, kw_only=True):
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


class Origin(msgspec.Struct, frozen=True, kw_only=True):
    """Where one run of a trend came from. `label` is its file's name."""

    label: str
    started: datetime
    commit: str | None
    branch: str | None
    dirty: bool = False


class Trend(msgspec.Struct, frozen=True, kw_only=True):
    """Several runs, oldest first. It is derived from run files, and not stored."""

    origins: tuple[Origin, ...]
    cases: tuple[CaseTrend, ...]
