"""Audit files of release 0.1.0, in which like layers shared one result."""

import json
from pathlib import Path

import pytest
from simulated import CONFIG, Simulated, outcomes

from ropecheck.audit import driver
from ropecheck.core.errors import InputError
from ropecheck.models import load_model
from ropecheck.options.gate import GateOptions
from ropecheck.results.files import read_run
from ropecheck.results.gate.baseline import with_baseline

# `Simulated` with twelve layers, of which the odd ones have theta 10000.
STORED = Path(__file__).parent / "stored" / "grouped-layers-0.1.0.json"
MODEL = CONFIG | {"num_hidden_layers": 12}


def renamed(tmp_path, name):
    """The stored run with only its first result, under another name."""
    run = json.loads(STORED.read_text())
    run |= {"passed": True, "cases": [run["cases"][0] | {"name": name}]}
    (tmp_path / "run.json").write_text(json.dumps(run))
    return tmp_path / "run.json"


def test_each_layer_of_a_group_gets_a_result_and_no_count_is_lost():
    run, groups = read_run(STORED), json.loads(STORED.read_text())["cases"]
    assert groups[0]["name"] == "layers 0, 2, …, 10"
    assert outcomes(run)["layers 0, 2, 4, 6, 8, 10"] == "pass"
    assert outcomes(run)["layers 1, 3, 5, 7, 9, 11"] == "fail"
    for count in ("elements", "over"):
        assert sum(getattr(case, count) for case in run.cases) == sum(g[count] for g in groups)


@pytest.mark.parametrize(
    ("name", "layers", "first", "series"),
    [
        ("layers 0-1, 3", [0, 1, 3], "layer 0", None),
        ("layer 5 (full_attention)", [5], "layer 5 (full_attention)", "full_attention"),
        (
            "length 9: layers 0-1, 3-4, …, 12",
            [0, 1, 3, 4, 6, 7, 9, 10, 12],
            "length 9: layer 0",
            "length 9",
        ),
        ("positions from 2048", [None], "positions from 2048", None),
    ],
)
def test_every_form_of_a_groups_name_is_read(tmp_path, name, layers, first, series):
    cases = read_run(renamed(tmp_path, name)).cases
    assert [case.layer for case in cases] == layers
    assert (cases[0].name, cases[0].series) == (first, series)


def test_a_file_that_names_too_many_layers_is_refused(tmp_path):
    path = renamed(tmp_path, "layers 0-9999")
    run = json.loads(path.read_text())
    path.write_text(json.dumps(run | {"cases": run["cases"] * 11}))
    with pytest.raises(InputError, match="more than 100,000"):
        read_run(path)


@pytest.mark.parametrize(("wrong", "regressed"), [((), False), ((4,), True)])
def test_it_still_serves_as_a_baseline(monkeypatch, wrong, regressed):
    engine = Simulated()
    right = load_model(MODEL).layers
    engine.layers = [s.replace(theta=1e4) if at in wrong else s for at, s in enumerate(right)]
    monkeypatch.setattr(driver, "open_engine", lambda *_, **__: engine)
    run = with_baseline(
        driver.audit_model(engine=print, model=MODEL), read_run(STORED), "it", GateOptions()
    )
    changes = {change.name: change.kind for change in run.comparison.changes}
    assert changes["layer 3"] == "better"
    assert changes.get("layer 4") == ("newly-failing" if regressed else None)
    assert run.comparison.passed != regressed
