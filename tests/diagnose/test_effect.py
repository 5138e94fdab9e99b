"""How far a finding says that attention scores move."""

import numpy as np
import pytest

from rope_ports.faulty import build
from ropecheck import diagnose_port, load_model, oracle
from ropecheck.diagnose.describe.effect import effect_between

(SPEC,) = load_model("smollm2-135m").specs


def findings_of(model="smollm2-135m", **faults):
    return diagnose_port(build(**faults), model=model, select="edges").findings


@pytest.mark.parametrize("theta", [1e4, 1.001e5, 1.01e5])
def test_the_effect_is_the_rms_change_of_a_querys_scores(theta):
    used, distances = SPEC.replace(theta=theta), np.arange(8192)
    errors = distances[:, None] * (oracle.frequencies(used) - oracle.frequencies(SPEC))
    exact = 100 * np.sqrt(np.cumsum(np.mean(2 - 2 * np.cos(errors), axis=1)) / (distances + 1))
    effect = effect_between(SPEC, used)
    assert effect.end_distance == 8191
    assert effect.end_percent == pytest.approx(exact[-1], rel=0.2)
    assert effect.from_distance == pytest.approx((exact >= 1).argmax(), rel=0.2, abs=1)


def test_a_lost_theta_matters_far_more_than_a_rounded_one():
    (lost,), (near,) = findings_of(theta_default={}), findings_of(theta_off={"by": 1e-4})
    assert lost.effect.from_distance == 1
    assert lost.effect.end_percent > 100
    assert near.effect.from_distance is None
    assert "less than 1%" in str(near.effect)


def test_a_short_table_matters_from_its_end_on():
    (finding,) = findings_of(table_wrapped={"rows": 4096})
    assert 4096 <= finding.effect.from_distance < 4200


def test_a_convention_and_a_constant_offset_move_nothing():
    for (finding,) in (findings_of("gpt-j-6b", evens_first={}), findings_of(off_by_one={})):
        assert str(finding.effect) == "attention scores do not move"


def test_each_of_two_findings_has_its_own_effect_and_the_larger_comes_first():
    first, second = findings_of(tables_narrow={}, theta_default={})
    assert (first.id, second.id) == ("theta-default", "tables-narrow")
    assert first.effect.largest_percent > 100 > 1 > second.effect.largest_percent > 0


@pytest.mark.parametrize("fault", ["k_unrotated", "token_index", "m_missing"])
def test_other_kinds_of_fault_have_an_effect(fault):
    (finding,) = findings_of("gpt-oss-20b", **{fault: {}})
    assert finding.effect.largest_percent > 30
