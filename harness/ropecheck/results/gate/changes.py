"""One case in two runs: which results belong together, and whether the later one is worse."""

from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ropecheck.core.contract import Metric
from ropecheck.options.gate import NO_GROWTH, Growth
from ropecheck.results import CaseResult, Change, ChangeKind, Run, Standing
from ropecheck.results.case import Identified as Identified

# A score that is no count of ULP varies by machine and by release, by about a tenth of this share.
_SCORE_NOISE = 1e-5


class ChangeRules(NamedTuple):
    """How the cases of two runs are compared. With no `metric`, only by status and verdict."""

    metric: Metric | None
    growth: Growth = NO_GROWTH
    same_revision: bool = True

    @classmethod
    def between(cls, before: Run, after: Run, growth: Growth = NO_GROWTH) -> "ChangeRules":
        same_revision = before.revision == after.revision
        scores_compare = (
            (before.contract.metric, before.reference) == (after.contract.metric, after.reference)
            # Each revision of an audit has its own positions under the same ids.
            and (same_revision or after.command != "audit")
        )
        return cls(after.contract.metric if scores_compare else None, growth, same_revision)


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
    unbounded = metric is not None and score is None and case.measured
    return Standing(status=case.status, verdict=case.verdict, score=score, unbounded=unbounded)


def change_between(
    before: CaseResult | None, after: CaseResult, rules: ChangeRules
) -> Change | None:
    """None if nothing changed. Worse in one respect and better in another is worse."""
    now = standing(after, rules.metric)
    if before is None:
        return Change(kind="new", id=after.id, name=after.name, before=None, after=now)
    kind: ChangeKind
    mended = _is_broken(before) and not _is_broken(after)
    if after.failed and before.status == "xfail":
        kind, reason = "newly-failing", "no longer excused as a known failure"
    elif _is_broken(after) and not _is_broken(before):
        kind, reason = "newly-failing", "" if after.failed else "listed as a known failure"
    elif (loss := _loss(before, after, rules)) is not None:
        kind, reason = "worse", loss
    elif mended or _loss(after, before, rules) is not None:
        kind, reason = "better", ""
    else:
        return None
    return Change(
        kind=kind,
        id=after.id,
        name=after.name,
        before=standing(before, rules.metric),
        after=now,
        reason=reason,
    )


def _is_broken(case: CaseResult) -> bool:
    return case.failed or case.status == "xfail"


def _loss(before: CaseResult, after: CaseResult, rules: ChangeRules) -> str | None:
    """How `after` is worse, if it is. The text is empty where the two scores say it all."""
    metric, growth, same_revision = rules
    if before.status == "skip":
        return None
    if after.status == "skip":
        return "no longer checked"
    # Another revision may see a fault in the very same outputs.
    only_rules_changed = not same_revision and before.histogram == after.histogram
    if (before.verdict, after.verdict) == ("rounding", "fault") and not only_rules_changed:
        return "rounding became a fault"
    if not after.measured:
        return "no longer gives an output to measure" if before.measured else None
    if metric is None or not before.measured:
        return None
    if same_revision and after.unchecked > before.unchecked:
        return f"unchecked elements rose from {before.unchecked:,} to {after.unchecked:,}"
    old, new = standing(before, metric).score, standing(after, metric).score
    # A pass is better than a failure whatever the scores: it may have failed on something else.
    if _is_broken(before) and not _is_broken(after):
        return None
    # This score is a share of whichever allowance the port needs, so a closer port may score more.
    if metric == "rounding" and before.status == after.status == "pass":
        return None
    if old is None:
        # Behind one NaN, the score would hide any other damage.
        spread = new is None and after.over > before.over
        return f"failing elements rose from {before.over:,} to {after.over:,}" if spread else None
    if new is None:
        return "the error no longer has a bound"
    noise = 0 if metric == "ulp" else _SCORE_NOISE * max(old, 1)
    return "" if new - old > growth.amount + growth.share * old + noise else None
