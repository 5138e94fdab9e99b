"""One run against the same run in a baseline."""

import os
import shlex
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import msgspec

from ropecheck.core.contract import Contract
from ropecheck.core.errors import InputError
from ropecheck.core.port_target import SHIPPED
from ropecheck.core.redaction import redacted
from ropecheck.options.command_line import flags_of
from ropecheck.options.gate import NO_GROWTH, GateOptions
from ropecheck.options.settings import Settings
from ropecheck.results import CaseResult, Change, Comparison, Report, Run
from ropecheck.results.changes import REGRESSIONS
from ropecheck.results.gate.changes import (
    ChangeRules,
    Identified,
    change_between,
    partners,
    standing,
)
from ropecheck.results.migrations import WITHDRAWN_CASE_IDS

# Advice changes the contract or the reference, which a baseline would otherwise refuse.
_WITH_ANOTHER_CONTRACT = " --allow-mismatch"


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
        return os.path.normpath(SHIPPED.get(name, redacted(name))).removesuffix(":port")

    return spelled_out(one) == spelled_out(other)


def require_usable(earlier: Report, label: str) -> None:
    """Refuse a shard as something to compare with."""
    if earlier.shard and earlier.shard.count > 1:
        raise InputError(
            f"{label}: only shard {earlier.shard.index}/{earlier.shard.count} of a run; merge the "
            "shards with `ropecheck report SHARD.json… --json WHOLE.json`"
        )


def require_comparable(earlier: Run, label: str, terms: Terms, allow_mismatch: bool) -> list[str]:
    """Refuse an earlier run that cannot stand beside one under `terms`. Returns what to note."""
    if not (differences := "; ".join(Terms.of(earlier).differences(terms))):
        return []
    if not allow_mismatch:
        raise InputError(
            f"{label}: made with {differences}; record it again, leave it out, "
            "or compare anyway with --allow-mismatch"
        )
    notes = [f"{label} was made with {differences}: a change may come from that, not the port."]
    if (earlier.contract.metric, earlier.reference) != (terms.contract.metric, terms.reference):
        notes.append("Its scores mean something else, so only statuses and verdicts were compared.")
    return notes


def with_baseline(run: Run, baseline: Run, label: str, options: GateOptions) -> Run:
    """`run` with its comparison, in place of any that it had. A regression clears `passed`."""
    notes = comparison_notes(run, baseline, label, options)
    rules = ChangeRules.between(baseline, run, options.growth)
    matched = partners(baseline.cases, run.cases)
    before = {index: baseline.cases[partner] for index, partner in matched.items()}
    found = (change_between(before.get(index), case, rules) for index, case in enumerate(run.cases))
    changes = [change for change in found if change is not None]
    unchanged = len(run.cases) - len(changes)
    missing = missing_from(run.cases, baseline, run.shard.elsewhere if run.shard else ())
    if not options.allow_missing:
        new_names = {change.name for change in changes if change.kind == "new"}
        changes += [missing_change(case, rules, case.name in new_names) for case in missing]
    elif missing:
        notes.append(f"This run lacks {len(missing):,} of the cases in {label}, which is allowed.")
    comparison = Comparison(
        baseline=label,
        passed=not any(change.kind in REGRESSIONS for change in changes),
        changes=tuple(changes),
        unchanged=unchanged,
        notes=tuple(notes),
        rerun_flags=gate_flags(run, baseline, options.replace(allow_missing=True)),
        gate_flags=gate_flags(run, baseline, options),
    )
    return with_comparison(run, comparison)


def comparison_notes(run: Run, baseline: Run, label: str, options: GateOptions) -> list[str]:
    """What a reader must know of this comparison. Refuses one that would mean nothing."""
    notes = require_comparable(baseline, label, Terms.of(run), options.allow_mismatch)
    if not same_port(run.port, baseline.port):
        notes.append(f"{label} was made with the port {baseline.port}, not {run.port}.")
    if options.growth != NO_GROWTH and run.contract.metric == baseline.contract.metric:
        unit = "" if options.growth.share else f" {run.contract.unit}"
        notes.append(f"A score may grow by {options.growth}{unit}.")
    return notes


def gate_flags(run: Run, baseline: Run, options: GateOptions) -> str:
    """The flags that hold a rerun to this baseline. There are none if it is not a file."""
    if options.baseline is None:
        return ""
    growth = None if options.growth == NO_GROWTH else str(options.growth)
    words = flags_of(options.replace(allow_growth=growth))
    # A rerun command leaves the default port out, which the baseline of another port refuses.
    if run.port == Settings().port and not same_port(run.port, baseline.port):
        words += ["--port", run.port]
    return redacted(shlex.join(words))


def with_rerun_flags(case: CaseResult, flags: str) -> CaseResult:
    """For a case that is worse than its baseline. One that fails does so without the flags too."""
    if case.failed or not (case.rerun and flags):
        return case
    return msgspec.structs.replace(case, rerun=f"{case.rerun} {flags}")


def missing_change(case: CaseResult, rules: ChangeRules, name_is_reused: bool = False) -> Change:
    return Change(
        kind="missing",
        id=case.id,
        name=case.name,
        before=standing(case, rules.metric),
        after=None,
        reason="a case of this name has other inputs or another spec now" if name_is_reused else "",
    )


def missing_from(
    present: Sequence[Identified], baseline: Run, elsewhere: Iterable[str] = ()
) -> list[CaseResult]:
    """The baseline's cases that are neither present nor, by id, in another shard.

    A case that the baseline skipped is no loss, and may have a placeholder id.
    """
    matched = set(partners(baseline.cases, present).values())
    excused = Counter(elsewhere)
    missing = []
    for index, case in enumerate(baseline.cases):
        if index not in matched and case.status != "skip" and case.id not in WITHDRAWN_CASE_IDS:
            excused[case.id] -= 1
            if excused[case.id] < 0:
                missing.append(case)
    return missing


def with_comparison(run: Run, comparison: Comparison) -> Run:
    """Its advice, and the rerun commands of cases that got worse, then work with the baseline."""
    run = without_comparison(run)
    regressed = {(each.id, each.name) for each in comparison.changes if each.kind in REGRESSIONS}
    cases = tuple(
        with_rerun_flags(case, comparison.rerun_flags)
        if (case.id, case.name) in regressed
        else case
        for case in run.cases
    )
    advice = run.advice and msgspec.structs.replace(
        run.advice, flags=run.advice.flags + _WITH_ANOTHER_CONTRACT
    )
    return run.replace(comparison=comparison, cases=cases, advice=advice)


def without_comparison(run: Run) -> Run:
    """As it was before it met a baseline."""
    if run.comparison is None:
        return run
    ending = f" {run.comparison.rerun_flags}"
    cases = tuple(
        msgspec.structs.replace(case, rerun=case.rerun.removesuffix(ending)) for case in run.cases
    )
    advice = run.advice and msgspec.structs.replace(
        run.advice, flags=run.advice.flags.removesuffix(_WITH_ANOTHER_CONTRACT)
    )
    return run.replace(comparison=None, cases=cases, advice=advice)
