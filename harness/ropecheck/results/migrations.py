"""Reading the run files and matrix files of earlier releases. No other module knows their forms.

Such a file is first held to the rules that it was written under, and then given today's outcome.
Facts that it kept only in names and sentences are moved into their fields.
"""

import hashlib
import re
from collections.abc import Iterator
from typing import Any

import msgspec

from ropecheck.core.contract import ROUNDING
from ropecheck.core.errors import InputError
from ropecheck.results import FORMAT_VERSION, CaseResult, Cell, Distance, Environment, Report, Run
from ropecheck.results.consistency import require_consistent

# Bundled cases that no right port had to pass, and that a baseline may therefore lose.
WITHDRAWN_CASE_IDS = frozenset({"cf8c005ec8144634"})

_STEP_OF_GROUP = re.compile(r"(.*@)\d+")
_SEGMENT = re.compile(r"(.*?)-?positions-(\d+)-to-\d+")
_BLAMES_REFERENCE = "the port is within the budget and the reference is not"
# An audit's group of like layers, such as "decoding: layers 0-4, 6 (sliding_attention)".
_LAYER_GROUP = re.compile(r"(?:(.+): )?layers? (\d{1,4}(?:(?:-|, |, …, )\d{1,4})*)(?: \((.+)\))?")
_MAX_LAYER_RESULTS = 100_000
_SKIPS_OUT_OF_SCOPE = (
    "left out by --",
    "the budget is too wide to check any element",
    "unsupported: these outputs were made before ropecheck had this case",
)


class _MatrixCell(msgspec.Struct):
    """A cell of release 0.1.0, which kept its own status beside its run, and might have no run."""

    model: str
    port: str
    dtype: str
    status: str
    reason: str | None = None
    same_as: str | None = None
    known_failure: str | None = None
    regression: str | None = None
    notes: tuple[str, ...] = ()
    rerun: str = ""
    run: dict[str, Any] | None = None


def read_earlier(text: str, *, is_matrix: bool) -> Report:
    fields = msgspec.json.decode(text, type=dict[str, Any])
    report = _matrix(fields) if is_matrix else Report.of(_run(fields))
    require_consistent(report)
    return report


def _run(fields: dict[str, Any]) -> Run:
    run = msgspec.convert({"revision": 1, "complete": False} | fields, Run)
    if run.passed not in _passed_then(run):
        raise InputError(
            f"the run file contradicts itself: passed is {str(run.passed).lower()}, which does "
            "not follow from its cases"
        )
    require_consistent(Report.of(run))
    cases = tuple(_with_scope(_with_facts(case, run)) for case in run.cases)
    if run.command == "audit":
        cases = _one_for_each_layer(cases)
    # `complete` was off unless it was asked for, so its being off was no one's choice.
    return msgspec.structs.replace(run, cases=cases, complete=True).settled()


def _passed_then(run: Run) -> Iterator[bool]:
    """By the rule of revision 2, and of revision 1 for a file that may never have been reread."""
    holds = not any(case.failed for case in run.cases)
    holds &= run.comparison is None or run.comparison.passed
    if run.revision == 1:
        yield holds and any(case.status != "skip" for case in run.cases)
    gaps = [case for case in run.cases if case.status == "skip" or case.unchecked]
    has_gap = run.complete and not all(case.beyond_budget for case in gaps)
    has_gap |= run.command == "sweep" and run.counts["skip"] > 0
    yield holds and not has_gap and any(case.measured for case in run.cases)


def _with_scope(case: CaseResult) -> CaseResult:
    """A fault could pass its contract, and no skip said whether it was asked for."""
    if case.status == "pass" and case.verdict == "fault":
        return msgspec.structs.replace(case, status="xfail" if case.known_failure else "fail")
    is_excused = case.beyond_budget or (case.reason or "").startswith(_SKIPS_OUT_OF_SCOPE)
    return msgspec.structs.replace(case, out_of_scope=case.status == "skip" and is_excused)


def _with_facts(case: CaseResult, run: Run) -> CaseResult:
    if run.revision != 1:
        return case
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


def _one_for_each_layer(cases: tuple[CaseResult, ...]) -> tuple[CaseResult, ...]:
    """An audit had one result for each group of like layers, and its id depended on the group."""
    results: list[CaseResult] = []
    for case in cases:
        match = _LAYER_GROUP.fullmatch(case.name)
        label, listed, layer_type = match.groups() if match else (None, "", None)
        layers = _layers_in(listed)
        results += [] if layers else [case]
        if len(results) + len(layers) > _MAX_LAYER_RESULTS:
            raise InputError(f"it has more than {_MAX_LAYER_RESULTS:,} results for layers")
        for index, layer in enumerate(layers):
            name = f"layer {layer} ({layer_type})" if layer_type else f"layer {layer}"
            name = f"{label}: {name}" if label else name
            result = msgspec.structs.replace(
                _share_of(case, index, len(layers)),
                id=hashlib.sha256(name.encode()).hexdigest()[:12],
                name=name,
                layer=layer,
                series=", ".join(filter(None, (label, layer_type))) or None,
            )
            results.append(result)
    return tuple(results)


def _layers_in(listed: str) -> list[int]:
    """Evenly spaced ranges were shortened to the first two and the last, as in "0, 2, …, 28"."""
    ranges = [
        range(int(first), int(last or first) + 1)
        for first, last in re.findall(r"(\d+)(?:-(\d+))?", listed)
    ]
    if "…" in listed and len(ranges) == 3 and (step := ranges[1].start - ranges[0].start) > 0:
        starts = range(ranges[0].start, ranges[2].start, step)
        ranges[:2] = [range(start, start + min(len(ranges[0]), step)) for start in starts]
    return sorted(set().union(*ranges))


def _share_of(group: CaseResult, index: int, size: int) -> CaseResult:
    """A group's counts were sums, and are dealt out. Its other figures were its worst layer's."""

    def share(total: int) -> int:
        return total // size + (index < total % size)

    return msgspec.structs.replace(
        group,
        elements=share(group.elements),
        over=share(group.over),
        unchecked=share(group.unchecked),
        histogram=tuple(map(share, group.histogram)),
    )


def _matrix(fields: dict[str, Any]) -> Report:
    grid = msgspec.convert(fields | {"cells": []}, Report)
    stored = msgspec.convert(fields.get("cells"), list[_MatrixCell])
    failed = grid.missing or any(c.status in ("fail", "error") or c.regression for c in stored)
    if failed and fields.get("passed"):
        raise InputError("the matrix file contradicts itself: it passed, but not all its cells")
    cells = (
        Cell(model=cell.model, port=cell.port, dtype=cell.dtype, run=_run_of_cell(cell, grid))
        for cell in stored
    )
    return msgspec.structs.replace(grid, cells=tuple(cells))


def _run_of_cell(cell: _MatrixCell, grid: Report) -> Run:
    run = _run_without_cases(cell, grid) if cell.run is None else _run(cell.run)
    notes = [*run.notes, *cell.notes]
    if cell.same_as is not None:
        notes.append(f"The longer cases were run on {cell.same_as}, which has the same rotation.")
    if cell.regression is not None and run.comparison is None:
        notes.append(f"Against {grid.baseline}, {cell.regression}.")
    cases = run.cases
    if cell.known_failure is not None:
        cases = tuple(_excused(case, cell) for case in cases)
        notes += [] if cases else [f"Listed as a known failure: {cell.known_failure}"]
    changes = {"dtype": cell.dtype, "rerun": cell.rerun, "notes": tuple(notes), "cases": cases}
    return msgspec.structs.replace(run, **changes).settled()


def _excused(case: CaseResult, cell: _MatrixCell) -> CaseResult:
    """A known failure was kept on the cell, and not on its cases."""
    if cell.status == "xfail" and case.failed and case.verdict:
        return msgspec.structs.replace(case, status="xfail", known_failure=cell.known_failure)
    if cell.status == "pass":
        return msgspec.structs.replace(case, known_failure=cell.known_failure)
    return case


def _run_without_cases(cell: _MatrixCell, grid: Report) -> Run:
    """For a model that does not rotate, or a model or port that could not be read."""
    if cell.status == "pass":
        raise InputError(f"the cell of {cell.model} and {cell.port} is damaged: it has no run")
    reason = cell.reason or "nothing was checked"
    return Run(
        format_version=FORMAT_VERSION,
        revision=2,
        passed=False,
        max_ulp=None,
        contract=ROUNDING,
        reference="unknown",
        port=cell.port,
        model=cell.model,
        started=grid.started,
        seconds=0,
        environment=Environment(**dict.fromkeys(Environment.__struct_fields__, "unknown")),
        notes=(reason,) if cell.status == "skip" else (),
        error=None if cell.status == "skip" else reason,
        cases=(),
    )
