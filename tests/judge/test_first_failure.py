"""The position from which a contract breaks, and that from which rounding explains nothing."""

from dataclasses import replace

import numpy as np
import pytest
from outputs import PLAIN, changed, emulating, observe

import rope_ports
from rope_ports.production import KERNELS
from ropecheck import RopeSpec
from ropecheck.core.arrays import bits
from ropecheck.core.contract import BUDGET, ULP
from ropecheck.core.spec import Norm
from ropecheck.judge import judge
from ropecheck.judge.elements import worst_elements
from ropecheck.judge.rounding import first_fault_position

WIDE = RopeSpec(head_dim=256, rotary_dim=256)
AXES = PLAIN.replace(axes=(0,) * 16 + (1,) * 16)
PORTS = {name: KERNELS[name] for name in ("exp_log", "flashinfer", "ggml_cpu", "ggml_cuda")} | {
    "a ratio one ULP off": emulating(frequency="iterated", step_ulps=1),
    "that and a fast sine": emulating(frequency="pow-ratio", step_ulps=1, math="fast-sine"),
}


@pytest.mark.parametrize("name", PORTS)
@pytest.mark.parametrize("sign", [1, -1])
def test_the_first_fault_is_found_behind_any_rounding(name, sign):
    right = observe(PORTS[name], WIDE, sign * np.arange(4000, 4020), heads=1)
    observation = changed(right, slice(17, None), np.negative)
    assert judge(observation, ULP).first_failing == sign * 4000
    assert first_fault_position(observation) == sign * 4017


def test_a_failure_is_placed_on_its_own_axis():
    observation = observe(rope_ports.port, AXES, [[10, 20, 30], [300, 200, 100]])
    moved = changed(observation, (slice(2), 0, 20), np.negative)
    # A pair of the other axis is at the limit, and so no failure.
    moved = changed(moved, (0, 1, 3), lambda y: (bits(np.array(y)) + 4).view(np.float32))
    found = judge(moved, ULP)
    assert found.first_failing == first_fault_position(moved) == 200
    assert {element.position for element in worst_elements(found.leads)[:2]} == {200, 300}


def test_a_channel_that_only_a_norm_touches_fails_on_the_nearest_axis():
    ones = (1,) * 72
    spec = AXES.replace(head_dim=72, norm=Norm("before", 1e-6, ones, ones))
    observation = changed(observe(rope_ports.port, spec, [[30], [20]]), (0, 0, 70), np.negative)
    assert judge(observation, BUDGET).first_failing == 20


@pytest.mark.parametrize(("damaged", "turned"), [(0, 1), (1, 0)])
def test_the_nearer_of_a_damaged_channel_and_a_wrong_pair_comes_first(damaged, turned):
    right = observe(rope_ports.port, PLAIN.replace(rotary_dim=32), [-9, 4])
    observation = changed(right, ([damaged, turned], 0, [40, 3]), np.negative)
    assert first_fault_position(observation) == judge(observation, ULP).first_failing == 4


def test_the_nearer_of_qs_and_ks_faults_comes_first():
    right = observe(rope_ports.port, positions=[-9, 4])
    q, k = (changed(right, token, np.negative).after["k"] for token in (0, 1))
    x = right.before["k"]
    both = replace(right, before={"q": x, "k": x}, after={"q": q, "k": k})
    assert first_fault_position(both) == judge(both, ULP).first_failing == 4
