import pytest
from hypothesis import settings

from ropecheck.cases import selection

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def sequence_sources():
    """Hundreds of tests check a model, and its sequences of calls would cost each a second.

    So a run in this process gets them only if it asks, or if the test uses `with_sequences` in
    tests/serving. A run in another process always gets them.
    """
    every = selection.sequence_sources

    def only_if_asked(model, settings):
        is_asked = settings.calls or settings.search is not None
        return every(model, settings) if is_asked else []

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(selection, "sequence_sources", only_if_asked)
        yield every
