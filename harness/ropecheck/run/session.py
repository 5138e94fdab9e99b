"""`Session`: one port, taken through cases one at a time."""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from ropecheck.arrays import Array
from ropecheck.calls import PortFailure
from ropecheck.cases.case import Case, Source
from ropecheck.errors import Unsupported
from ropecheck.measure.advice import Witness
from ropecheck.measure.tally import Tally
from ropecheck.measure.trial import Trial
from ropecheck.measure.turning import observed_frequencies
from ropecheck.measure.ulp import compare
from ropecheck.reference import Plan
from ropecheck.results import CaseResult, Verdict
from ropecheck.run.bench import BLAMES_REFERENCE, Bench
from ropecheck.run.outcome import measured, unmeasured, with_known_failures
from ropecheck.run.references import ReferenceFailure
from ropecheck.run.rerun import rerun_command
from ropecheck.run.witnesses import Witnesses
from ropecheck.runners.protocol import Call, Output
from ropecheck.settings import Settings
from ropecheck.spec import RopeSpec

# Past this size, outputs that equal the reference's are not taken to the oracle as well.
QUICK_ELEMENTS = 1 << 20


class Answer(NamedTuple):
    """What the port made of a case: its outputs, or what it raised."""

    source: Source
    case: Case
    call: Call
    outputs: list[Output] | Unsupported | PortFailure


class Judged(NamedTuple):
    """A result, and what advice and diagnosis need of its call. Each layout has a witness."""

    source: Source
    result: CaseResult
    spec: RopeSpec
    dtype: str
    tokens: int
    witnesses: list[Witness]
    layouts: list[str]
    failure: PortFailure | None

    @property
    def blames_reference(self) -> bool:
        return BLAMES_REFERENCE in (self.result.reason or "")


class Session(Bench):
    """`ask` must be called in order, from one thread; `judge` from any."""

    def __init__(self, settings: Settings, *, poison: bool = True) -> None:
        super().__init__(settings, poison=poison)
        self._witnesses = Witnesses(self.stack, self.profile)

    def ask(self, source: Source) -> Answer:
        case = source.load()
        call = self.call_for(case, self.runner, name=source.name, id=case.id, thorough=True)
        try:
            return Answer(source, case, call, self.runner.call(call))
        except (Unsupported, PortFailure) as problem:
            return Answer(source, case, call, problem)

    def judge(self, answer: Answer, names: Sequence[str] = ()) -> Judged:
        """`names` are those of all cases, which the rerun command must tell this one from."""
        source, case = answer.source, answer.case
        witnesses: list[Witness] = []
        try:
            result = self._measure(answer, witnesses)
        except (Unsupported, PortFailure, ReferenceFailure) as problem:
            result = unmeasured(case.id, source.name, problem)
        rerun = rerun_command(self.settings, source, case.id, names)
        result = msgspec.structs.replace(result, description=case.describe(), rerun=rerun)
        result = with_known_failures(result, self.settings.known_failures)
        outputs = answer.outputs
        layouts = [] if isinstance(outputs, Exception) else [output.way for output in outputs]
        failure = outputs if isinstance(outputs, PortFailure) else None
        return Judged(
            source, result, case.spec, case.dtype, case.tokens, witnesses, layouts, failure
        )

    def _measure(self, answer: Answer, witnesses: list[Witness]) -> CaseResult:
        source, case, call, outputs = answer
        installed = self._verify_stored(case)
        if isinstance(outputs, Exception):
            raise outputs
        expected = installed or self.reference.rotate(case)
        positions = np.array(sorted(set(np.atleast_2d(case.positions)[0].tolist())))
        results = []
        for output in outputs:
            trial = Trial(case, (output.q, output.k), expected, call.tables)
            tally = Tally(case.spec, positions, self.contract, self.profile)
            tally.add(trial, quick=case.q.size + case.k.size > QUICK_ELEMENTS)
            same = tally.max_ulp == 0 and self.reference.is_installed
            witnesses.append(self._witnesses.keep(source.load, trial, recomputable=same))
            verdict: Verdict = "match"
            remarks = [] if output.way == "dense" else [f"in the {output.way} call"]
            if not tally.holds:
                culprit = self.fault_in(trial, tally)
                verdict = "fault" if culprit else "rounding"
                remarks += [BLAMES_REFERENCE] if culprit == "reference" else []
            results.append((measured(case.id, source.name, tally, verdict, remarks), trial))
        result, trial = max(results, key=lambda pair: _severity(pair[0]))
        frequencies = None if call.tables else observed_frequencies(trial)
        return msgspec.structs.replace(result, frequencies=frequencies)

    def _verify_stored(self, case: Case) -> tuple[Array, Array] | None:
        """Returns the outputs if they are also the ones that this run compares with."""
        if case.stored is None:
            return None
        profile, stored = case.stored.profile, (case.stored.q, case.stored.k)
        now = Plan(case.spec, profile, case.dtype).rotate(case.q, case.k, case.positions)
        changed = sum(compare(*sides, 0).over for sides in zip(now, stored, strict=True))
        if changed:
            raise ReferenceFailure(
                f"the reference ({profile}) no longer gives this case's stored output, in "
                f"{changed:,} elements: the file is damaged, or this build of the reference differs"
            )
        return now if self.reference.is_installed and profile == self.profile else None


def _severity(result: CaseResult) -> tuple[bool, bool, float]:
    unbounded = result.score is None and result.status != "skip"
    return result.verdict == "fault", result.failed, np.inf if unbounded else result.score or 0
