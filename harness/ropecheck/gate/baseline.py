"""The gate: a run against its baseline."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import msgspec

from ropecheck.contract import Contract
from ropecheck.errors import InputError
from ropecheck.gate.changes import (
    NO_GROWTH,
    REGRESSIONS,
    Growth,
    Identified,
    change_between,
    partners,
    standing,
)
from ropecheck.results import CaseResult, Change, Comparison, Run, holds


class Terms(NamedTuple):
    """What two runs must share for their figures to mean the same. None is not known yet."""

    command: str
    contract: Contract
    reference: str
    tables: bool | None

    @classmethod
    def of(cls, run: Run) -> "Terms":
        return cls(run.command, run.contract, run.reference, run.tables)

    def differences(self, other: "Terms") -> list[str]:
        """Each reads as "contract ulp:4, not budget", with these terms first."""
        found = [
            f"{field} {mine}, not {theirs}"
            for field in ("command", "contract", "reference")
            if (mine := getattr(self, field)) != (theirs := getattr(other, field))
        ]
        if None not in (self.tables, other.tables) and self.tables != other.tables:
            ports = ("a port that is given its tables", "one that computes its own")
            if other.tables:
                ports = ("a port that computes its tables", "one that is given them")
            found.append(", not ".join(ports))
        return found


def require_comparable(earlier: Run, label: str, terms: Terms, allow_mismatch: bool) -> list[str]:
    """Refuse an earlier run that cannot stand beside one under `terms`. Returns what to note."""
    if earlier.shard and earlier.shard.count > 1:
        raise InputError(
            f"{label}: only shard {earlier.shard.index}/{earlier.shard.count} of a run; merge the "
            "shards with `ropecheck report SHARD.json… --json WHOLE.json`"
        )
    if not (differences := "; ".join(Terms.of(earlier).differences(terms))):
        return []
    if not allow_mismatch:
        raise InputError(
            f"{label}: made with {differences}; record it again, leave it out, "
            "or compare anyway with --allow-mismatch"
        )
    notes = [f"{label} was made with {differences}: a change may come from that, not the port."]
    if earlier.contract.metric != terms.contract.metric:
        notes.append("The metrics differ, so only statuses and verdicts were compared.")
    return notes


def require_baseline(baseline: Run, label: str, terms: Terms, allow_mismatch: bool) -> list[str]:
    """As `require_comparable`; and nothing can be worse than a run that checked nothing."""
    notes = require_comparable(baseline, label, terms, allow_mismatch)
    if baseline.counts["skip"] == len(baseline.cases):
        raise InputError(f"{label}: this run checked nothing, so it cannot be a baseline")
    return notes


def with_baseline(
    run: Run,
    baseline: Run,
    label: str = "the baseline",
    *,
    growth: Growth = NO_GROWTH,
    allow_mismatch: bool = False,
) -> Run:
    """`run` with its comparison, in place of any that it had. A regression clears `passed`."""
    notes = require_baseline(baseline, label, Terms.of(run), allow_mismatch)
    if run.port != baseline.port:
        notes.append(f"{label} was made with the port {baseline.port}, not {run.port}.")
    metric = run.contract.metric if run.contract.metric == baseline.contract.metric else None
    if growth != NO_GROWTH and metric is not None:
        unit = "" if growth.share else f" {run.contract.unit}"
        notes.append(f"A score may grow by {growth}{unit}.")
    matched = partners(baseline.cases, run.cases)
    compared = [
        change_between(baseline.cases[matched[index]], case, metric, growth)
        if index in matched
        else Change(
            kind="new", id=case.id, name=case.name, before=None, after=standing(case, metric)
        )
        for index, case in enumerate(run.cases)
    ]
    changes = [change for change in compared if change is not None]
    unchanged = len(compared) - len(changes)
    new_names = {change.name for change in changes if change.kind == "new"}
    changes += [
        Change(
            kind="missing",
            id=case.id,
            name=case.name,
            before=standing(case, metric),
            after=None,
            reason="a case of this name has other inputs or another spec now"
            * (case.name in new_names),
        )
        for case in missing_from(run.cases, baseline, run.shard.elsewhere if run.shard else ())
    ]
    return with_comparison(run, label, changes, unchanged, notes)


def missing_from(
    present: Sequence[Identified], baseline: Run, elsewhere: Iterable[str] = ()
) -> list[CaseResult]:
    """The baseline's cases that are neither present nor, by id, in another shard."""
    matched = set(partners(baseline.cases, present).values())
    excused = Counter(elsewhere)
    missing = []
    for index, case in enumerate(baseline.cases):
        if index not in matched:
            excused[case.id] -= 1
            missing += [case] if excused[case.id] < 0 else []
    return missing


def with_comparison(
    run: Run, label: str, changes: Sequence[Change], unchanged: int, notes: Sequence[str]
) -> Run:
    comparison = Comparison(
        baseline=label,
        passed=not any(change.kind in REGRESSIONS for change in changes),
        changes=tuple(changes),
        unchanged=unchanged,
        notes=tuple(notes),
    )
    passed = holds(run.cases) and comparison.passed
    return msgspec.structs.replace(run, comparison=comparison, passed=passed)
