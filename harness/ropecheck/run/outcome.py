"""From a tally, or from what went wrong before there was one, to a `CaseResult`."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

import msgspec

from ropecheck.calls import PortFailure
from ropecheck.errors import Unsupported
from ropecheck.measure.elements import finite
from ropecheck.measure.tally import Tally
from ropecheck.measure.ulp import UNBOUNDED_ULP
from ropecheck.results import CaseResult, Status, Verdict
from ropecheck.settings import KnownFailure

MAX_REASON = 600


def _bounded(text: str) -> str:
    text = text.encode(errors="replace").decode()  # a lone surrogate cannot be written to JSON
    return text if len(text) <= MAX_REASON else text[: MAX_REASON - 1] + "…"


def unmeasured(case_id: str, name: str, problem: Exception) -> CaseResult:
    """`problem` is `Unsupported`, a `PortFailure`, or the reference's failure."""
    status: Status = "error"
    verdict: Verdict | None = None
    reason = str(problem)
    if isinstance(problem, Unsupported):
        status, reason = "skip", f"unsupported: {reason}".removesuffix(": ")
    elif isinstance(problem, PortFailure):
        status, verdict = "fail" if problem.completed else "error", "fault"
    return CaseResult(
        id=case_id, name=name, status=status, verdict=verdict, max_ulp=None, reason=_bounded(reason)
    )


def measured(
    case_id: str, name: str, tally: Tally, verdict: Verdict, remarks: Sequence[str] = ()
) -> CaseResult:
    reasons = list(remarks)
    if tally.damaged:
        reasons.append(f"{tally.damaged:,} that are not rotated did not come back bit for bit")
    if tally.unwritten:
        reasons.append(f"{tally.unwritten:,} were never written")
    if tally.max_ulp == UNBOUNDED_ULP:
        reasons.append(f"{tally.histogram[-1]:,} with a NaN or an infinity on one side only")
    if verdict == "rounding" and not tally.port.any_checked:
        reasons.append("the budget is too wide here to show a fault")
    skipped = tally.holds and tally.unchecked == tally.rotated
    if skipped:
        reasons = ["the budget is too wide to check any element"]
    known = tally.asked_oracle and (tally.port.any_checked or tally.port.budget > 0)
    return CaseResult(
        id=case_id,
        name=name,
        status="skip" if skipped else "pass" if tally.holds else "fail",
        verdict=None if skipped else verdict,
        max_ulp=None if skipped or tally.max_ulp == UNBOUNDED_ULP else tally.max_ulp,
        reason="; ".join(reasons) or None,
        score=None if skipped else finite(tally.score),
        elements=tally.elements,
        over=tally.over,
        unchecked=tally.unchecked,
        first_failing_position=tally.first_failing,
        histogram=tuple(tally.histogram),
        port_distance=tally.port.distance() if known else None,
        reference_distance=tally.reference.distance() if known else None,
        worst=tally.worst,
        error_map=tally.heat_map.finish(tally.contract.limit),
    )


def with_known_failures(result: CaseResult, known: Sequence[KnownFailure]) -> CaseResult:
    """A listed case that the port fails becomes `xfail`. The reference's errors stay errors."""
    for entry in known:
        if entry.case in (result.id, result.name) or fnmatchcase(result.name, entry.case):
            status = "xfail" if result.failed and result.verdict else result.status
            return msgspec.structs.replace(result, status=status, known_failure=entry.reason)
    return result
