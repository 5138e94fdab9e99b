"""What a diagnosis found, as frozen values. `diagnose --json` writes a `Diagnosis`."""

import msgspec

from ropecheck.core.contract import Contract
from ropecheck.results import EXIT_STATUS, Finding, Outcome, Run, Verdict


class Rotation(msgspec.Struct, frozen=True, kw_only=True):
    """What is applied to a head. None stands where the port's outputs do not show it.

    Attributes:
        frequencies: radians per position, for each pair.
        positions: the position that is used, for a few that are given.
    """

    pairing: str | None = None
    output_pairing: str | None = None
    rotary_dim: int | None = None
    rotary_offset: int | None = None
    direction: int | None = None
    magnitude: float | None = None
    axes: tuple[int, ...] | None = None
    positions: tuple[int | None, ...] = ()
    frequencies: tuple[float | None, ...] = ()


class Measurement(msgspec.Struct, frozen=True, kw_only=True):
    """The rotation on one case's spec. `differences` puts in words where the two part."""

    case: str
    description: str
    expected: Rotation
    recovered: Rotation
    differences: tuple[str, ...] = ()


class Diagnosis(msgspec.Struct, frozen=True, kw_only=True):
    """`findings` is empty unless the verdict is `fault`, and then has the top one first.

    Attributes:
        verdict: the gravest of the cases; None if none was checked.
        outcome: that of `run` with the same options. A file of release 0.1.0 has none.
        scope, error: as in a run.
        checked, skipped, failed: counts of cases. Those that failed show a fault.
        saved: the files of the smallest case that shows the top finding.
    """

    format_version: int = 1
    verdict: Verdict | None
    findings: tuple[Finding, ...]
    port: str
    model: str | None
    contract: Contract
    checked: int
    skipped: int
    failed: int
    measurements: tuple[Measurement, ...] = ()
    saved: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    outcome: Outcome | None = None
    scope: tuple[str, ...] = ()
    error: str | None = None

    @classmethod
    def of(cls, run: Run) -> "Diagnosis":
        """What the run itself says, before anything is measured."""
        verdicts = [case.verdict for case in run.cases if case.verdict]
        notes = [*run.warnings, *run.notes]
        if count := sum(case.blame == "reference" for case in run.cases):
            notes.append(
                f"The reference has a fault: in {count} of the cases the port is within the "
                "budget and the reference is not."
            )
        return cls(
            verdict=max(verdicts, key=("match", "rounding", "fault").index, default=None),
            findings=(),
            port=run.port,
            model=run.model,
            contract=run.contract,
            checked=len(verdicts),
            skipped=len(run.cases) - len(verdicts),
            failed=verdicts.count("fault"),
            notes=tuple(notes),
            outcome=run.outcome,
            scope=run.scope,
            error=run.error,
        )

    @property
    def exit_status(self) -> int:
        return EXIT_STATUS[self.outcome or "ERROR"]
