"""`Gate`: a baseline file, and the rules by which runs are held to it."""

from pathlib import Path
from typing import NamedTuple

from ropecheck.contract import Contract
from ropecheck.gate.baseline import Terms, require_baseline, with_baseline
from ropecheck.gate.changes import Growth
from ropecheck.gate.runfile import read_run
from ropecheck.results import Run
from ropecheck.settings import Settings


class Gate(NamedTuple):
    baseline: Run
    label: str
    growth: Growth
    allow_mismatch: bool

    @classmethod
    def read(cls, path: str | Path, growth: str | None, *, allow_mismatch: bool = False) -> "Gate":
        """`growth` is as `--allow-growth` takes it."""
        allowed = Growth.parse(growth)
        return cls(read_run(path), str(path), allowed, allow_mismatch)

    def admit(self, command: str, settings: Settings) -> None:
        """Refuse, before it spends its time, a run that could not be compared."""
        from ropecheck.run.references import reference_name

        contract = Contract.parse(settings.contract)
        # A port may also ask for tables itself, which shows only once it is loaded.
        terms = Terms(command, contract, reference_name(settings), settings.tables or None)
        require_baseline(self.baseline, self.label, terms, self.allow_mismatch)

    def judge(self, run: Run) -> Run:
        return with_baseline(
            run, self.baseline, self.label, growth=self.growth, allow_mismatch=self.allow_mismatch
        )
