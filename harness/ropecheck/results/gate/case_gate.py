"""`CaseGate`: a gate for a run whose cases come one at a time, as they do in pytest."""

from collections.abc import Sequence

from ropecheck.results import CaseResult, Change, Run
from ropecheck.results.gate.baseline import comparison_notes, rerun_flags, with_rerun_flags
from ropecheck.results.gate.changes import (
    REGRESSIONS,
    Identified,
    Yardstick,
    change_between,
    partners,
)
from ropecheck.results.gate.gate import Gate


class CaseGate:
    """Pairs the cases with the baseline's once, so that each then takes constant time.

    `run` gives the terms and the port; its cases are not used. `present` are all that will come.
    """

    def __init__(self, gate: Gate, run: Run, present: Sequence[Identified]) -> None:
        baseline = gate.baseline
        self.notes = comparison_notes(run, baseline, gate.path, gate.rules)
        self._flags = rerun_flags(run, baseline, gate.path, gate.rules)
        self._yardstick = Yardstick.between(baseline, run, gate.rules.growth)
        self._before = {
            present[index].name: baseline.cases[partner]
            for index, partner in partners(baseline.cases, present).items()
        }

    def judge(self, case: CaseResult) -> tuple[CaseResult, Change | None]:
        """The case with the command that repeats its regression, and that regression, if any."""
        change = change_between(self._before.get(case.name), case, self._yardstick)
        if change is None or change.kind not in REGRESSIONS:
            return case, None
        return with_rerun_flags(case, self._flags), change
