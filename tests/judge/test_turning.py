"""The frequencies that a report draws are the port's own, or are left out."""

import numpy as np
import pytest
from outputs import PLAIN, exact, observe

from ropecheck import oracle
from ropecheck.judge.turning import observed_frequencies

TOO_FAST = PLAIN.replace(theta=1e3)


def recovered(positions, told):
    return observed_frequencies(observe(exact, PLAIN, positions, told=told)).recovered


@pytest.mark.parametrize("positions", [np.arange(64), np.arange(16384, 32768, 7), [32767]])
def test_no_frequency_is_shown_that_the_port_does_not_have(positions):
    for found, true in zip(
        recovered(positions, TOO_FAST), oracle.frequencies(TOO_FAST), strict=True
    ):
        assert found is None or found == pytest.approx(true, rel=1e-3)


def test_small_positions_show_every_pair_and_large_ones_the_slow_pairs():
    assert None not in recovered(np.arange(64), TOO_FAST)
    somewhat_fast = PLAIN.replace(theta=5e5)
    slowest = recovered(np.arange(16384, 32768, 7), somewhat_fast)[-1]
    assert slowest == pytest.approx(oracle.frequencies(somewhat_fast)[-1], rel=1e-3)
    assert recovered([32767], PLAIN)[-1] == pytest.approx(oracle.frequencies(PLAIN)[-1], rel=1e-3)
