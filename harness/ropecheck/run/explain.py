"""The findings that a failing run gives of its own accord."""

from collections.abc import Sequence

from ropecheck.results import Finding
from ropecheck.run.session import Judged, Session


def explain(session: Session, judged: Sequence[Judged]) -> dict[int, tuple[Finding, ...]]:
    """Findings for some of the failed cases, by their index in `judged`."""
    return {}
