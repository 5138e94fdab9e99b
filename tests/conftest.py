import msgspec
import pytest
from hypothesis import settings

from ropecheck.cases import selection
from ropecheck.core.contract import Contract
from ropecheck.results import FORMAT_VERSION, CaseResult, Environment, Run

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


@pytest.fixture
def make_case():
    def make(name="a", score=0, status="pass", **fields):
        measured = status not in ("skip", "error")
        defaults = {
            "id": f"id of {name}",
            "verdict": {"pass": "match", "skip": None}.get(status, "fault"),
            "max_ulp": int(score) if measured and score is not None else None,
            "score": score if measured else None,
            "elements": 8,
            "over": int(status in ("fail", "xfail")),
            "histogram": (8, *[0] * 10) if measured else (),
            "known_failure": "listed" if status == "xfail" else None,
        }
        return CaseResult(name=name, status=status, **(defaults | fields))

    return make


@pytest.fixture
def make_run():
    def make(*cases, contract="ulp:4", **fields):
        run = Run(
            format_version=FORMAT_VERSION,
            passed=False,
            max_ulp=None,
            contract=Contract.parse(contract),
            reference="rounded",
            port="numpy",
            started="2026-01-01T00:00:00+00:00",
            seconds=1.5,
            environment=Environment(**dict.fromkeys(Environment.__struct_fields__, "x")),
            cases=cases,
        )
        run = msgspec.structs.replace(run, **fields)
        return run if "passed" in fields else run.settled()

    return make
