"""What stored results must satisfy beyond their types: a file may be edited, or merged by git."""

import math
from collections.abc import Iterator

from ropecheck.core.errors import InputError
from ropecheck.results import HISTOGRAM_BINS, CaseResult, Outcome, Report, Run
from ropecheck.results.changes import REGRESSIONS

MAX_SHARDS = 10**6
MAX_CELLS = 10**6
_MAX_COUNT = 2**64


def require_consistent(report: Report, stated: tuple[bool, Outcome] | None = None) -> None:
    """`stated` is the file's `passed` and `outcome`, if they follow today's rule."""
    if problem := next(_of_report(report, stated), None):
        kind = "matrix" if report.is_matrix else "run"
        raise InputError(f"the {kind} file contradicts itself: {problem}")


def _of_report(report: Report, stated: tuple[bool, Outcome] | None) -> Iterator[str]:
    if report.shard and not 1 <= report.shard.index <= report.shard.count <= MAX_SHARDS:
        yield f"there is no shard {report.shard.index}/{report.shard.count}"
    yield from _of_grid(report)
    for cell in report.cells:
        where = f"in the cell of {cell.model} and {cell.port}, " if report.is_matrix else ""
        yield from (where + problem for problem in _of_run(cell.run))
        if stated is not None and cell.run.passed != (cell.run.outcome == "PASS"):
            passed = str(cell.run.passed).lower()
            yield f"{where}passed is {passed}, which does not follow from its cases"
    if stated not in (None, (report.passed, report.outcome)):
        yield "its outcome does not follow from its results"


def _of_grid(report: Report) -> Iterator[str]:
    """The grid itself is never listed: a small file can state a huge one."""
    axes = [set(axis) for axis in (report.models, report.dtypes, report.ports)]
    size, keys = math.prod(map(len, axes)), {cell.key for cell in report.cells}
    if size > MAX_CELLS:
        yield f"its grid has {size:,} cells, past the limit of {MAX_CELLS:,}"
    fits = all(name in axis for key in keys for name, axis in zip(key, axes, strict=True))
    is_whole = len(keys) == size or report.shard is not None
    has_repeats = sum(map(len, axes)) != len(report.models + report.dtypes + report.ports)
    if has_repeats or not (fits and is_whole and len(keys) == len(report.cells)):
        yield "its cells do not fit its models, types and ports"


def _of_run(run: Run) -> Iterator[str]:
    for case in run.cases:
        yield from (f"case {case.name} {problem}" for problem in _of_case(case, run))
    comparison = run.comparison
    if comparison and comparison.passed == any(c.kind in REGRESSIONS for c in comparison.changes):
        yield "comparison.passed does not follow from its changes"
    all_pass = all(case.status in ("pass", "skip") for case in run.cases)
    if all_pass and run.contract.metric == "ulp" and (run.max_ulp or 0) > run.contract.limit:
        yield f"no case fails, but max_ulp is above {run.contract}"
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
    # Before revision 3, a fault that only pooled evidence showed could pass.
    if case.verdict != "match" and not (run.revision < 3 and case.blame):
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
