"""What a diagnosis found, as frozen values. `diagnose --json` writes a `Diagnosis`."""

import msgspec

from ropecheck.core.contract import Contract
from ropecheck.results import Finding, Verdict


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
        checked, skipped, failed: counts of cases. Those that failed show a fault.
        saved: the files of the smallest case that shows the top finding.
    """

    format_version: int = 1
    verdict: Verdict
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

    @property
    def exit_status(self) -> int:
        return 0 if self.verdict == "match" else 1
