"""An audit's cases: layers that behave alike as one, and the checks that compare no tensors."""

import hashlib
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

import msgspec

from ropecheck.audit.opening import one_line
from ropecheck.core.calls import PortFailure
from ropecheck.results import CaseResult, Finding

_ID_LENGTH = 12
_FEWEST_IN_A_SERIES = 4


class Place(NamedTuple):
    """Where a result is from. `label` is the call or the way of feeding, if there are several."""

    layer: int
    label: str = ""
    layer_type: str | None = None

    def name(self, layers: Iterable[int] | None = None) -> str:
        name = layers_text([self.layer] if layers is None else layers)
        name += f" ({self.layer_type})" if self.layer_type else ""
        return f"{self.label}: {name}" if self.label else name


def layers_text(layers: Iterable[int]) -> str:
    """Such as "layers 0-4, 6"."""
    ordered = sorted(layers)
    if len(ordered) == 1:
        return f"layer {ordered[0]}"
    runs = [
        [layer for _, layer in run]
        for _, run in groupby(enumerate(ordered), lambda item: item[1] - item[0])
    ]
    texts = [f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs]
    if len(runs) > _FEWEST_IN_A_SERIES and _repeats(runs):
        texts[2:-1] = ["…"]
    return f"layers {', '.join(texts)}"


def _repeats(runs: list[list[int]]) -> bool:
    """Whether the runs are evenly spaced, and all but the last are equally long."""
    steps = {later[0] - earlier[0] for earlier, later in pairwise(runs)}
    return len(steps) == 1 and len({len(run) for run in runs[:-1]}) == 1


def _case(name: str, **fields: object) -> CaseResult:
    return msgspec.structs.replace(
        CaseResult(id=_id(name), name=name, status="skip", verdict=None, max_ulp=None), **fields
    )


def _id(name: str) -> str:
    """Of the name alone: the keys differ in their last bits from machine to machine."""
    return hashlib.sha256(name.encode()).hexdigest()[:_ID_LENGTH]


def unchecked(name: str, reason: str, elements: int = 0) -> CaseResult:
    return _case(name, reason=reason, elements=elements, unchecked=elements)


def checked(name: str, description: str, finding: Finding | None) -> CaseResult:
    if finding is None:
        return _case(name, status="pass", verdict="match", description=description)
    return _case(
        name,
        status="fail",
        verdict="fault",
        blame="port",
        description=description,
        findings=(finding,),
    )


def crashed(name: str, failure: PortFailure) -> CaseResult:
    kind, reason = failure.kind, one_line(failure)
    return _case(name, status="error", verdict="fault", blame="port", failure=kind, reason=reason)


def grouped(results: Sequence[tuple[Place, CaseResult]]) -> list[CaseResult]:
    """One case for the layers of one type that have the same outcome and the same findings."""
    groups: dict[Hashable, list[tuple[Place, CaseResult]]] = defaultdict(list)
    for place, result in results:
        why_skipped = result.reason if result.status == "skip" else None
        outcome = (result.status, result.verdict, result.findings, why_skipped)
        groups[place.label, place.layer_type, outcome].append((place, result))
    return [_merged(group) for group in groups.values()]


def _merged(group: list[tuple[Place, CaseResult]]) -> CaseResult:
    """The counts are of all its layers that were measured, and the other figures of the worst."""
    counted = [each for each in group if each[1].measured] or group
    results = [result for _, result in counted]
    place, worst = max(counted, key=lambda each: _score(each[1]))
    name = place.name(each.layer for each, _ in group)
    description = worst.description
    if len(group) > 1 and worst.measured:
        description = f"{description}; the elements shown are layer {place.layer}'s".lstrip("; ")
    distances = [result.max_ulp for result in results]
    firsts = [result.first_failing_position for result in results]
    return msgspec.structs.replace(
        worst,
        id=_id(name),
        name=name,
        description=description,
        elements=sum(result.elements for result in results),
        over=sum(result.over for result in results),
        unchecked=sum(result.unchecked for result in results),
        max_ulp=None if None in distances else max(filter(None, distances), default=0),
        first_failing_position=min((first for first in firsts if first is not None), default=None),
        histogram=tuple(map(sum, zip(*(result.histogram for result in results), strict=True))),
    )


def _score(result: CaseResult) -> float:
    """A score of None has no bound."""
    return float("inf") if result.score is None else result.score
