"""The finding for a fault that no known cause predicts."""

from ropecheck.diagnose.findings import FindingKind
from ropecheck.results.case import Finding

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


def unexplained(description: str) -> Finding:
    return Finding(
        id=UNEXPLAINED.id, message=f"is wrong in a way that is unexplained: {description}"
    )
