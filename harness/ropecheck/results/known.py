"""Applying the failures that a user has listed as known."""

from collections.abc import Iterable, Sequence

import msgspec

from ropecheck.options.known_failures import KnownFailure
from ropecheck.results.case import CaseResult, Identified


def with_known_failures(
    cases: Sequence[CaseResult], known: Sequence[KnownFailure]
) -> list[CaseResult]:
    """A listed case that the port fails becomes `xfail`, and one that it passes is marked."""
    usable = [entry for entry in known if _covers_findings(entry, cases)]
    return [_excused(case, usable) for case in cases]


def _covers_findings(entry: KnownFailure, cases: Sequence[CaseResult]) -> bool:
    failed = [case for case in cases if case.failed and entry.names(case.id, case.name)]
    if not (entry.findings and failed):
        return True
    found = {finding.id for case in failed for finding in case.findings}
    return bool(found) and found <= set(entry.findings)


def _excused(case: CaseResult, known: Sequence[KnownFailure]) -> CaseResult:
    for entry in known:
        if not entry.names(case.id, case.name):
            continue
        if not case.failed:
            return msgspec.structs.replace(case, known_failure=entry.reason)
        # A case with no verdict is the reference's error, which no port is excused for.
        if case.verdict is not None and (entry.crashes or not case.gave_no_output):
            return msgspec.structs.replace(case, status="xfail", known_failure=entry.reason)
    return case


def notes_on_crashes(cases: Sequence[CaseResult], known: Sequence[KnownFailure]) -> list[str]:
    """For each entry that names a case in which the port gave no output, and does not excuse it."""
    crashed = [case for case in cases if case.gave_no_output and case.verdict is not None]
    return [
        f"The known failure {entry} excuses wrong numbers, but here there was no output to "
        "measure. If that is expected, give the entry `crashes = true`."
        for entry in known
        if not entry.crashes and any(entry.names(case.id, case.name) for case in crashed)
    ]


def notes_on_unmatched(unmatched: Iterable[KnownFailure]) -> list[str]:
    return [
        f"The known failure {entry} matches no case: correct it or remove it."
        for entry in unmatched
    ]


def matches_any(entry: KnownFailure, cases: Iterable[Identified]) -> bool:
    return any(entry.names(case.id, case.name) for case in cases)
