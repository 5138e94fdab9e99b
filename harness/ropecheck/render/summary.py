"""The phrases that every format shares. They are plain text: escape them to show them."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ropecheck.core.contract import BUDGET, Contract
from ropecheck.render.ranking import leading_findings
from ropecheck.results import CaseResult, Finding, Run, Status


class Words(NamedTuple):
    """What a command's reports call things.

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
STATUS_WORDS: dict[Status, str] = {
    "pass": "passed",
    "fail": "failed",
    "error": "in error",
    "xfail": "known to fail",
    "skip": "skipped",
}
# What happened in a call that gave nothing to measure, by `CaseResult.failure`.
_CALL_FAILURES: dict[str | None, str] = {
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
WHY_UNCHECKED = "the input is not finite, or rounding alone could explain any output"


def words(run: Run) -> Words:
    return _WORDS[run.command]


def counts_ulp(run: Run) -> bool:
    """Under other contracts a right port can be any number of ULP away, so ULP would mislead."""
    return run.contract.metric in ("ulp", "pair-ulp")


def figure(value: float | None) -> str:
    """A score or a distance, in few digits. None is a dash."""
    if value is None:
        return "–"
    if value >= 1e10:
        return f"{value:.1e}"
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def share(value: float | None) -> str:
    """A multiple of the error budget. One that is above 1 is never rounded down to 1."""
    if value is None:
        return "unbounded"
    return "1.01" if value > 1 and figure(value) == "1" else figure(value)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def first_few(names: Sequence[str], limit: int = 3) -> str:
    """Such as "a, b, c and 2 more"."""
    more = len(names) - limit
    return ", ".join(names[:limit]) + (f" and {more:,} more" if more > 0 else "")


def capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]


def sentence(finding: Finding, actor: str = "the port") -> str:
    return f"{capitalised(actor)} {finding.message}."


def culprit(case: CaseResult, run: Run) -> str:
    """The subject of this case's findings."""
    return "the reference" if case.blame == "reference" else words(run).actor


def call_failure(case: CaseResult) -> str:
    """What the port did instead of giving an output, such as "crashed"."""
    return _CALL_FAILURES.get(case.failure, "gave no output")


def fails_only_by_rounding(run: Run) -> bool:
    failed = [case for case in run.cases if case.failed]
    return bool(failed) and all(case.verdict == "rounding" for case in failed)


def title(run: Run) -> str:
    model = f", model {run.model}" if run.model else ""
    shard = f", shard {run.shard.index}/{run.shard.count}" if run.shard else ""
    subject = f"{capitalised(words(run).label)} {run.port}"
    return f"{subject} against reference {run.reference}{model}{shard}"


def contract_name(contract: Contract) -> str:
    """Without the word "contract", "FAIL rounding" would read as a verdict."""
    return str(contract) if contract.metric in ("ulp", "pair-ulp") else f"contract {contract}"


def headline(run: Run) -> str:
    """What follows the outcome in the last line: the result, and whose it is."""
    if run.error is not None:
        return run.error
    return f"{result_line(run)}; {words(run).label} {run.port}"


def result_line(run: Run) -> str:
    """The contract, the counts, the largest error, what went unchecked, and the scope."""
    cases = counted(len(run.cases), words(run).noun)
    parts = [f"{contract_name(run.contract)} on {cases}: {_tally(run)}"]
    if fails_only_by_rounding(run):
        parts.append("no fault, only rounding differences")
    if any(case.measured for case in run.cases):
        parts.append(_largest_error(run))
        if amount := unchecked(run):
            parts.append(f"{amount} unchecked")
    elif any(case.failed for case in run.cases):
        parts.append("nothing was measured")
    else:
        parts.append("nothing was checked")
    if run.comparison is not None:
        parts.append("no regression" if run.comparison.passed else "worse than the baseline")
    if run.scope:
        parts.append(f"scope: {', '.join(run.scope)}")
    return "; ".join(parts)


def _largest_error(run: Run) -> str:
    scores = [case.score for case in run.cases if case.measured]
    bounded = [score for score in scores if score is not None]
    shown = figure if counts_ulp(run) else share
    largest = f"{shown(max(bounded))} {run.contract.unit}" if bounded == scores else "unbounded"
    some_gave_none = any(case.gave_no_output for case in run.cases)
    return f"max {largest}" + (" in those that gave an output" if some_gave_none else "")


def _tally(run: Run) -> str:
    counts = run.counts
    parts = [
        f"{counts[status]:,} {word}{_kinds_of_error(run) if status == 'error' else ''}"
        for status, word in STATUS_WORDS.items()
        if counts[status]
    ]
    return ", ".join(parts) or ("none in this shard" if run.shard else "none")


def _kinds_of_error(run: Run) -> str:
    """Such as " (2 crashed, 1 timed out)"."""
    errors = [case for case in run.cases if case.status == "error"]
    kinds = Counter(call_failure(case) for case in errors if case.failure and case.verdict)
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
        return f"skipped: {case.reason}"
    return f"{case.unchecked:,} of {case.elements:,} elements unchecked, where {WHY_UNCHECKED}"


def gaps(run: Run) -> list[CaseResult]:
    """The cases in scope that were skipped, unless the user accepted that."""
    accepted = not run.complete and run.outcome != "INCOMPLETE"
    return [] if accepted else [case for case in run.cases if case.incomplete]


def excuses(cases: Iterable[CaseResult]) -> Counter[str]:
    """Why cases were skipped or allowed to fail, and how many for each reason."""
    return Counter(
        f"skipped: {case.reason}"
        if case.status == "skip"
        else f"known failure: {case.known_failure}"
        for case in cases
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
    if case.reason:
        parts.append(case.reason)
    return "; ".join(parts)
