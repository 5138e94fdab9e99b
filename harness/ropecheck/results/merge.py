"""From the shards of a run to the run."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import groupby, islice, zip_longest
from typing import NamedTuple

import msgspec

from ropecheck.core.errors import InputError
from ropecheck.results import Advice, CaseResult, Change, Run, Shard
from ropecheck.results.gate.baseline import Terms, with_comparison, without_comparison

_NAMED_GAPS = 8


class _Part(NamedTuple):
    label: str
    run: Run
    shard: Shard

    def all_ids(self) -> Counter[str]:
        return Counter((*(case.id for case in self.run.cases), *self.shard.elsewhere))


def merge_shards(labelled: Sequence[tuple[str, Run]]) -> Run:
    """Takes (file name, run) in any order. Refuses a missing, repeated or foreign shard."""
    parts = _complete(labelled)
    runs = [without_comparison(part.run) for part in parts]
    cases = _interleaved(runs)
    if Counter(case.id for case in cases) != parts[0].all_ids():
        raise InputError(
            f"{', '.join(part.label for part in parts)}: these shards divide the cases in "
            "different ways, so that some are in none of them"
        )
    advice = _shared_advice(runs)
    notes = [note for run in runs for note in run.notes]
    if advice is None and {case.verdict for case in cases if case.failed} == {"rounding"}:
        notes.append(
            "No one contract is known to hold on every shard. Run without --shard to be given the "
            "tightest."
        )
    if len({run.environment for run in runs}) > 1:
        notes.append("The shards ran in different environments; the first shard's is recorded.")
    merged = msgspec.structs.replace(
        runs[0],
        complete=any(run.complete for run in runs),
        started=min(run.started for run in runs),
        seconds=round(sum(run.seconds for run in runs), 3),
        shard=None,
        advice=advice,
        notes=tuple(dict.fromkeys(notes)),
        warnings=tuple(dict.fromkeys(text for run in runs for text in run.warnings)),
        conventions=tuple(dict.fromkeys(text for run in runs for text in run.conventions)),
        cases=cases,
    ).settled()
    return _with_their_comparisons(merged, parts)


def _complete(labelled: Sequence[tuple[str, Run]]) -> list[_Part]:
    """Every shard once, in order."""
    parts: dict[int, _Part] = {}
    for label, run in labelled:
        if run.shard is None:
            raise InputError(f"{label}: a whole run, which cannot be merged with shards")
        part = _Part(label, run, run.shard)
        first = next(iter(parts.values()), part)
        if differences := _differences(part, first):
            raise InputError(
                f"{label}: not a shard of the same run as {first.label}: {'; '.join(differences)}"
            )
        if twin := parts.get(run.shard.index):
            raise InputError(
                f"{label}: shard {run.shard.index}/{run.shard.count} is repeated; "
                f"{twin.label} holds it too"
            )
        parts[run.shard.index] = part
    if not parts:
        raise InputError("there are no shards to merge")
    count = first.shard.count
    if absent := count - len(parts):
        gaps = (f"{index}/{count}" for index in range(1, count + 1) if index not in parts)
        named = ", ".join(islice(gaps, _NAMED_GAPS))
        named += f" and {absent - _NAMED_GAPS:,} more" if absent > _NAMED_GAPS else ""
        subject = f"shard {named} is" if absent == 1 else f"shards {named} are"
        raise InputError(f"{first.label}: {subject} missing; give the run file of every shard")
    return [parts[index] for index in sorted(parts)]


def _differences(part: _Part, first: _Part) -> list[str]:
    pairs = {
        "shard count": (part.shard.count, first.shard.count),
        "port": (part.run.port, first.run.port),
        "model": (part.run.model, first.run.model),
        "ropecheck": (part.run.environment.ropecheck, first.run.environment.ropecheck),
        "revision": (part.run.revision, first.run.revision),
        "commit": (part.run.commit or first.run.commit, first.run.commit or part.run.commit),
    }
    found = Terms.of(part.run).differences(Terms.of(first.run))
    found += [f"{key} {its}, not {due}" for key, (its, due) in pairs.items() if its != due]
    if (part.run.comparison is None) != (first.run.comparison is None):
        found.append("only one of the two was compared with a baseline")
    if not found and part.all_ids() != first.all_ids():
        found.append("it was cut from other cases")
    return found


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
    told = [re.split(r"(?<=\.) ", each.explanation) for each in given if each]
    shared = (sentence for sentence in told[0] if all(sentence in each for each in told))
    explanation = " ".join(shared) or f"The port holds {advice.contract} with these flags."
    return msgspec.structs.replace(advice, explanation=explanation)


def _with_their_comparisons(merged: Run, parts: Sequence[_Part]) -> Run:
    """A gate that failed in a shard stays failed. Every shard lists the cases that none has."""
    comparisons = [part.run.comparison for part in parts if part.run.comparison]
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
    return with_comparison(
        merged,
        ", ".join(dict.fromkeys(comparison.baseline for comparison in comparisons)),
        changes + [change for group in missing.values() for change in group],
        sum(comparison.unchanged for comparison in comparisons),
        list(dict.fromkeys(notes)),
        comparisons[0].rerun_flags,
    )
