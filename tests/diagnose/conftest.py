import pytest

from ropecheck import diagnose_port
from ropecheck.cases import for_model


@pytest.fixture(autouse=True)
def shorter_large_call(request, monkeypatch):
    """Only the tests of the largest call need its full size."""
    if "very_large" not in request.node.name:
        monkeypatch.setattr(for_model, "LARGE_CALL", 4097)


@pytest.fixture
def found():
    """The message of each finding, by its id. Long calls are left out unless they are asked for."""

    def diagnose(port, model="llama-3.1-8b", max_tokens=128, **settings):
        diagnosis = diagnose_port(port, model=model, max_tokens=max_tokens, **settings)
        assert (diagnosis.verdict == "fault") == bool(diagnosis.findings)
        return {finding.id: finding.message for finding in diagnosis.findings}

    return diagnose
