"""One case in two runs: which results belong together, and whether the later one is worse."""

import math
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from ropecheck.contract import Metric
from ropecheck.errors import InputError
from ropecheck.results import CaseResult, Change, ChangeKind, Standing

REGRESSIONS: tuple[ChangeKind, ...] = ("newly-failing", "worse", "missing")
# A budget score rests on the oracle's float64 trigonometry, whose last bits vary by machine.
_BUDGET_NOISE = 1e-6


class Growth(NamedTuple):
    """How far a score may rise: an amount in the contract's unit, or a share of the old score."""

    amount: float = 0
    share: float = 0

    @classmethod
    def parse(cls, text: str | None) -> "Growth":
        """Read `N` or `N%`. None allows no growth."""
        if text is None:
            return cls()
        try:
            number = float(text.strip().removesuffix("%"))
        except ValueError:
            number = math.nan
        if not 0 <= number < math.inf:
            raise InputError(
                f"allowed growth {text!r}: expected a number from 0, such as 1 or 0.05, or a "
                "percentage, such as 10%"
            )
        return cls(share=number / 100) if "%" in text else cls(amount=number)

    def __str__(self) -> str:
        return f"{self.share * 100:g}%" if self.share else f"{self.amount:g}"


NO_GROWTH = Growth()


class Identified(Protocol):
    @property
    def id(self) -> str: ...
    @property
    def name(self) -> str: ...


def partners(before: Sequence[Identified], after: Sequence[Identified]) -> dict[int, int]:
    """For each index into `after`, the index of the same case in `before`, if it is there.

    Only equal ids pair up. Where an id occurs more than once, as in an ordered group that comes
    back to a call, equal names pair up first, and the rest in order.
    """
    found: dict[int, int] = {}
    keys: tuple[Callable[[Identified], object], ...] = (lambda c: (c.id, c.name), lambda c: c.id)
    for key in keys:
        taken = set(found.values())
        waiting: defaultdict[object, deque[int]] = defaultdict(deque)
        for index, case in enumerate(before):
            if index not in taken:
                waiting[key(case)].append(index)
        for index, case in enumerate(after):
            if index not in found and waiting[key(case)]:
                found[index] = waiting[key(case)].popleft()
    return found


def standing(case: CaseResult, metric: Metric | None) -> Standing:
    """A metric of None leaves the score out."""
    # Unlike the score, `max_ulp` also covers the channels that are not rotated.
    score = None if metric is None else case.max_ulp if metric == "ulp" else case.score
    return Standing(status=case.status, verdict=case.verdict, score=score)


def change_between(
    before: CaseResult, after: CaseResult, metric: Metric | None, growth: Growth = NO_GROWTH
) -> Change | None:
    """None if nothing changed. With a metric of None, only status and verdict are compared.

    A case that is worse in one respect and better in another is worse.
    """
    kind: ChangeKind
    if after.failed and before.status == "xfail":
        kind, reason = "newly-failing", "no longer excused as a known failure"
    elif _is_broken(after) and not _is_broken(before):
        kind, reason = "newly-failing", "listed as a known failure" * (not after.failed)
    elif (loss := _loss(before, after, metric, growth)) is not None:
        kind, reason = "worse", loss
    elif _loss(after, before, metric, growth) is not None or (
        _is_broken(before) and not _is_broken(after)
    ):
        kind, reason = "better", ""
    else:
        return None
    return Change(
        kind=kind,
        id=after.id,
        name=after.name,
        before=standing(before, metric),
        after=standing(after, metric),
        reason=reason,
    )


def _is_broken(case: CaseResult) -> bool:
    return case.failed or case.status == "xfail"


def _loss(
    before: CaseResult, after: CaseResult, metric: Metric | None, growth: Growth
) -> str | None:
    """How `after` is worse, if it is. The text is empty where the two scores say it all."""
    if before.status == "skip":
        return None
    if after.status == "skip":
        return "no longer checked"
    if (before.verdict, after.verdict) == ("rounding", "fault"):
        return "rounding became a fault"
    if not after.histogram:
        return "no longer gives an output to measure" if before.histogram else None
    if metric is None or not before.histogram:
        return None
    if after.unchecked > before.unchecked:
        return f"unchecked elements rose from {before.unchecked:,} to {after.unchecked:,}"
    old, new = standing(before, metric).score, standing(after, metric).score
    # A pass is better than a failure whatever the scores: it may have failed on something else.
    if _is_broken(before) and not _is_broken(after):
        return None
    if old is None:
        # Behind one NaN, the score would hide any other damage.
        spread = new is None and after.over > before.over
        return f"failing elements rose from {before.over:,} to {after.over:,}" if spread else None
    if new is None:
        return "the error no longer has a bound"
    noise = _BUDGET_NOISE * max(old, 1) if metric == "budget" else 0
    return "" if new - old > growth.amount + growth.share * old + noise else None
