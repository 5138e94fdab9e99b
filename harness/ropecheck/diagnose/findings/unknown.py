"""The finding for a fault that no known cause predicts."""

from typing import NamedTuple

from ropecheck.diagnose.findings import FindingKind
from ropecheck.results.case import Finding, Stage

TITLE = "No known cause"

UNEXPLAINED = FindingKind(
    id="unexplained",
    stage=None,
    meaning="The outputs are wrong, and no known cause predicts them. The message describes what "
    "was measured.",
    causes="An unusual fault, several faults at once, or too few observations to tell causes "
    "apart.",
    fix="Compare the port's intermediate values with those that `ropecheck spec` prints for the "
    "model.",
    names_cause=False,
)


class Description(NamedTuple):
    """What was measured. `stage` is set only if a change to it alone predicts the outputs."""

    text: str
    stage: Stage | None = None


def unexplained(description: Description) -> Finding:
    message = f"is wrong in a way that is unexplained: {description.text}"
    return UNEXPLAINED.finding(message, stage=description.stage)
