"""The findings that a failing run gives of its own accord."""

from collections.abc import Sequence
from functools import partial

from ropecheck.cases.case import Case
from ropecheck.diagnose.evidence import Earlier, Port, Seen
from ropecheck.diagnose.inquiry import Inquiry, Suspect
from ropecheck.results import Finding
from ropecheck.run.session import Judged, Session
from ropecheck.runners.protocol import Output


def port_of(session: Session) -> Port:
    def call(case: Case, thorough: bool) -> list[Output]:
        runner = session.runner
        return runner.call(session.call_for(case, runner, name=case.name, thorough=thorough))

    return Port(call, session.runner.restart, session.runner.traits, session.profile)


def shows_fault(judged: Judged) -> bool:
    return judged.result.failed and judged.result.verdict == "fault" and not judged.blames_reference


def _seen(judged: Judged) -> Seen:
    trials = [witness() for witness in judged.witnesses]
    outputs = [Output(name, *trial.got) for name, trial in zip(judged.layouts, trials, strict=True)]
    return Seen(trials[0].case if trials else judged.source.load(), outputs, judged.failure)


def calls_of(judged: Sequence[Judged]) -> list[Earlier]:
    return [Earlier(each.source.name, each.spec, each.source.load) for each in judged]


def suspects_of(judged: Sequence[Judged], first: int = 0) -> list[Suspect]:
    """`first` is the number of calls that the port had before these."""
    return [
        Suspect(index, each.spec, each.dtype, each.tokens, partial(_seen, each))
        for index, each in enumerate(judged, first)
        if shows_fault(each)
    ]


def explain(session: Session, judged: Sequence[Judged]) -> dict[int, tuple[Finding, ...]]:
    """Findings for a few of the failed cases, by their index in `judged`."""
    inquiry = Inquiry(port_of(session), calls_of(judged), [each.spec for each in judged])
    inquiry.pursue(suspects_of(judged))
    # A case's reason already says how its call failed.
    found = inquiry.shared | {index: each.findings for index, each in inquiry.done.items()}
    return {
        index: tuple(finding for finding in findings if finding.id != "failed")
        for index, findings in found.items()
    }
