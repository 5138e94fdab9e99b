"""The gate: a run against its baseline."""

import os
import shlex
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import msgspec

from ropecheck.core.contract import Contract
from ropecheck.core.errors import InputError
from ropecheck.core.port_target import SHIPPED
from ropecheck.options.settings import Settings
from ropecheck.results import CaseResult, Change, Comparison, Run
from ropecheck.results.gate.changes import (
    NO_GROWTH,
    REGRESSIONS,
    Growth,
    Identified,
    Yardstick,
    change_between,
    partners,
    standing,
)


class Rules(NamedTuple):
    """What `--allow-growth`, `--allow-mismatch` and `--allow-missing` say."""

    growth: Growth = NO_GROWTH
    allow_mismatch: bool = False
    allow_missing: bool = False


STRICT = Rules()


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


def same_port(one: str, other: str) -> bool:
    """`numpy` is `rope_ports:port`, and `./kernel.py` is `kernel.py:port`."""

    def spelled_out(name: str) -> str:
        return os.path.normpath(SHIPPED.get(name, name)).removesuffix(":port")

    return spelled_out(one) == spelled_out(other)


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
    rules: Rules = STRICT,
    *,
    is_file: bool = False,
) -> Run:
    """`run` with its comparison, in place of any that it had. A regression clears `passed`.

    With `is_file`, `label` is the baseline's path, which a rerun command can then name.
    """
    notes = comparison_notes(run, baseline, label, rules)
    yardstick = Yardstick.between(baseline, run, rules.growth)
    matched = partners(baseline.cases, run.cases)
    before = {index: baseline.cases[partner] for index, partner in matched.items()}
    found = (
        change_between(before.get(index), case, yardstick) for index, case in enumerate(run.cases)
    )
    changes = [change for change in found if change is not None]
    unchanged = len(run.cases) - len(changes)
    missing = missing_from(run.cases, baseline, run.shard.elsewhere if run.shard else ())
    if not rules.allow_missing:
        new_names = {change.name for change in changes if change.kind == "new"}
        changes += [_gone(case, yardstick, case.name in new_names) for case in missing]
    elif missing:
        notes.append(f"This run lacks {len(missing):,} of the cases in {label}, which is allowed.")
    flags = rerun_flags(run, baseline, label, rules) if is_file else ""
    return with_comparison(run, label, changes, unchanged, notes, flags)


def comparison_notes(run: Run, baseline: Run, label: str, rules: Rules) -> list[str]:
    """What a reader must know of this comparison. Refuses one that would mean nothing."""
    notes = require_baseline(baseline, label, Terms.of(run), rules.allow_mismatch)
    if not same_port(run.port, baseline.port):
        notes.append(f"{label} was made with the port {baseline.port}, not {run.port}.")
    if rules.growth != NO_GROWTH and run.contract.metric == baseline.contract.metric:
        unit = "" if rules.growth.share else f" {run.contract.unit}"
        notes.append(f"A score may grow by {rules.growth}{unit}.")
    return notes


def rerun_flags(run: Run, baseline: Run, path: str, rules: Rules) -> str:
    """What holds a rerun of one case to this baseline, and to nothing else in it."""
    words = [f"--baseline={path}"] if path.startswith("-") else ["--baseline", path]
    words.append("--allow-missing")
    if rules.growth != NO_GROWTH:
        words += ["--allow-growth", str(rules.growth)]
    if rules.allow_mismatch:
        words.append("--allow-mismatch")
    # A rerun command leaves the default port out, which the baseline of another port refuses.
    if run.port == Settings().port and not same_port(run.port, baseline.port):
        words += ["--port", run.port]
    return shlex.join(words)


def with_rerun_flags(case: CaseResult, flags: str) -> CaseResult:
    """For a case that is worse than its baseline. One that fails does so without the flags too."""
    if case.failed or not (case.rerun and flags):
        return case
    return msgspec.structs.replace(case, rerun=f"{case.rerun} {flags}")


def _gone(case: CaseResult, yardstick: Yardstick, name_is_reused: bool) -> Change:
    return Change(
        kind="missing",
        id=case.id,
        name=case.name,
        before=standing(case, yardstick.metric),
        after=None,
        reason="a case of this name has other inputs or another spec now" if name_is_reused else "",
    )


def missing_from(
    present: Sequence[Identified], baseline: Run, elsewhere: Iterable[str] = ()
) -> list[CaseResult]:
    """The baseline's cases that are neither present nor, by id, in another shard.

    One that it skipped is no loss, and may have stood there under a stand-in for its id.
    """
    matched = set(partners(baseline.cases, present).values())
    excused = Counter(elsewhere)
    missing = []
    for index, case in enumerate(baseline.cases):
        if index not in matched and case.status != "skip":
            excused[case.id] -= 1
            if excused[case.id] < 0:
                missing.append(case)
    return missing


def with_comparison(
    run: Run,
    label: str,
    changes: Sequence[Change],
    unchanged: int,
    notes: Sequence[str],
    flags: str,
) -> Run:
    """`flags` are as `rerun_flags` gives them, or empty."""
    regressed = {(change.id, change.name) for change in changes if change.kind in REGRESSIONS}
    comparison = Comparison(
        baseline=label,
        passed=not regressed,
        changes=tuple(changes),
        unchanged=unchanged,
        notes=tuple(notes),
        rerun_flags=flags,
    )
    cases = tuple(
        with_rerun_flags(case, flags) if (case.id, case.name) in regressed else case
        for case in without_comparison(run).cases
    )
    return msgspec.structs.replace(run, comparison=comparison, cases=cases).settled()


def without_comparison(run: Run) -> Run:
    """As it was before it met a baseline."""
    if run.comparison is None:
        return run
    ending = f" {run.comparison.rerun_flags}"
    cases = tuple(
        msgspec.structs.replace(case, rerun=case.rerun.removesuffix(ending)) for case in run.cases
    )
    return msgspec.structs.replace(run, comparison=None, cases=cases).settled()
