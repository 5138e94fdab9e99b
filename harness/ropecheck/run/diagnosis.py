"""`diagnose`: a run, with the rotation that the port applies and the smallest case that fails."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec

from ropecheck.cases.case import Case
from ropecheck.cases.casefile import write_case
from ropecheck.core.float_mode import standard_mode
from ropecheck.core.profile import Profile
from ropecheck.core.redaction import redacted
from ropecheck.core.tensorfile import SUFFIX
from ropecheck.diagnose.result import Diagnosis
from ropecheck.options.commands import DIAGNOSE
from ropecheck.options.settings import Settings, settings_with_cases
from ropecheck.results import Finding, Run
from ropecheck.run.check import Progress, check_session
from ropecheck.run.observations import explain
from ropecheck.run.session import Session


def diagnose_port(
    port: str | Callable[..., Any] = "numpy",
    *cases: object,
    save: str | Path | None = None,
    **settings: Any,
) -> Diagnosis:
    """Name a port's faults; `settings` are the options of `diagnose`, such as `model`."""
    return run_diagnosis(settings_with_cases(DIAGNOSE, cases, port=port, **settings), save)[1]


@standard_mode()
def run_diagnosis(
    settings: Settings, save: str | Path | None = None, progress: Progress | None = None
) -> tuple[Run, Diagnosis]:
    """The smallest case that shows the top finding goes to `save`, a file or a directory."""
    with Session(settings) as session:
        run, records, explanation = check_session(session, progress)
        diagnosis, profile = Diagnosis.of(run), session.builder.profile
        called = [
            source
            for source, record in zip(session.selection.sources, records, strict=False)
            if record.observation is not None
        ]
        explanation = explanation or explain(records, profile, session.probe)[0]
        of_cases = [finding for case in run.cases for finding in case.findings]
        # Shrinking a sequence may have replaced a case's finding with the true condition.
        shrunk = session.sequences.smallest_calls
        standing = [each for each in explanation.findings if each in of_cases or not shrunk]
        findings: dict[str, Finding] = {}
        for finding in (*standing, *of_cases):
            findings.setdefault(finding.id, finding)
        saved: tuple[str, ...] = ()
        if save and findings:
            top = next(iter(findings))
            is_of_case = bool(standing) and standing[0] == explanation.findings[0]
            calls = explanation.smallest_calls() if is_of_case else shrunk.get(top)
            saved = _save(top, calls, Path(save), profile) if calls else ()
        like = max(called, key=lambda source: source.representative, default=None)
        diagnosis = msgspec.structs.replace(
            diagnosis,
            findings=tuple(findings.values()),
            measurements=() if like is None else explanation.measurements(like.load()),
            saved=saved,
        )
        return run, redacted(diagnosis)


def _save(finding_id: str, calls: list[Case], target: Path, profile: Profile) -> tuple[str, ...]:
    """A fault that needs earlier calls is saved as a group of cases, which run in order."""
    stem = target / f"{finding_id}-{calls[-1].id[:8]}"
    if target.suffix.lower() == SUFFIX:
        stem = target.with_suffix("")
    paths = []
    for step, case in enumerate(calls, 1):
        name = f"{stem.name}@{step}" if len(calls) > 1 else stem.name
        paths.append(stem.with_name(name + SUFFIX))
        write_case(case, paths[-1], profile)
    return tuple(map(str, paths))
