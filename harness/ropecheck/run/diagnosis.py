"""`diagnose`: a run, with the rotation that the port applies and the smallest case that fails."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec

from ropecheck.cases.casefile import write_case
from ropecheck.core.float_mode import standard_mode
from ropecheck.core.profile import Profile
from ropecheck.core.redaction import redacted
from ropecheck.core.tensorfile import SUFFIX
from ropecheck.diagnose import Explanation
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
        if not called:
            return run, diagnosis
        explanation = explanation or explain(records, profile, session.probe)[0]
        like = max(called, key=lambda source: source.representative).load()
        of_cases = [finding for case in run.cases for finding in case.findings]
        findings: dict[str, Finding] = {}
        for finding in (*explanation.findings, *of_cases):
            findings.setdefault(finding.id, finding)
        diagnosis = msgspec.structs.replace(
            diagnosis,
            findings=tuple(findings.values()),
            measurements=explanation.measurements(like),
            saved=_save(explanation, Path(save), profile) if save and explanation.findings else (),
            notes=(*diagnosis.notes, *explanation.notes),
        )
        return run, redacted(diagnosis)


def _save(explanation: Explanation, target: Path, profile: Profile) -> tuple[str, ...]:
    """A fault that needs an earlier call is saved as a group of two, which run in order."""
    calls = explanation.smallest_calls()
    stem = target / f"{explanation.findings[0].id}-{calls[-1].id[:8]}"
    if target.suffix.lower() == SUFFIX:
        stem = target.with_suffix("")
    paths = []
    for step, case in enumerate(calls, 1):
        name = f"{stem.name}@{step}" if len(calls) > 1 else stem.name
        paths.append(stem.with_name(name + SUFFIX))
        write_case(case, paths[-1], profile)
    return tuple(map(str, paths))
