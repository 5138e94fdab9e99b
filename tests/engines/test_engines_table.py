"""docs/engines.md follows from the stored results."""

from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.fixture
def engines(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    import engines

    return engines


def test_the_page_is_up_to_date(engines):
    columns, faults = engines.stored_columns(), engines.read_faults()
    assert not list(engines.loose_ends(columns, faults))
    page = (ROOT / "docs/engines.md").read_text("utf-8")
    assert engines.rewrite_page(page, columns, faults) == page


def test_a_failure_that_no_fault_explains_is_not_published(engines):
    faults = [fault for fault in engines.read_faults() if fault.engines != ("Ollama",)]
    (problem,) = engines.loose_ends(engines.stored_columns(), faults)
    assert problem.startswith("Ollama on kimi-k2 is not explained")


def test_a_port_gives_a_result_for_each_model(engines, monkeypatch):
    import engine_columns

    engine = engine_columns.Engine("numpy", ("numpy",), dtypes=("float32",))
    monkeypatch.setitem(engine_columns.ENGINES, "numpy", engine)
    assert engines.check("numpy", ["phi-2"]).results["phi-2"].status == "pass"
