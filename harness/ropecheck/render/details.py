"""One case told in full: its worst element, its findings and its rerun command."""

from ropecheck.render.summary import culprit, figure, share, words
from ropecheck.results import CaseResult, Element, Number, Run


def place(element: Element) -> str:
    return (
        f"{element.tensor}, token {element.token} (position {element.position}), "
        f"head {element.head}, channel {element.channel} "
        f"({'not rotated' if element.pair is None else f'pair {element.pair}'})"
    )


def both_forms(number: Number) -> str:
    return f"{number.decimal} ({number.hex})"


def details(case: CaseResult, run: Run) -> list[tuple[str, str]]:
    """A failure for a stranger, as labelled lines: worst element, diagnosis, rerun command."""
    contract, label = run.contract, words(run).label
    lines = [("case", case.description)] if case.description else []
    for element in case.worst[:1]:
        apart = "NaN or infinity on one side" if element.ulp is None else f"{element.ulp:,} ULP"
        if contract.metric != "ulp" and element.score is not None:
            apart += f", {figure(element.score)} {contract.unit}"
        lines += [
            ("worst", place(element)),
            ("input", ", ".join(map(both_forms, element.inputs))),
            (label, both_forms(element.got)),
            ("reference", both_forms(element.expected)),
            ("exact", element.exact),
            ("apart", apart),
        ]
    if case.port_distance and case.reference_distance:
        own, reference = case.port_distance.rounding, case.reference_distance.rounding
        shown = "unbounded" if own is None else f"{share(own)} × budget"
        lines.append(("oracle", f"{label} {shown} from exact, reference {share(reference)}"))
    for finding in case.findings:
        kind = "convention" if finding.convention else "finding"
        lines.append((kind, f"{culprit(case, run)} {finding.message}"))
        if finding.fix:
            lines.append(("fix", finding.fix))
    if case.known_failure is not None:
        lines.append(("known", case.known_failure))
    if case.rerun:
        lines.append(("rerun", case.rerun))
    return lines
