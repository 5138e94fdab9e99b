from pathlib import Path

import numpy as np
import pytest

import ropecheck
from ropecheck.cases.suite import read_suite
from ropecheck.core.installed import BUNDLED_CASES
from ropecheck.core.scalings import Yarn
from ropecheck.reference import interfaces

CASES = Path(__file__).parents[2] / "cases"


def contents(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def test_they_regenerate_byte_for_byte(tmp_path):
    ropecheck.generate(CASES / "bundled.toml", tmp_path)
    generated = contents(tmp_path)
    for stored in map(contents, (CASES / "bundled", BUNDLED_CASES)):
        assert stored.keys() == generated.keys()
        assert [name for name in stored if stored[name] != generated[name]] == []
    assert sum(map(len, generated.values())) < 5e6


@pytest.mark.parametrize("contract", ["ulp:4", "ulp:0", "pair-ulp", "budget"])
def test_the_numpy_port_passes_every_one(contract):
    run = ropecheck.check(contract=contract, in_process=True)
    assert run.passed
    assert run.counts == {"pass": len(contents(BUNDLED_CASES))}


def test_they_cover_the_shapes_positions_and_inputs():
    recipes = read_suite(CASES / "bundled.toml")
    specs = [recipe.spec for recipe in recipes]
    assert {spec.rotary_dim for spec in specs} >= {2, 6, 80, 96, 192, 256}
    assert {spec.theta for spec in specs} >= {1e4, 1e7}
    assert {spec.pairing for spec in specs if spec.rotary_dim < spec.head_dim} == {
        "half",
        "interleaved",
    }
    assert {recipe.kv_heads for recipe in recipes if recipe.q_heads > 2} >= {2, 4}
    assert len({recipe.inputs for recipe in recipes}) == 6
    assert len({spec.scaling.kind for spec in specs if spec.scaling}) == 6
    positions = np.concatenate([recipe.build().positions.ravel() for recipe in recipes])
    assert set(positions.tolist()) >= {-1, 0, 1, 4095, 4096, 4097, 131071, 2**20, 2**24 + 1}


def test_they_cover_yarn():
    specs = [recipe.spec for recipe in read_suite(CASES / "bundled.toml")]
    yarns = [(spec, spec.scaling) for spec in specs if isinstance(spec.scaling, Yarn)]
    assert {yarn.formula for _, yarn in yarns} == {"published", "scaled-base"}
    assert {yarn.truncate for _, yarn in yarns} == {True, False}
    assert {yarn.factor for _, yarn in yarns} >= {1, 40}
    ramps = [
        (
            *interfaces.yarn_find_correction_range(
                32, 1, spec.rotary_dim, spec.theta, yarn.original_max_position
            ),
            spec.pairs,
        )
        for spec, yarn in yarns
    ]
    assert any(low == high for low, high, _ in ramps)
    assert any(high > pairs for _, high, pairs in ramps)


def test_those_marked_beyond_the_budget_are_the_ones_with_unchecked_elements():
    run = ropecheck.check(contract="budget", in_process=True)
    marked = {recipe.name for recipe in read_suite(CASES / "bundled.toml") if recipe.beyond_budget}
    assert {case.name for case in run.cases if case.unchecked} == marked


def test_a_cancelling_input_cancels():
    case = ropecheck.read_case(BUNDLED_CASES / "plain-128-half-cancel.safetensors")
    y0, y1 = (np.abs(case.stored.q[..., part]) for part in case.spec.channels())
    assert (np.minimum(y0, y1) <= 1e-6 * np.maximum(y0, y1)).all()
