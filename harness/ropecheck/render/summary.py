"""The sentences that every kind of report shares. They are plain text: escape them to show them."""

from ropecheck.contract import Contract
from ropecheck.results import CaseResult, Element, Finding, Number, Run, Status

_STATUS_WORDS: dict[Status, str] = {
    "pass": "passed",
    "fail": "failed",
    "error": "in error",
    "xfail": "known to fail",
    "skip": "skipped",
}


def figure(value: float | None) -> str:
    """A score or a distance, in few digits. None is a dash."""
    if value is None:
        return "–"
    if value >= 1e10:
        return f"{value:.1e}"
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def sentence(finding: Finding) -> str:
    return f"The port {finding.message}."


def outcome(run: Run) -> str:
    """PASS, FAIL, or ERROR for a run that says nothing about the port."""
    return ("PASS", "FAIL", "ERROR")[run.exit_status]


def headline(run: Run) -> str:
    """What follows the outcome: the contract, the counts and the largest distance."""
    counts = run.counts
    total = counted(len(run.cases), "segment" if run.command == "sweep" else "case")
    tally = ", ".join(f"{counts[key]} {word}" for key, word in _STATUS_WORDS.items() if counts[key])
    parts = [f"{run.contract} on {total}: {tally or 'none in this shard'}"]
    if counts["skip"] == len(run.cases):
        parts.append("nothing was checked")
    scores = [case.score for case in run.cases if case.histogram and case.status != "skip"]
    if scores:
        largest = None if None in scores else max(score or 0 for score in scores)
        bounded = f"{figure(largest)} {run.contract.unit}"
        parts.append(f"max {'unbounded' if largest is None else bounded}")
    if run.comparison is not None:
        parts.append("no regression" if run.comparison.passed else "worse than the baseline")
    return "; ".join(parts)


def top_findings(run: Run) -> list[Finding]:
    """At most three, one of each id. What is named comes before what is only described."""
    firsts: dict[str, Finding] = {}
    # A larger case shows more of a fault.
    failed = sorted((case for case in run.cases if case.failed), key=lambda case: -case.elements)
    for finding in (finding for case in failed for finding in case.findings):
        firsts.setdefault(finding.id, finding)
    return sorted(firsts.values(), key=lambda finding: finding.id == "unexplained")[:3]


def closing_lines(run: Run, *, findings: bool = True) -> list[str]:
    """What the verdict means and what to do next, one paragraph each."""
    failed = [case for case in run.cases if case.failed]
    faults = sum(case.verdict == "fault" for case in failed)
    rounding = sum(case.verdict == "rounding" for case in failed)
    lines = list(run.notes)
    lines += [
        f"{case.name} is listed as a known failure ({case.known_failure}) but now passes: "
        "remove it from the list."
        for case in run.cases
        if case.known_failure is not None and case.status == "pass"
    ]
    firsts = [case.first_failing_position for case in failed]
    if run.command == "sweep" and (known := [first for first in firsts if first is not None]):
        lines.append(f"The first failing position is {min(known)}.")
    if faults:
        also = f" The other {rounding} differ only by rounding." if rounding else ""
        lines.append(f"Rounding cannot explain {faults} of the failures: there is a fault.{also}")
        tops = top_findings(run) if findings else []
        lines += [f"{sentence(top)} {top.fix or ''}".rstrip() for top in tops]
    elif rounding:
        lines.append(
            "No fault was found: in every failure the port is as close to the exact result as "
            "honest rounding allows, but it does not round the way the reference does."
        )
    if run.advice is not None:
        lines.append(run.advice.explanation)
    return lines


def breach(case: CaseResult, contract: Contract) -> str:
    """One line on why a case did not pass."""
    parts = [case.reason] if case.reason else []
    if case.over:
        limit = "the budget" if str(contract) == "budget" else f"{contract.limit} {contract.unit}"
        parts.insert(0, f"{case.over:,} of {case.elements:,} elements above {limit}")
    return "; ".join(parts)


def place(element: Element) -> str:
    return (
        f"{element.tensor}, token {element.token} (position {element.position}), "
        f"head {element.head}, channel {element.channel} "
        f"({'not rotated' if element.pair is None else f'pair {element.pair}'})"
    )


def both_forms(number: Number) -> str:
    return f"{number.decimal} ({number.hex})"


def details(case: CaseResult, contract: Contract) -> list[tuple[str, str]]:
    """A failure for a stranger, as labelled lines: worst element, diagnosis, rerun command."""
    lines = [("case", case.description)] if case.description else []
    for element in case.worst[:1]:
        apart = "NaN or infinity on one side" if element.ulp is None else f"{element.ulp:,} ULP"
        if contract.metric != "ulp" and element.score is not None:
            apart += f", {figure(element.score)} {contract.unit}"
        lines += [
            ("worst", place(element)),
            ("input", ", ".join(map(both_forms, element.inputs))),
            ("port", both_forms(element.got)),
            ("reference", both_forms(element.expected)),
            ("exact", element.exact),
            ("apart", apart),
        ]
    if case.port_distance and case.reference_distance:
        port, reference = case.port_distance.budget, case.reference_distance.budget
        shown = "unbounded" if port is None else f"{figure(port)} × budget"
        lines.append(("oracle", f"port {shown} from exact, reference {figure(reference)}"))
    for finding in case.findings:
        lines.append(("convention" if finding.convention else "finding", finding.message))
        lines += [("fix", finding.fix)] if finding.fix else []
    if case.known_failure is not None:
        lines.append(("known", case.known_failure))
    return lines + ([("rerun", case.rerun)] if case.rerun else [])
