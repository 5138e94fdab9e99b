"""One case in full: its findings, its worst element and its rerun command."""

from ropecheck.render.findings import by_effect, finding_details
from ropecheck.render.summary import counts_ulp, culprit, figure, share, words
from ropecheck.results import CaseResult, Element, Number, Run


def place(element: Element) -> str:
    return (
        f"{element.tensor}, token {element.token} (position {element.position}), "
        f"head {element.head}, channel {element.channel} "
        f"({'not rotated' if element.pair is None else f'pair {element.pair}'})"
    )


def details(case: CaseResult, run: Run, *, in_full: bool = True) -> list[tuple[str, str]]:
    """Labelled lines for a reader who sees nothing else.

    Without `in_full`, a finding is one line, as its effect and fix are shown elsewhere.
    """
    lines = []
    for finding in by_effect(case.findings):
        kind = "convention" if finding.convention else "finding"
        lines.append((kind, f"{culprit(case, run)} {finding.message}"))
        lines += finding_details(finding) if in_full else []
    if case.description:
        lines.append(("case", case.description))
    if case.worst:
        lines += _element(case.worst[0], run)
    if distances := distance_from_exact(case, run):
        lines.append(("error", distances))
    if case.known_failure is not None:
        lines.append(("known", case.known_failure))
    if case.rerun:
        lines.append(("rerun", case.rerun))
    return lines


def distance_from_exact(case: CaseResult, run: Run) -> str | None:
    if not (case.port_distance and case.reference_distance):
        return None
    own, reference = (
        "unbounded" if distance.rounding is None else f"{share(distance.rounding)} × budget"
        for distance in (case.port_distance, case.reference_distance)
    )
    return f"{words(run).label} {own}, reference {reference} (from the exact result)"


def _element(element: Element, run: Run) -> list[tuple[str, str]]:
    contract, apart = run.contract, []
    if element.ulp is None:
        apart.append("NaN or infinity on one side")
    elif counts_ulp(run):
        apart.append(f"{element.ulp:,} ULP")
    if contract.metric != "ulp" and element.score is not None:
        apart.append(f"{figure(element.score)} {contract.unit}")
    return [
        ("worst", place(element)),
        ("input", ", ".join(map(_both_forms, element.inputs))),
        (words(run).label, _both_forms(element.got)),
        ("reference", _both_forms(element.expected)),
        ("exact", element.exact),
        ("off by", ", ".join(apart) or "an unbounded amount"),
    ]


def _both_forms(number: Number) -> str:
    return f"{number.decimal} ({number.hex})"
