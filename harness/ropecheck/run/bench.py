"""`Bench`: what a run and a sweep share: the contract, the port and the reference."""

import time
from collections.abc import Sequence
from contextlib import ExitStack
from datetime import UTC, datetime
from typing import Any, Literal, Self

import msgspec

from ropecheck.cases.case import Case
from ropecheck.contract import Contract
from ropecheck.errors import InputError
from ropecheck.measure.advice import Witness, advise
from ropecheck.measure.tally import Tally
from ropecheck.measure.trial import Trial
from ropecheck.measure.verdict import is_rounding
from ropecheck.reference import Plan
from ropecheck.results import FORMAT_VERSION, Advice, CaseResult, Run, holds, largest_ulp
from ropecheck.run.environment import environment
from ropecheck.run.references import Reference
from ropecheck.runners.opening import open_runner
from ropecheck.runners.protocol import Call, Runner
from ropecheck.runners.target import port_name
from ropecheck.settings import Settings

BLAMES_REFERENCE = "the port is within the budget and the reference is not"


class Bench:
    def __init__(self, settings: Settings, *, poison: bool = True) -> None:
        self.settings = settings
        self.contract = Contract.parse(settings.contract)
        self._started, self._clock = datetime.now(UTC), time.perf_counter()
        with ExitStack() as stack:
            self.runner = open_runner(settings, poison=poison)
            stack.callback(self.runner.close)
            self.reference = Reference(settings, stack)
            self.stack = stack.pop_all()
        self.profile = self.reference.profile

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.stack.close()

    def call_for(self, case: Case, runner: Runner, **more: Any) -> Call:
        tables = None
        if runner.traits.tables:
            if not self.reference.is_installed:
                raise InputError("a port that takes tables needs the installed reference")
            tables = Plan(case.spec, self.profile).tables(case.positions)
        return Call(
            spec=case.spec, q=case.q, k=case.k, positions=case.positions, tables=tables, **more
        )

    def fault_in(self, trial: Trial, tally: Tally) -> Literal["port", "reference"] | None:
        """Who is further from the truth than rounding explains. `tally` includes the trial."""
        if tally.damaged or (tally.port.budget > 1 and not is_rounding(trial, self.profile)):
            return "port"
        swapped = trial._replace(got=trial.expected)
        if tally.reference.budget > 1 and not is_rounding(swapped, self.profile):
            return "reference"
        return None

    def advice(
        self, results: Sequence[CaseResult], witnesses: Sequence[Witness], caveat: str = ""
    ) -> Advice | None:
        if {result.verdict for result in results if result.failed} != {"rounding"}:
            return None
        if not self.reference.is_installed:
            caveat += "What follows is about the installed reference, not the one built here. "
        advice = advise(witnesses, self.contract, self.profile)
        return advice and msgspec.structs.replace(advice, explanation=caveat + advice.explanation)

    def conclude(self, results: Sequence[CaseResult], notes: Sequence[str], **fields: Any) -> Run:
        return Run(
            format_version=FORMAT_VERSION,
            passed=holds(results),
            max_ulp=largest_ulp(results),
            contract=self.contract,
            reference=self.reference.name,
            port=port_name(self.settings.port),
            tables=self.runner.traits.tables,
            model=self.settings.model,
            started=self._started.isoformat(timespec="seconds"),
            seconds=round(time.perf_counter() - self._clock, 3),
            environment=environment(self.reference.compiler, self.reference.flags),
            notes=(*notes, *self.notes(results)),
            cases=tuple(results),
            **fields,
        )

    def notes(self, results: Sequence[CaseResult]) -> list[str]:
        notes = []
        if self.runner.traits.tables:
            notes.append(
                "The port was given its cos and sin tables, so only the rotation was checked: "
                "no frequency was tested."
            )
        beyond = (
            result.status == "pass" and (distance.budget is None or distance.budget > 1)
            for result in results
            if (distance := result.port_distance)
        )
        if any(beyond):
            notes.append(
                f"Some results pass {self.contract} but are outside the error budget: this "
                "contract or reference may be hiding a fault. Try --contract budget."
            )
        return notes
