"""A whole diagnosis, from settings to findings and the smallest case that shows them."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from ropecheck.cases.casefile import write_case
from ropecheck.cases.selection import select_cases
from ropecheck.diagnose.inquiry import LARGE_TOKENS, Inquiry
from ropecheck.diagnose.report import Diagnosis
from ropecheck.diagnose.shrink import shrink
from ropecheck.results import Finding
from ropecheck.run.examination import Examination
from ropecheck.run.session import Session
from ropecheck.runners.target import port_name
from ropecheck.settings import Settings
from ropecheck.tensorfile import SUFFIX


def diagnose_port(
    port: str | Callable[..., Any] = "numpy",
    *cases: object,
    save: str | Path | None = None,
    **settings: Any,
) -> Diagnosis:
    """Name a port's faults; `settings` are the fields of `Settings`, such as `model`."""
    chosen = Settings(port=port, **settings)
    return run_diagnosis(chosen.replace(cases=(*cases, *chosen.cases)), save)


def run_diagnosis(settings: Settings, save: str | Path | None = None) -> Diagnosis:
    """The smallest case that shows the top finding goes to `save`, a file or a directory."""
    with Session(settings.replace(known_failures=())) as session, np.errstate(all="ignore"):
        selection = select_cases(settings)
        # A large call is slow, and of one model's it takes only one to show a fault of size.
        large = [source for source in selection.sources if source.tokens > LARGE_TOKENS]
        large = sorted(large, key=lambda source: source.elements)[:1] if selection.model else []
        small = [s for s in selection.sources if not large or s.tokens <= LARGE_TOKENS]
        if not small:
            small, large = large, []
        exam = Examination(session, small, with_extras=selection.model is not None)
        for source in large:
            exam.try_large(source)
        findings = exam.inquiry.findings()
        notes = [*(selection.model.warnings if selection.model else ()), *exam.notes]
        return Diagnosis(
            verdict=exam.verdict(),
            findings=tuple(findings),
            port=port_name(settings.port),
            model=settings.model,
            contract=session.contract,
            checked=len(exam.verdicts),
            skipped=exam.skipped,
            failed=exam.verdicts.count("fault"),
            measurements=exam.measurements(),
            saved=_save(exam.inquiry, findings[0], Path(save)) if save and findings else (),
            notes=(*notes, *session.notes([each.result for each in exam.judged])),
        )


def _save(inquiry: Inquiry, top: Finding, target: Path) -> tuple[str, ...]:
    """A fault that needs an earlier call is saved as a group of two, which run in order."""
    found = next(each for each in inquiry.done.values() if top in each.findings)
    case = shrink(inquiry.port, found)
    is_file = target.suffix.lower() == SUFFIX
    stem = target.with_suffix("") if is_file else target / f"{top.id}-{case.id[:8]}"
    cases = {"@1": found.culprit.load(), "@2": case} if found.culprit else {"": case}
    paths = {stem.with_name(f"{stem.name}{step}{SUFFIX}"): each for step, each in cases.items()}
    for path, each in paths.items():
        write_case(each, path, inquiry.port.profile)
    return tuple(map(str, paths))
