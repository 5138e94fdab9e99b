"""What a run must satisfy beyond its types. A file may have been edited, or merged by git."""

from collections.abc import Iterator

from ropecheck.results import HISTOGRAM_BINS, CaseResult, Run
from ropecheck.results.gate.changes import REGRESSIONS
from ropecheck.results.migrations import passed_then

MAX_SHARDS = 10**6
_MAX_COUNT = 2**64


def contradictions(run: Run) -> Iterator[str]:
    for case in run.cases:
        yield from (f"case {case.name} {problem}" for problem in _of_case(case, run))
    comparison = run.comparison
    if comparison and comparison.passed == any(c.kind in REGRESSIONS for c in comparison.changes):
        yield "comparison.passed does not follow from its changes"
    # A file of revision 1 that was read and written again has `passed` by today's rule.
    due = (
        {run.shortfall is None, passed_then(run)} if run.revision == 1 else {run.shortfall is None}
    )
    if run.passed not in due:
        yield f"passed is {str(run.passed).lower()}, which does not follow from its cases"
    all_pass = all(case.status in ("pass", "skip") for case in run.cases)
    if all_pass and run.contract.metric == "ulp" and (run.max_ulp or 0) > run.contract.limit:
        yield f"no case fails, but max_ulp is above {run.contract}"
    if run.shard and not 1 <= run.shard.index <= run.shard.count <= MAX_SHARDS:
        yield f"there is no shard {run.shard.index}/{run.shard.count}"
    if not 0 <= run.seconds < _MAX_COUNT:
        yield "seconds is out of range"


def _of_pass(case: CaseResult, run: Run) -> Iterator[str]:
    contract = run.contract
    compares_no_tensors = run.command == "audit" and not case.histogram
    if contract.metric == "rounding" or compares_no_tensors:
        if case.verdict is None or (case.verdict == "fault" and case.blame != "reference"):
            yield f"passes with the verdict {case.verdict}"
        return
    scores = (case.score, case.max_ulp) if contract.metric == "ulp" else (case.score,)
    if case.over or any(score is None or score > contract.limit for score in scores):
        yield f"passes with figures that break {contract}"
    # Pooled evidence can show a fault within the contract, and then someone is blamed for it.
    if case.verdict != "match" and not (case.verdict == "fault" and case.blame):
        yield f"passes with the verdict {case.verdict}"


def _of_case(case: CaseResult, run: Run) -> Iterator[str]:
    counts = (case.max_ulp or 0, case.elements, case.over, case.unchecked, *case.histogram)
    if min(counts) < 0 or max(counts) > _MAX_COUNT or (case.score or 0) < 0:
        yield "has a figure that is out of range"
    if len(case.histogram) not in (0, len(HISTOGRAM_BINS)):
        yield f"has a histogram of {len(case.histogram)} bins, not {len(HISTOGRAM_BINS)}"
    if case.status == "pass":
        yield from _of_pass(case, run)
    if case.status == "skip" and (case.over or case.verdict):
        yield "is skipped, but was judged"
    if case.status == "xfail" and case.known_failure is None:
        yield "is a known failure without a reason"
    if (grid := case.error_map) and not (
        len(grid.positions) == len(grid.by_position) == len(grid.cells)
        and len(set(map(len, grid.cells))) <= 1
        and min(grid.pairs, grid.pairs_per_column) >= 1
    ):
        yield "has an error map whose sizes disagree"
    if (seen := case.frequencies) and not (
        len(seen.pairs) == len(seen.expected) == len(seen.recovered)
    ):
        yield "has frequencies whose sizes disagree"
