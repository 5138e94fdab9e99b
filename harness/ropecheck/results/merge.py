"""From the shards of a run or of a matrix to the whole."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby, islice, zip_longest
from typing import NamedTuple

import msgspec

from ropecheck.core.errors import InputError
from ropecheck.core.files import naming
from ropecheck.results import Advice, CaseResult, Change, Report, Run, Shard
from ropecheck.results.consistency import require_consistent
from ropecheck.results.gate.baseline import Terms, with_comparison, without_comparison

_NAMED_GAPS = 8


class _ShardFile(NamedTuple):
    label: str
    report: Report
    shard: Shard

    def all_ids(self) -> Counter[str]:
        """Those of the whole run. A shard of a matrix does not know the others' cases."""
        own = () if self.report.is_matrix else (case.id for case in self.report.run.cases)
        return Counter((*own, *self.shard.elsewhere))


def merge_reports(labelled: Sequence[tuple[str, Report]]) -> Report:
    """Takes (file name, report) in any order. Refuses a missing, repeated or foreign shard."""
    parts = _every_shard(labelled)
    reports = [part.report for part in parts]
    different = f"{', '.join(part.label for part in parts)}: these shards divide the"
    if not reports[0].is_matrix:
        run = _merge_runs([report.run for report in reports])
        if Counter(case.id for case in run.cases) != parts[0].all_ids():
            raise InputError(f"{different} cases in different ways, so that some are in none")
        return Report.of(run)
    merged = reports[0].replace(
        shard=None,
        started=min(report.started for report in reports),
        seconds=round(sum(report.seconds for report in reports), 3),
        notes=tuple(dict.fromkeys(note for report in reports for note in report.notes)),
        cells=[cell for report in reports for cell in report.cells],
    )
    with naming(f"{different} cells in different ways"):
        require_consistent(merged)
    return merged


def _merge_runs(shards: Sequence[Run]) -> Run:
    runs = [without_comparison(run) for run in shards]
    cases = _interleaved(runs)
    advice = _shared_advice(runs)
    notes = [note for run in runs for note in run.notes]
    if advice is None and {case.verdict for case in cases if case.failed} == {"rounding"}:
        notes.append(
            "No one contract is known to hold on every shard. Run without --shard to be given the "
            "tightest."
        )
    if len({run.environment for run in runs}) > 1:
        notes.append("The shards ran in different environments; the first shard's is recorded.")
    merged = runs[0].replace(
        complete=any(run.complete for run in runs),
        dirty=any(run.dirty for run in runs),
        started=min(run.started for run in runs),
        seconds=round(sum(run.seconds for run in runs), 3),
        shard=None,
        rerun="",
        advice=advice,
        notes=tuple(dict.fromkeys(notes)),
        scope=tuple(dict.fromkeys(text for run in runs for text in run.scope)),
        warnings=tuple(dict.fromkeys(text for run in runs for text in run.warnings)),
        conventions=tuple(dict.fromkeys(text for run in runs for text in run.conventions)),
        cases=cases,
    )
    return _with_their_comparisons(merged, shards)


def _every_shard(labelled: Sequence[tuple[str, Report]]) -> list[_ShardFile]:
    """Every shard once, in order."""
    parts: dict[int, _ShardFile] = {}
    facts: dict[str, tuple[str, object]] = {}
    for label, report in labelled:
        if error := report.error if report.is_matrix else report.run.error:
            raise InputError(f"{label}: this shard ended in an error: {error}")
        if report.shard is None:
            raise InputError(f"{label}: a whole run, which cannot be merged with shards")
        part = _ShardFile(label, report, report.shard)
        for name, value in _facts(part):
            other, due = facts.setdefault(name, (label, value))
            if value != due:
                raise InputError(
                    f"{label}: not a shard of the same run as {other}: "
                    f"{_difference(name, value, due)}"
                )
        if twin := parts.get(part.shard.index):
            raise InputError(
                f"{label}: shard {part.shard.index}/{part.shard.count} is repeated; "
                f"{twin.label} holds it too"
            )
        parts[part.shard.index] = part
    if not parts:
        raise InputError("there are no shards to merge")
    count = part.shard.count
    if absent := count - len(parts):
        gaps = (f"{index}/{count}" for index in range(1, count + 1) if index not in parts)
        named = ", ".join(islice(gaps, _NAMED_GAPS))
        named += f" and {absent - _NAMED_GAPS:,} more" if absent > _NAMED_GAPS else ""
        subject = f"shard {named} is" if absent == 1 else f"shards {named} are"
        raise InputError(f"{labelled[0][0]}: {subject} missing; give the run file of every shard")
    return [parts[index] for index in sorted(parts)]


def _facts(part: _ShardFile) -> Iterator[tuple[str, object]]:
    """What must be the same in every shard that states it."""
    report = part.report
    yield "command", report.command
    yield "shard count", part.shard.count
    yield "port", ", ".join(report.ports)
    yield "model", ", ".join(report.models) or None
    for port, flags in zip(report.ports, report.flags, strict=False):
        yield f"{port} has the flags", flags or "none"
    for cell in report.cells:
        if not cell.run.cases and report.is_matrix:
            continue  # Its model or its port was never loaded.
        yield "ropecheck", cell.run.environment.ropecheck
        yield "revision", cell.run.revision
        yield f"terms of {cell.port}", Terms.of(cell.run)
        if cell.run.commit is not None:
            yield "commit", cell.run.commit
    yield "baseline", report.baseline is not None
    yield "cases", part.all_ids()
    yield "type", ", ".join(report.dtypes)


def _difference(name: str, value: object, due: object) -> str:
    if isinstance(value, Terms) and isinstance(due, Terms):
        return "; ".join(value.differences(due))
    if name == "baseline":
        return "only one of the two was compared with a baseline"
    return "it was cut from other cases" if name == "cases" else f"{name} {value}, not {due}"


def _interleaved(runs: Sequence[Run]) -> tuple[CaseResult, ...]:
    """Shards take cases in turns, and an ordered group in one turn."""
    turns = (
        [list(cases) for _, cases in groupby(run.cases, lambda case: case.group or case.name)]
        for run in runs
    )
    return tuple(case for row in zip_longest(*turns) for turn in row for case in turn or ())


def _shared_advice(runs: Sequence[Run]) -> Advice | None:
    """Advice is only known to hold on the shard that gave it, so each must give the same.

    A shard that passes gives none, and may well fail under another shard's reference.
    """
    given = [
        run.advice for run in runs if any(c.status not in ("skip", "xfail") for c in run.cases)
    ]
    advice = given[0] if given else None
    if advice is None or any(each is None or each.flags != advice.flags for each in given):
        return None
    if all(each == advice for each in given):
        return advice
    explanation = f"The port holds {advice.contract} with these flags."
    return msgspec.structs.replace(advice, explanation=explanation)


def _with_their_comparisons(merged: Run, shards: Sequence[Run]) -> Run:
    """A gate that failed in a shard stays failed. Every shard lists the cases that none has."""
    comparisons = [run.comparison for run in shards if run.comparison]
    if not comparisons:
        return merged
    changes: list[Change] = []
    missing: dict[str, list[Change]] = {}
    for comparison in comparisons:
        changes += [change for change in comparison.changes if change.kind != "missing"]
        listed: dict[str, list[Change]] = {}
        for change in comparison.changes:
            if change.kind == "missing":
                listed.setdefault(change.id, []).append(change)
        for key, group in listed.items():
            missing[key] = max(missing.get(key, []), group, key=len)
    notes = [note for comparison in comparisons for note in comparison.notes]
    place = {(case.id, case.name): index for index, case in enumerate(merged.cases)}
    changes.sort(key=lambda change: place.get((change.id, change.name), len(place)))
    comparison = msgspec.structs.replace(
        comparisons[0],
        baseline=", ".join(dict.fromkeys(each.baseline for each in comparisons)),
        passed=all(each.passed for each in comparisons),
        changes=(*changes, *(change for group in missing.values() for change in group)),
        unchanged=sum(each.unchanged for each in comparisons),
        notes=tuple(dict.fromkeys(notes)),
    )
    return with_comparison(merged, comparison)
