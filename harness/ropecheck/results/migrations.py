"""Run files of the first revision, which kept some facts only in names and sentences."""

import re

import msgspec

from ropecheck.results import CaseResult, Distance, Run

_STEP_OF_GROUP = re.compile(r"(.*@)\d+")
_SEGMENT = re.compile(r"(.*?)-?positions-(\d+)-to-\d+")
_BLAMES_REFERENCE = "the port is within the budget and the reference is not"


def passed_then(run: Run) -> bool:
    """By the rule of that revision: no case failed, not all were skipped, and the gate held."""
    statuses = {case.status for case in run.cases}
    gate_held = run.comparison is None or run.comparison.passed
    return bool(statuses - {"skip"}) and not statuses & {"fail", "error"} and gate_held


def brought_up_to_date(run: Run) -> Run:
    """With those facts in their fields, and `passed` by today's rule."""
    cases = tuple(_with_facts(case, run) for case in run.cases)
    return msgspec.structs.replace(run, cases=cases).settled()


def _with_facts(case: CaseResult, run: Run) -> CaseResult:
    facts: dict[str, object] = {
        "port_distance": _with_rounding(case.port_distance),
        "reference_distance": _with_rounding(case.reference_distance),
    }
    if step := _STEP_OF_GROUP.fullmatch(case.name):
        facts["group"] = step[1]
    if run.command == "sweep" and (segment := _SEGMENT.fullmatch(case.name)):
        facts["series"] = segment[1] or None
        if case.status == "skip":
            facts["first_unchecked_position"] = int(segment[2])
    if case.verdict == "fault":
        facts["blame"] = "reference" if _BLAMES_REFERENCE in (case.reason or "") else "port"
    return msgspec.structs.replace(case, **facts)


def _with_rounding(distance: Distance | None) -> Distance | None:
    """The budget was then the only allowance that was recorded."""
    return distance and msgspec.structs.replace(distance, rounding=distance.budget)
