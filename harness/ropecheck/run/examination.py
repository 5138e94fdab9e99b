"""`Examination`: the calls of a diagnosis: the cases, and the ones that a model's cases lack."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import product

from ropecheck.calls import PortFailure
from ropecheck.cases.case import Case, Source
from ropecheck.diagnose import extra_calls
from ropecheck.diagnose.evidence import Earlier, Port, Seen, is_faulty, runs_of
from ropecheck.diagnose.history import recall
from ropecheck.diagnose.inquiry import Inquiry, Suspect
from ropecheck.diagnose.investigation import Investigation, measure
from ropecheck.diagnose.report import Measurement
from ropecheck.errors import InputError, Unsupported
from ropecheck.measure.trial import Trial
from ropecheck.measure.verdict import holds
from ropecheck.results import Verdict
from ropecheck.run.explain import calls_of, port_of, shows_fault, suspects_of
from ropecheck.run.session import Judged, Session


class Examination:
    def __init__(self, session: Session, sources: Sequence[Source], *, with_extras: bool) -> None:
        self._session, self._port = session, port_of(session)
        self.notes: list[str] = []
        with_extras &= not self._port.traits.recorded
        like = self._like = max(sources, key=lambda source: source.name.endswith("edges")).load()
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

    def _record_only(self, wanted: str, seen: Seen) -> None:
        found = self.inquiry.investigate(seen, 0)
        if kept := [finding for finding in found.findings if finding.id == wanted]:
            self._record(found._replace(findings=kept, guess=None))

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
        self._record_only("unwritten", seen)
        if not self.inquiry.done:
            self.notes.append(
                "The port gives wrong results at negative positions. This model's cases have "
                "none, but the bundled ones do."
            )

    def try_large(self, source: Source) -> None:
        if not self.inquiry.done:
            self._check_large(source.load())
        elif self.inquiry.is_predictive and not self._port.traits.recorded:
            # The verdict is settled. What is left to learn is whether size is a second fault.
            seen = _observed(self._port, extra_calls.slim_and_large(self._like))
            if seen and self._is_new_fault(seen):
                self._record_only("large-call", seen)

    def _check_large(self, case: Case) -> None:
        try:
            seen = self._port.observe(case)
        except Unsupported:
            self.skipped += 1
            return
        except PortFailure as failure:
            seen = Seen(case, (), failure)
        if is_faulty(seen, self._port.profile):
            self.verdicts.append("fault")
            index = len(self._calls)
            self.inquiry.pursue([Suspect(index, case.spec, case.dtype, case.tokens, lambda: seen)])
        else:
            within = self.verdict() == "match" and self._holds(seen)
            self.verdicts.append("match" if within else "rounding")

    def _holds(self, seen: Seen) -> bool:
        session = self._session
        tables = session.call_for(seen.case, session.runner).tables
        for output, tokens in product(seen.outputs, runs_of(seen.case)):
            got = (output.q, output.k)
            part = Trial(seen.case, got, got, tables).take(tokens)
            part = part._replace(expected=session.reference.rotate(part.case))
            if not holds(part, session.contract, session.profile):
                return False
        return True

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
