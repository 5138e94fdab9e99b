"""`CaseGate`: a gate for a run whose cases come one at a time, as they do in pytest."""

from collections.abc import Sequence

from ropecheck.results import CaseResult, Change, Run
from ropecheck.results.changes import REGRESSIONS
from ropecheck.results.gate.baseline import (
    comparison_notes,
    gate_flags,
    missing_change,
    missing_from,
    with_rerun_flags,
)
from ropecheck.results.gate.changes import (
    ChangeRules,
    Identified,
    change_between,
    partners,
)
from ropecheck.results.gate.gate import Gate


class CaseGate:
    """Pairs the cases with the baseline's once, so that each then takes constant time.

    `run` gives the terms and the port; its cases are not used. `present` are all that will come.
    """

    def __init__(self, gate: Gate, run: Run, present: Sequence[Identified]) -> None:
        baseline, options = gate.earlier_run(run), gate.options
        self.notes = comparison_notes(run, baseline, gate.label, options)
        self._flags = gate_flags(run, baseline, options.replace(allow_missing=True))
        self._rules = ChangeRules.between(baseline, run, options.growth)
        lost = missing_from(present, baseline, run.shard.elsewhere if run.shard else ())
        self.missing = [missing_change(case, self._rules) for case in lost]
        self._before = {
            present[index].name: baseline.cases[partner]
            for index, partner in partners(baseline.cases, present).items()
        }

    def judge(self, case: CaseResult) -> tuple[CaseResult, Change | None]:
        """The case with the command that repeats its regression, and that regression, if any."""
        change = change_between(self._before.get(case.name), case, self._rules)
        if change is None or change.kind not in REGRESSIONS:
            return case, None
        return with_rerun_flags(case, self._flags), change
