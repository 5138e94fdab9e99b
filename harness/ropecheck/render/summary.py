"""The sentences that every kind of report shares. They are plain text: escape them to show them."""

from collections import Counter
from typing import NamedTuple

from ropecheck.core.contract import BUDGET, Contract
from ropecheck.render.ranking import leading_findings
from ropecheck.results import CaseResult, Finding, Run, Status


class Words(NamedTuple):
    """How a command's reports speak.

    Attributes:
        label: what stands before `Run.port`.
        actor: the subject of a finding.
        noun: what a `CaseResult` is.
    """

    label: str
    actor: str
    noun: str


_WORDS = {
    "run": Words("port", "the port", "case"),
    "sweep": Words("port", "the port", "segment"),
    "audit": Words("engine", "the engine", "check"),
    "judge": Words("outputs", "the code that made the outputs", "tensor"),
}
_STATUS_WORDS: dict[Status, str] = {
    "pass": "passed",
    "fail": "failed",
    "error": "in error",
    "xfail": "known to fail",
    "skip": "skipped",
}
# What happened in a call that gave nothing to measure, by `CaseResult.failure`.
_MISHAPS: dict[str | None, str] = {
    "raised": "reported an error",
    "crashed": "crashed",
    "exited": "exited",
    "timeout": "timed out",
    "shape": "gave the wrong shape",
    "dtype": "gave the wrong type",
    "stray-write": "wrote outside its output",
    "input-changed": "changed an input",
    "stale": "gave the output of other inputs",
    "no-gradient": "gave no gradient",
}
WHY_UNCHECKED = "the budget is too wide there, or the input not finite"


def words(run: Run) -> Words:
    return _WORDS[run.command]


def figure(value: float | None) -> str:
    """A score or a distance, in few digits. None is a dash."""
    if value is None:
        return "–"
    if value >= 1e10:
        return f"{value:.1e}"
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def share(value: float | None) -> str:
    """A share of an allowance. One that is above 1 never reads as 1."""
    if value is None:
        return "unbounded"
    return "1.01" if value > 1 and figure(value) == "1" else figure(value)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]


def sentence(finding: Finding, actor: str = "the port") -> str:
    return f"{capitalised(actor)} {finding.message}."


def culprit(case: CaseResult, run: Run) -> str:
    """The subject of this case's findings."""
    return "the reference" if case.blame == "reference" else words(run).actor


def mishap(case: CaseResult) -> str:
    return _MISHAPS.get(case.failure, "gave no output")


def outcome(run: Run) -> str:
    return run.outcome


def title(run: Run) -> str:
    model = f", model {run.model}" if run.model else ""
    shard = f", shard {run.shard.index}/{run.shard.count}" if run.shard else ""
    subject = f"{capitalised(words(run).label)} {run.port}"
    return f"{subject} against reference {run.reference}{model}{shard}"


def headline(run: Run) -> str:
    """What follows the outcome: the result, and whose it is."""
    return f"{result_line(run)}; {words(run).label} {run.port}"


def result_line(run: Run) -> str:
    """The contract, the counts, the largest distance, and what went unchecked."""
    parts = [f"{run.contract} on {counted(len(run.cases), words(run).noun)}: {_tally(run)}"]
    scores = [case.score for case in run.cases if case.measured]
    if scores:
        bounded = [score for score in scores if score is not None]
        largest = (
            f"{figure(max(bounded))} {run.contract.unit}" if bounded == scores else "unbounded"
        )
        some_gave_none = any(case.gave_no_output for case in run.cases)
        parts.append(f"max {largest}" + (" in those that gave an output" if some_gave_none else ""))
    else:
        parts.append("nothing was measured" if run.shortfall == "failed" else "nothing was checked")
    if faulty := sum(case.passes_with_fault for case in run.cases):
        parts.append(f"a fault in {faulty:,} that passed")
    if scores and (gaps := unchecked(run)):
        parts.append(f"{gaps} unchecked")
    if run.comparison is not None:
        parts.append("no regression" if run.comparison.passed else "worse than the baseline")
    return "; ".join(parts)


def _tally(run: Run) -> str:
    counts, parts = run.counts, []
    for status, word in _STATUS_WORDS.items():
        if counts[status]:
            parts.append(f"{counts[status]:,} {word}{_mishaps(run) if status == 'error' else ''}")
    return ", ".join(parts) or "none in this shard"


def _mishaps(run: Run) -> str:
    """What the errors were, in brackets."""
    errors = [case for case in run.cases if case.status == "error"]
    kinds = Counter(mishap(case) for case in errors if case.failure and case.verdict)
    if list(kinds.values()) == [len(errors)]:
        return f" ({next(iter(kinds))})"
    return f" ({', '.join(f'{count:,} {kind}' for kind, count in kinds.items())})" if kinds else ""


def unchecked(run: Run) -> str:
    """Such as "2 cases and 96 elements": those elements are in other cases. Empty if none is."""
    whole = sum(not case.measured and case.status in ("skip", "xfail") for case in run.cases)
    return amount_unchecked(whole, unchecked_elements(run), words(run).noun)


def amount_unchecked(cases: int, elements: int, noun: str = "case") -> str:
    amounts = ((cases, noun), (elements, "element"))
    return " and ".join(counted(count, what) for count, what in amounts if count)


def unchecked_elements(run: Run) -> int:
    return sum(case.unchecked for case in run.cases if case.measured)


def gap(case: CaseResult) -> str:
    """What went unchecked in one case."""
    if case.status == "skip":
        return f"skipped, {case.reason}"
    return f"{case.unchecked:,} of {case.elements:,} elements unchecked, as {WHY_UNCHECKED}"


def excuses(run: Run) -> Counter[str]:
    """Why cases were skipped or allowed to fail, and how many for each reason."""
    return Counter(
        case.reason or "" if case.status == "skip" else f"known failure: {case.known_failure}"
        for case in run.cases
        if case.status in ("skip", "xfail")
    )


def top_findings(run: Run) -> list[Finding]:
    return [finding for finding, _ in leading_findings(run)]


def breach(case: CaseResult, contract: Contract) -> str:
    """One line on what is wrong with a case."""
    parts = []
    if case.over:
        limit = f"{contract.limit} {contract.unit}"
        if contract.metric == "rounding":
            limit = "what rounding explains"
        elif contract == BUDGET:
            limit = "the budget"
        parts.append(f"{case.over:,} of {case.elements:,} elements above {limit}")
    if case.passes_with_fault:
        parts.append(f"holds {contract}, but has a fault")
    if case.reason:
        parts.append(case.reason)
    return "; ".join(parts)
