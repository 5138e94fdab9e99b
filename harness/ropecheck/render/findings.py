"""Findings in words: what is wrong, how much it matters, and where to read more."""

from collections.abc import Iterable

from ropecheck.results import Finding


def by_effect(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda finding: finding.size_of_effect, reverse=True)


def effect_text(finding: Finding) -> str | None:
    """A sentence on how far attention scores move, if that is known."""
    text = finding.effect and str(finding.effect)
    return f"{text[0].upper()}{text[1:]}." if text else None


def explain_command(finding: Finding) -> str:
    return f"ropecheck explain {finding.id}"


def finding_details(finding: Finding) -> list[tuple[str, str]]:
    """The labelled lines that follow a finding's sentence."""
    lines = (
        ("effect", effect_text(finding)),
        ("fix", finding.fix),
        ("more", explain_command(finding)),
    )
    return [(label, text) for label, text in lines if text]
