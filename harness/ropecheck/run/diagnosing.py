"""A whole diagnosis: the cases, the calls that they lack, and the smallest case that fails."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from ropecheck.cases.case import Case, Source
from ropecheck.cases.casefile import write_case
from ropecheck.cases.selection import select_cases
from ropecheck.diagnose import extra_calls
from ropecheck.diagnose.evidence import Earlier, Port, Seen, is_faulty
from ropecheck.diagnose.history import recall
from ropecheck.diagnose.inquiry import LARGE_TOKENS, Inquiry, Suspect
from ropecheck.diagnose.investigation import Investigation, measure
from ropecheck.diagnose.report import Diagnosis, Measurement
from ropecheck.diagnose.shrink import shrink
from ropecheck.errors import InputError, Unsupported
from ropecheck.measure.trial import Trial
from ropecheck.measure.verdict import holds
from ropecheck.results import Finding, Verdict
from ropecheck.run.explain import calls_of, port_of, shows_fault, suspects_of
from ropecheck.run.session import Judged, Session
from ropecheck.runners.protocol import PortFailure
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
        exam = _Examination(session, small, with_extras=selection.model is not None)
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


class _Examination:
    def __init__(self, session: Session, sources: Sequence[Source], *, with_extras: bool) -> None:
        self._session, self._sources, self._port = session, sources, port_of(session)
        self.notes: list[str] = []
        with_extras &= not self._port.traits.recorded
        like = max(sources, key=lambda source: source.name.endswith("edges")).load()
        decoys = list(extra_calls.decoys(like)) if with_extras else []
        # A port in this process cannot be restarted, so its cache shows only if the decoys fill it.
        first = decoys if session.settings.in_this_process else []
        for case in first:
            _observed(self._port, case)
        self.judged: list[Judged] = [session.judge(session.ask(source)) for source in sources]
        self._require_checked()
        later = [_observed(self._port, case) for case in ([] if first else decoys)]
        self._calls = [*map(_call, first), *calls_of(self.judged)]
        self.inquiry = Inquiry(self._port, self._calls, [each.spec for each in self.judged])
        self.inquiry.pursue(suspects_of(self.judged, len(first)))
        self.verdicts: list[Verdict] = [
            "fault"
            if shows_fault(each)
            else "match"
            if each.result.status == "pass"
            else "rounding"
            for each in self.judged
            if each.result.status != "skip"
        ]
        self.skipped = len(self.judged) - len(self.verdicts)
        with suppress(Unsupported, PortFailure):
            for seen in filter(None, later):
                self._try_decoy(seen)
            if with_extras:
                self._try_negative(extra_calls.negative(like))

    def _require_checked(self) -> None:
        for result in (each.result for each in self.judged):
            if result.status == "error" and result.verdict is None:
                raise InputError(f"{result.name}: {result.reason}")
        if all(each.result.status == "skip" for each in self.judged):
            raise InputError(f"nothing was checked: {self.judged[0].result.reason}")

    def _is_new_fault(self, seen: Seen) -> bool:
        inquiry = self.inquiry
        if not inquiry.is_predictive or inquiry.explanation(seen):
            return False
        return is_faulty(seen, self._port.profile)

    def _record(self, found: Investigation) -> None:
        self.inquiry.done[-1 - len(self.inquiry.done)] = found

    def _try_decoy(self, seen: Seen) -> None:
        """A port may be built for one model alone, so a decoy counts only if history spoils it."""
        if self._is_new_fault(seen):
            _, _, finding, culprit = recall(self._port, seen, self._calls)
            if finding and culprit:
                self._record(Investigation(seen, [finding], culprit=culprit))

    def _try_negative(self, case: Case) -> None:
        """A model needs no negative position, so it is a fault only to drop such a token."""
        seen = self._port.observe(case)
        if seen.failure or not self._is_new_fault(seen):
            return
        found = self.inquiry.investigate(seen, 0)
        if dropped := [finding for finding in found.findings if finding.id == "unwritten"]:
            self._record(found._replace(findings=dropped, guess=None))
        elif not self.inquiry.done:
            self.notes.append(
                "The port gives wrong results at negative positions. This model's cases have "
                "none, but the bundled ones do."
            )

    def try_large(self, source: Source) -> None:
        if not self.inquiry.is_predictive:
            return
        answer = self._session.ask(source)
        case, outputs = answer.case, answer.outputs
        if isinstance(outputs, Unsupported):
            self.skipped += 1
            return
        seen = Seen(case, (), outputs) if isinstance(outputs, PortFailure) else Seen(case, outputs)
        if is_faulty(seen, self._port.profile):
            self.verdicts.append("fault")
            index = len(self._calls)
            self.inquiry.pursue([Suspect(index, case.spec, case.dtype, case.tokens, lambda: seen)])
        elif self.verdict() == "match":
            session, expected = self._session, self._session.reference.rotate(case)
            trials = (Trial(case, (o.q, o.k), expected, answer.call.tables) for o in seen.outputs)
            within = all(holds(trial, session.contract, session.profile) for trial in trials)
            self.verdicts.append("match" if within else "rounding")
        else:
            self.verdicts.append("rounding")

    def verdict(self) -> Verdict:
        if self.inquiry.done or "fault" in self.verdicts:
            return "fault"
        return "rounding" if "rounding" in self.verdicts else "match"

    def measurements(self) -> tuple[Measurement, ...]:
        """One for each investigation that found something new, or else one of the first case."""
        known: set[str] = set()
        kept = []
        for each in self.inquiry.done.values():
            ids = {finding.id for finding in each.findings}
            kept += [each.measurement] if each.measurement and ids - known else []
            known |= ids
        if not self.inquiry.done:
            passed = [each.source for each in self.judged if each.result.status != "skip"]
            source = max(passed, key=lambda source: source.name.endswith("edges"))
            kept = list(filter(None, [measure(self._port, source.load())]))
        return tuple(kept)


def _observed(port: Port, case: Case) -> Seen | None:
    with suppress(Unsupported, PortFailure):
        return port.observe(case)
    return None


def _call(case: Case) -> Earlier:
    return Earlier(case.name, case.spec, lambda: case)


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
